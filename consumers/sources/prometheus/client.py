"""A client of Prometheus's HTTP query API."""

import base64
import gzip
import ssl
import zlib
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

import msgspec
import numpy as np
import polars as pl
from pydantic import SecretStr

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.consumers.sources.interface import SourceUnavailable
from busyhour.consumers.sources.prometheus.settings import PrometheusSettings
from busyhour.stream.errors import InputError

MAX_RESPONSE_BYTES = 256 * 2**20
_MAX_WARNINGS = 10
_COMMA_TO_NEWLINE = bytes.maketrans(b",", b"\n")
Labels = dict[str, str]


class QueryTooLarge(SourceUnavailable):
    """The query exceeded a limit on samples, time or size. A shorter range may succeed."""


class RangeResult(NamedTuple):
    """The samples of a range query, ordered by series."""

    labels: list[Labels]
    counts: Int64Array
    """The number of samples of each series."""
    times: Float64Array
    """Unix seconds."""
    values: Float64Array
    """They may be NaN or infinite."""


class _Series(msgspec.Struct, gc=False):
    metric: Labels
    values: msgspec.Raw = msgspec.Raw()
    histograms: list[Any] = []


class _Matrix(msgspec.Struct):
    result: list[_Series]


class _Response[Data](msgspec.Struct):
    data: Data
    warnings: list[str] = []


class _Failure(msgspec.Struct):
    error: str


class _RejectRedirects(HTTPRedirectHandler):
    """Follows no redirect, so that credentials reach only the configured server."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class PrometheusClient:
    """Runs queries on the server in `settings`.

    Attributes:
        warnings: The server's distinct warnings, for the caller to report and clear.
    """

    def __init__(self, settings: PrometheusSettings) -> None:
        self._settings = settings
        self.warnings: list[str] = []
        handlers: list[Any] = [_RejectRedirects]
        if str(settings.url).startswith("https"):
            try:
                context = ssl.create_default_context(cafile=settings.ca_file)
            except OSError as error:
                raise InputError(f"cannot read the CA file {settings.ca_file}: {error}") from None
            handlers.append(HTTPSHandler(context=context))
        self._opener = build_opener(*handlers)

    def query_range(self, query: str, start: float, end: float, step: int) -> RangeResult:
        """Evaluate `query` every `step` seconds from `start` to `end`, inclusive (Unix seconds)."""
        body = urlencode({"query": query, "start": start, "end": end, "step": step}).encode()
        matrix: _Matrix = self._send_request("query_range", body, _Response[_Matrix])
        if any(series.histograms for series in matrix.result):
            raise InputError("the query returns histograms: use histogram_sum or histogram_count")
        try:
            return _parse_samples(matrix.result)
        except ValueError, pl.exceptions.ComputeError:
            raise self._build_format_error() from None

    def query_instant(self, query: str, time: int) -> list[tuple[Labels, float]]:
        """Return the labels and the value of each series of `query` at `time` (Unix seconds)."""
        result = self.query_range(query, time, time, 1)
        values = result.values[result.counts.cumsum() - 1]
        return list(zip(result.labels, values.tolist(), strict=True))

    def fetch_metric_type(self, metric: str) -> str | None:
        """Return the type that the scraped targets declare for `metric`, if there is one."""
        try:
            path = f"metadata?{urlencode({'metric': metric})}"
            entries = self._send_request(path, None, _Response[dict[str, list[dict[str, str]]]])
        except InputError:  # not every compatible server has this endpoint
            return None
        return next((entry.get("type") for entry in entries.get(metric, ())), None)

    def _send_request(self, path: str, body: bytes | None, response_type: Any) -> Any:
        url = self._settings.url
        request = Request(f"{url}/api/v1/{path}", body, self._build_headers())
        try:
            try:
                response = self._opener.open(request, timeout=self._settings.timeout_seconds)
            except HTTPError as error:
                raise self._translate_status(error) from None
            with response:
                content = _read_body(response)
        except TimeoutError:
            raise QueryTooLarge(f"the request to Prometheus at {url} timed out") from None
        except (OSError, HTTPException, EOFError, zlib.error) as error:
            cause = getattr(error, "reason", error)
            raise SourceUnavailable(f"cannot reach Prometheus at {url}: {cause}") from None
        try:
            decoded = msgspec.json.decode(content, type=response_type)
        except msgspec.DecodeError:
            raise self._build_format_error() from None
        self.warnings = list(dict.fromkeys(self.warnings + decoded.warnings))[:_MAX_WARNINGS]
        return decoded.data

    def _build_format_error(self) -> InputError:
        return InputError(f"{self._settings.url} does not answer as Prometheus's API does")

    def _build_headers(self) -> dict[str, str]:
        """Read the secrets for each request, since their files may be rotated."""
        settings = self._settings
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        if token := _read_secret(settings.token, settings.token_file):
            headers["Authorization"] = f"Bearer {token}"
        elif settings.username:
            password = _read_secret(settings.password, settings.password_file)
            credentials = base64.b64encode(f"{settings.username}:{password}".encode()).decode()
            headers["Authorization"] = f"Basic {credentials}"
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):  # http.client would quote the value
                raise InputError(f"the value of the header {name} must be one line of ASCII text")
        return headers | {"Accept-Encoding": "gzip"}

    def _translate_status(self, error: HTTPError) -> InputError:
        with error:
            try:
                detail = msgspec.json.decode(_read_body(error), type=_Failure).error
            except msgspec.DecodeError:
                detail = ""
        detail = " ".join(detail.split())[:500]
        server, status = f"Prometheus at {self._settings.url}", f"HTTP {error.code}"
        if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return InputError(
                f"{server} rejects the credentials ({status}): check token or password"
            )
        if 300 <= error.code < 400:
            target = error.headers.get("Location", "").partition("?")[0]
            return InputError(f"{server} redirects to {target!r:.200}: give the final URL")
        if "too many samples" in detail or "timed out" in detail:
            return QueryTooLarge(f"{server}: {detail}")
        if error.code >= 500 or error.code == HTTPStatus.TOO_MANY_REQUESTS:
            return SourceUnavailable(f"{server} is unavailable ({detail or status})")
        if detail:
            return InputError(f"{server} rejects the query: {detail}")
        return InputError(f"there is no {server} ({status}): check the URL's path")


def _parse_samples(matrix: list[_Series]) -> RangeResult:
    """Parse the pairs `[time, "value"]` as one CSV column, which creates no Python objects."""
    labels, counts, columns = [], [], [b"number"]
    for series in matrix:
        if column := bytes(series.values).translate(_COMMA_TO_NEWLINE, b'[]" \t\r\n'):
            labels.append(series.metric)
            counts.append(column.count(b"\n") // 2 + 1)
            columns.append(column)
    numbers = pl.read_csv(b"\n".join(columns), schema={"number": pl.Float64}).to_series()
    times, values = numbers.to_numpy().reshape(sum(counts), 2).T
    return RangeResult(labels, np.array(counts, np.int64), times, values)


def _read_body(response: Any) -> bytes:
    is_compressed = response.headers.get("Content-Encoding") == "gzip"
    stream = gzip.GzipFile(fileobj=response) if is_compressed else response
    content: bytes = stream.read(MAX_RESPONSE_BYTES + 1)
    if len(content) > MAX_RESPONSE_BYTES:
        raise QueryTooLarge(f"Prometheus's response is over {MAX_RESPONSE_BYTES // 2**20} MB")
    return content


def _read_secret(value: SecretStr | None, path: Path | None) -> str:
    try:
        secret = path.read_text() if path else value.get_secret_value() if value else ""
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 'not text')}") from None
    return secret.strip()
