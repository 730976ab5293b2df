import socket
import struct
import urllib.request

from busyhour.consumers.kafka.metrics import WorkerMetrics
from busyhour.consumers.kafka.worker.status import Status
from busyhour.process.probes import serve_probes


def test_client_disconnect_logs_nothing(capfd):
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    with serve_probes(listener, WorkerMetrics(()), Status()):
        for _ in range(20):
            with socket.create_connection((host, port)) as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        with urllib.request.urlopen(f"http://{host}:{port}/healthz") as response:
            assert response.read() == b"ok\n"
    assert capfd.readouterr().err == ""
