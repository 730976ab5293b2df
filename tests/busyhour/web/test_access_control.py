import pytest

from busyhour.consumers.viewer.settings import ViewerSettings
from busyhour.process.listen import bind_listener, parse_listen
from busyhour.stream.errors import InputError
from busyhour.web.auth import load_required_token

TOKEN = "a-token-for-the-tests"
PUBLIC_PATHS = {"/", "/healthz", "/readyz", "/static/scripts/main.js"}
PROTECTED_PATHS = {"/metrics", "/api/v1/read", "/api/v1/openapi.json"}


def test_default_address_is_loopback_and_needs_no_token():
    host, _ = parse_listen(ViewerSettings().listen)
    assert (host, load_required_token(ViewerSettings(), host)) == ("127.0.0.1", None)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "localhost.example.com"])
def test_non_loopback_address_requires_a_token(host):
    with pytest.raises(InputError, match="set a token"):
        load_required_token(ViewerSettings(), host)
    with pytest.raises(InputError, match="at least 16"):
        load_required_token(ViewerSettings(token="short"), host)
    assert load_required_token(ViewerSettings(token=TOKEN), host) == TOKEN


def test_token_file_with_bom_and_crlf_is_read(tmp_path):
    settings = ViewerSettings(token_file=tmp_path / "token")
    with pytest.raises(InputError, match="cannot read"):
        load_required_token(settings, "127.0.0.1")
    settings.token_file.write_text(f"\ufeff{TOKEN}\r\n")
    assert load_required_token(settings, "127.0.0.1") == TOKEN


def test_token_is_required_except_for_static_files_and_probes(create_client, view):
    client = create_client(view, token=TOKEN)
    documented = client.get("/api/v1/openapi.json", headers={"authorization": f"Bearer {TOKEN}"})
    for path in {*documented.json()["paths"], *PROTECTED_PATHS}:
        for headers in {}, {"authorization": "Bearer wrong"}, {"authorization": b"Bearer \xe9"}:
            assert client.get(path, headers=headers).status_code == 401, path
    assert {client.get(path).status_code for path in PUBLIC_PATHS} == {200}


def test_foreign_host_header_is_rejected_without_a_token(client):
    def fetch_status(host):
        return client.get("/api/v1/network", headers={"host": host}).status_code

    assert {
        fetch_status(host) for host in ("localhost", "localhost:8050", "[::1]:80", "[::1]")
    } == {200}
    assert {fetch_status(host) for host in ("example.com", "127.0.0.1.example.com:8050", "")} == {
        403
    }


@pytest.mark.parametrize("text", ["", "host", "host:", "host:65536", "host:-1", "host:٣"])
def test_invalid_listen_address_is_rejected(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        parse_listen(text)


def test_port_in_use_is_reported():
    with bind_listener(":0") as listener, pytest.raises(InputError, match="in use"):
        bind_listener(f"127.0.0.1:{listener.getsockname()[1]}")
