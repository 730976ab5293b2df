"""Tests on a broker with TLS, SASL, ACLs, a producer quota and a request size limit."""

import json
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import admin
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from busyhour.consumers.kafka.clients import connect_client
from busyhour.consumers.kafka.clients.interface import KafkaFault
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.kafka.tail import Tail
from tests.support.broker import (
    Broker,
    build_java_command,
    find_free_port,
    make_unique_name,
    require_java,
    wait_until,
)
from tests.support.kafka_harness import CLIENTS, KafkaHarness, run_command, simulate_messages

PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def secured_broker(tmp_path_factory):
    """Yield a broker, the address of its SASL/SCRAM-over-TLS listener, and client options."""
    require_java()
    directory = tmp_path_factory.mktemp("tls")
    port, secure_port, controller_port = (find_free_port() for _ in range(3))
    store, certificate = directory / "broker.p12", directory / "broker.pem"
    keytool = f"keytool -alias broker -keystore {store} -storepass changeit".split()
    generate_key = "-genkeypair -keyalg EC -dname CN=broker -ext SAN=ip:127.0.0.1"
    subprocess.run([*keytool, *generate_key.split()], check=True, capture_output=True)
    subprocess.run([*keytool, "-exportcert", "-rfc", "-file", certificate], check=True)
    listeners = {"PLAINTEXT": port, "SASL_SSL": secure_port, "CONTROLLER": controller_port}
    properties = [
        "listeners=" + ",".join(f"{name}://127.0.0.1:{port}" for name, port in listeners.items()),
        "sasl.enabled.mechanisms=SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config="
        "org.apache.kafka.common.security.scram.ScramLoginModule required;",
        f"ssl.keystore.location={store}",
        "ssl.keystore.password=changeit",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS",
        "socket.request.max.bytes=1000000",
        "quota.window.num=2",
    ]
    (directory / "controller-port").write_text(str(controller_port))
    with Broker(directory, *properties, port=port) as broker:
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        for name in "busyhour", "viewer":
            user = UserScramCredentialUpsertion(name, scram, PASSWORD.encode())
            broker.admin.alter_user_scram_credentials([user])[name].result(60)
        options = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": "busyhour",
            "sasl.password": PASSWORD,
            "ssl.ca.location": str(certificate),
        }
        yield broker, f"127.0.0.1:{secure_port}", options


def grant_acls(broker, user, kind, prefix, *operations):
    resource = admin.ResourceType[kind], prefix, admin.ResourcePatternType.PREFIXED
    bindings = [
        admin.AclBinding(
            *resource, f"User:{user}", "*", admin.AclOperation[name], admin.AclPermissionType.ALLOW
        )
        for name in operations
    ]
    for future in broker.admin.create_acls(bindings).values():
        future.result(60)


@pytest.mark.each_client
def test_sasl_tls_and_documented_acls_work_without_logging_password(
    secured_broker, client, tmp_path
):
    broker, address, options = secured_broker
    harness = KafkaHarness(broker, client)
    harness.send(simulate_messages(3, 0, 5))
    group = harness.kafka.group_id
    grant_acls(broker, "busyhour", "TOPIC", harness.topic, "READ", "DESCRIBE_CONFIGS")
    for prefix in harness.output, group:
        grant_acls(
            broker, "busyhour", "TOPIC", prefix, "CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS"
        )
    grant_acls(broker, "busyhour", "GROUP", group, "READ")
    grant_acls(broker, "busyhour", "TRANSACTIONAL_ID", f"{group}.", "WRITE")
    config = tmp_path / "busyhour.toml"
    lines = (f"{name} = {json.dumps(value)}" for name, value in options.items())
    config.write_text("\n".join(["[kafka.options]", *lines]))
    kafka = "--config", config, "--brokers", address, "--client", client, "--topic", harness.topic
    run = "run", *kafka, "--output-topic", harness.output, "--until-idle"
    code, log = run_command(*run)
    assert (code, len(harness.read_forecast_messages())) == (0, 15), log
    assert PASSWORD not in log

    wrong_credentials = {"BUSYHOUR_KAFKA__OPTIONS__SASL_PASSWORD": "wrong-" + PASSWORD}
    if client == CLIENTS[0]:
        wrong_credentials["BUSYHOUR_KAFKA__OPTIONS__BOOTSTRAP_TIMEOUT_MS"] = "4000"
    # Under load, kafka-python may see the disconnect before it reads the authentication error.
    for _ in range(5):
        code, log = run_command(*run, env=wrong_credentials)
        assert PASSWORD not in log
        if code != 1 or "SASL settings" not in log:
            break
    assert code == 2, log
    assert "authentication failed" in log.lower()


def test_viewer_requires_only_read_acl(secured_broker, client):
    broker, address, options = secured_broker
    harness = KafkaHarness(broker, client)
    harness.send(simulate_messages(3, 0, 5))
    harness.run()
    grant_acls(broker, "viewer", "TOPIC", harness.output, "READ")
    overrides = {"brokers": address, "options": options | {"sasl.username": "viewer"}}
    with closing(Tail(KafkaSettings(**harness.settings | overrides))) as tail:
        seen = []

        def has_read_messages(count):
            batch = tail.poll(0.1)
            seen.extend([*batch.new, *batch.older.get(0, [])])
            assert tail.connected
            return len(seen) == count

        wait_until(lambda: has_read_messages(15))
        harness.send(simulate_messages(3, 5, 1))
        harness.run()
        wait_until(lambda: has_read_messages(18))


def test_tls_option_names_of_both_libraries_are_accepted(secured_broker, client, monkeypatch):
    broker, address, options = secured_broker
    ca = options["ssl.ca.location"]
    login = {"security_protocol": "sasl_ssl", "sasl.mechanisms": "scram-sha-512"}
    login |= {"sasl_plain_username": "viewer", "sasl_plain_password": PASSWORD}
    topic = broker.create_topic()
    grant_acls(broker, "viewer", "TOPIC", topic, "READ")

    def can_connect(brokers, tls):
        settings = KafkaSettings(brokers=brokers, client=client, options=login | tls)
        with closing(connect_client(settings)) as connected:
            return connected.fetch_partition_counts([topic]) == {topic: 1}

    mismatched_address = address.replace("127.0.0.1", "localhost")  # not in the certificate
    assert can_connect(address, {"ssl.ca.pem": Path(ca).read_text(), "ssl_ciphers": "ECDHE+AESGCM"})
    assert can_connect(address, {"enable.ssl.certificate.verification": "false"})
    assert can_connect(mismatched_address, {"ssl_cafile": ca, "ssl_check_hostname": False})
    assert can_connect(
        mismatched_address, {"ssl_cafile": ca, "ssl.endpoint.identification.algorithm": "none"}
    )
    monkeypatch.setattr(
        "busyhour.consumers.kafka.clients.kafka_python.client.REQUEST_TIMEOUT_MS", 1000
    )
    monkeypatch.setattr(
        "busyhour.consumers.kafka.clients.librdkafka.client.REQUEST_TIMEOUT_SECONDS", 1
    )
    for tls in {"ssl_cafile": ca}, {"ssl_check_hostname": False}:
        with pytest.raises(KafkaFault, match="TLS"):
            can_connect(mismatched_address, tls)


@pytest.fixture(scope="module")
def throttled_options(secured_broker):
    """Return client options that are subject to a producer quota of 512 KiB/s."""
    tool = "kafka.admin.ConfigCommand", "--bootstrap-server", secured_broker[0].address
    quota = "--alter", "--add-config", "producer_byte_rate=524288", "--client", "throttled"
    subprocess.run(build_java_command(*tool, *quota), check=True, capture_output=True)
    return {"client.id": "throttled"}


def test_producer_quota_reduces_transaction_size(secured_broker, throttled_options, client, caplog):
    harness = KafkaHarness(secured_broker[0], client)
    harness.send(simulate_messages(200, 0, 20))
    worker = harness.run(options=throttled_options, transaction_seconds=3)
    assert worker.read_metric("records_total") == 4000
    assert worker.read_metric("transaction_aborts_total") <= 3
    assert "producer quota" in caplog.text
    harness.assert_matches_reference_run()


def test_requests_stay_within_broker_size_limit(secured_broker, client):
    harness = KafkaHarness(secured_broker[0], client, partitions=4)
    harness.send(
        [*simulate_messages(2000, 0, 3), (make_unique_name("large"), bytes(980_000))],
        batch_size=100_000,
    )
    worker = harness.run()
    assert worker.read_metric("forecasts_total") == 6000
    assert worker.read_metric("transaction_aborts_total") == 0
    assert harness.read_dead_letters()[0]["truncated_from"] == "980000"
