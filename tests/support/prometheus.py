"""A real Prometheus server, backfilled with promtool."""

import subprocess

import httpx

from tests.support.broker import find_free_port, wait_until
from tests.support.viewer import require_program


class PrometheusServer:
    """Serves `samples`, which are (selector, Unix seconds, value), from `directory`."""

    def __init__(self, directory, samples, *flags):
        self._directory, self._flags = directory, flags
        self.url = f"http://127.0.0.1:{find_free_port()}"
        (directory / "prometheus.yml").write_text("scrape_configs: []\n")
        self.backfill(samples)

    def backfill(self, samples):
        """Add `samples`. A running server finds them at its next start."""
        lines = [f"{selector} {value} {time}\n" for selector, time, value in samples]
        (path := self._directory / "samples.txt").write_text("".join(lines) + "# EOF\n")
        command = require_program("promtool"), "tsdb", "create-blocks-from", "openmetrics"
        options = "--quiet", "--max-block-duration=9000h", path, self._directory / "data"
        subprocess.run([*command, *options], check=True)

    def start(self):
        command = [
            require_program("prometheus"),
            f"--config.file={self._directory}/prometheus.yml",
            f"--storage.tsdb.path={self._directory}/data",
            "--storage.tsdb.retention.time=100y",
            f"--web.listen-address={self.url.removeprefix('http://')}",
            *self._flags,
        ]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(self._is_ready)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, "Prometheus has exited"
        try:
            return httpx.get(f"{self.url}/-/ready").status_code in (200, 401)
        except httpx.TransportError:
            return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
