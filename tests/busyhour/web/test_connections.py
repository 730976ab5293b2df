"""The viewer's server closes connections that hold a slot without sending a request."""

import socket
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from busyhour.web import server
from tests.support.broker import wait_until
from tests.support.viewer import make_view

PARTIAL_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n"


def get_health_status(connection):
    connection.request("GET", "/healthz")
    response = connection.getresponse()
    response.read()
    return response.status


def test_idle_connections_time_out_and_free_their_slots(monkeypatch):
    monkeypatch.setattr(server, "_IDLE_TIMEOUT_SECONDS", 2)
    with server.serve_in_background(make_view()) as url, ExitStack() as stack:
        address = "127.0.0.1", urlsplit(url).port
        reused = stack.enter_context(closing(HTTPConnection(*address, timeout=30)))
        assert get_health_status(reused) == 200
        idle_sockets = [reused.sock]
        idle_sockets += (
            stack.enter_context(socket.create_connection(address, 30)) for _ in range(260)
        )
        for idle_socket in idle_sockets[::2]:
            idle_socket.sendall(PARTIAL_REQUEST)
        assert [idle_socket.recv(1) for idle_socket in idle_sockets] == [b""] * 261
        assert get_health_status(stack.enter_context(closing(HTTPConnection(*address)))) == 200


def test_active_connection_outlives_idle_timeout(monkeypatch):
    monkeypatch.setattr(server, "_IDLE_TIMEOUT_SECONDS", 1)
    with (
        server.serve_in_background(make_view()) as url,
        closing(HTTPConnection("127.0.0.1", urlsplit(url).port, timeout=30)) as connection,
    ):
        end_time = time.monotonic() + 2
        wait_until(lambda: get_health_status(connection) != 200 or time.monotonic() > end_time)
        assert get_health_status(connection) == 200
