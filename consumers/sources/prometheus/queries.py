"""A user's PromQL expression, turned into the records of one measure."""

import re
from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import BaseModel

from busyhour.consumers.sources.prometheus.client import PrometheusClient
from busyhour.stream.time.hours import SECONDS_PER_DAY, SECONDS_PER_HOUR

DEFAULT_STEP_SECONDS = 300  # also how far Prometheus looks back for a sample
_SELECTOR = re.compile(r'([a-zA-Z_:][\w:]*)\s*(\{(?:[^"}]|"(?:\\.|[^"\\])*")*\})?')
_RANGE_FUNCTION = re.compile(r"\b(i?rate|increase|i?delta|\w+_over_time)\s*\(")
_MIN_RATE_WINDOW_SECONDS = 120  # two samples at Prometheus's default scrape interval
_MIN_DAILY_INCREASES = 18
_MIN_HOURS_FOR_STEP, _MAX_SAMPLES_PER_HOUR = 3, 6
_HOURLY_FUNCTIONS = {"sum": "avg_over_time", "mean": "avg_over_time", "max": "max_over_time"}


class TrafficQuery(BaseModel):
    """The PromQL `expression`, evaluated every `step` seconds."""

    expression: str
    step: int
    is_counter: bool

    @classmethod
    def from_server(cls, client: PrometheusClient, expression: str, step: int, time: int) -> Self:
        """Return the query, after asking `client` whether it is a raw counter.

        Args:
            client: The server.
            expression: The PromQL.
            step: Seconds between evaluations.
            time: The end of the day whose values are examined, in Unix seconds.
        """
        gauge = cls(expression=expression, step=step, is_counter=False)
        evidence = _iter_counter_evidence(client, gauge, time)
        return cls(expression=expression, step=step, is_counter=any(evidence))

    @property
    def offset(self) -> int:
        """Seconds from a record's start to its evaluation: a rate describes the step before it."""
        return self.step if self.is_counter or _RANGE_FUNCTION.search(self.expression) else 0

    def build_step_query(self) -> str:
        """Return the PromQL for the record of one step."""
        is_selector = _SELECTOR.fullmatch(self.expression)
        if not self.is_counter:
            if is_selector and self.step > DEFAULT_STEP_SECONDS:
                return f"last_over_time({self.expression}[{self.step}s])"
            return self.expression
        window = max(2 * self.step, _MIN_RATE_WINDOW_SECONDS)
        if not is_selector:
            return f"rate({enclose_expression(self.expression)}[{window - 1}s:{self.step}s])"
        # The first range holds one step's two samples in Prometheus 2 and 3 alike. The second is
        # for a target that is scraped once a step, within a second after the step begins.
        return f"rate({self.expression}[{window - 1}s]) or rate({self.expression}[{window + 1}s])"

    def build_hour_query(self, rollup: str) -> str:
        """Return the PromQL that applies `rollup` to the hour that ends one second later."""
        valid_steps = f"({enclose_expression(self.build_step_query())} >= 0 < +Inf)"
        steps = f"{valid_steps}[1h:{self.step}s]"
        # A missing step counts as the mean of the others, as in ingest.
        factor = f" * {SECONDS_PER_HOUR // self.step}" if rollup == "sum" else ""
        return f"{_HOURLY_FUNCTIONS[rollup]}({steps}){factor}"


def enclose_expression(expression: str) -> str:
    """Return `expression` in parentheses. The line break ends any comment in it."""
    return f"({expression}\n)"


def count_series(client: PrometheusClient, expression: str, time: int) -> int:
    """Return how many series `client` has for `expression` in the day up to `time`."""
    enclosed = enclose_expression(expression)
    # First alone, so that a syntax error has the user's own line and column.
    client.query_instant(f"{expression}\nunless {enclosed}", time)
    day = f"{expression}[1d]" if _SELECTOR.fullmatch(expression) else f"{enclosed}[1d:30m]"
    counts = client.query_instant(f"count(last_over_time({day}) or {enclosed})", time)
    return int(sum(count for _, count in counts))


def infer_step(client: PrometheusClient, expression: str, time: int) -> int:
    """Return the seconds between a selector's samples if that is ten minutes or more, or else 300.

    Args:
        client: The server.
        expression: The PromQL. Only a selector exposes its samples.
        time: The end of the day whose samples are counted, in Unix seconds.
    """
    if not _SELECTOR.fullmatch(expression):
        return DEFAULT_STEP_SECONDS
    query = f"max(count_over_time({expression}[3599999ms]))"
    counts = client.query_range(query, time - SECONDS_PER_DAY, time, SECONDS_PER_HOUR).values
    if len(counts) < _MIN_HOURS_FOR_STEP:
        return DEFAULT_STEP_SECONDS
    count = int(np.quantile(counts, 0.75, method="higher"))
    return SECONDS_PER_HOUR // count if count <= _MAX_SAMPLES_PER_HOUR else DEFAULT_STEP_SECONDS


def _iter_counter_evidence(
    client: PrometheusClient, gauge: TrafficQuery, time: int
) -> Iterator[bool]:
    if selector := _SELECTOR.fullmatch(gauge.expression):
        yield selector[1].endswith("_total")
        yield client.fetch_metric_type(selector[1]) == "counter"
    # Traffic falls for hours each day, and a counter only when it is reset.
    hours = f"{enclose_expression(gauge.build_step_query())}[1d:1h]"
    changing = f"changes({hours}) >= {_MIN_DAILY_INCREASES}"
    share = f"count({changing} and resets({hours}) <= 1) / count({changing})"
    yield any(value > 0.5 for _, value in client.query_instant(share, time))
