"""The [prometheus] section of the settings."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from busyhour.stream.measures import UNNAMED_MEASURE

_NAMED_QUERY = re.compile(r"\s*([^\W\d][\w.]*)\s*=(?![=~])(.*)", re.DOTALL)


def _as_queries(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


Queries = Annotated[tuple[str, ...], BeforeValidator(_as_queries)]


def parse_queries(queries: Queries) -> dict[str, str]:
    """Return the PromQL of each of `queries`, written `[MEASURE=]EXPR`, by measure."""
    matches = [(_NAMED_QUERY.fullmatch(query), query) for query in queries]
    return {
        match[1] if match else UNNAMED_MEASURE: (match[2] if match else query).strip()
        for match, query in matches
    }


class PrometheusSettings(BaseModel):
    """The server, its credentials and the queries."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, hide_input_in_errors=True
    )

    url: str | None = None
    """Read from this Prometheus server in place of FILE."""
    query: Queries = ()
    """The traffic, as PromQL. Repeat with names for several measures."""
    capacity_query: Queries = ()
    """The capacities, as PromQL, in the traffic's unit."""
    history_days: int | None = Field(None, ge=1, le=3660)
    """How many days to fetch, if not the command's default."""
    until: str | datetime | date | None = None
    """The end of the history, if not the present."""
    step_seconds: int | None = Field(None, ge=1, le=3600)
    delay_seconds: float = Field(60, ge=0, le=86_400)
    timeout_seconds: float = Field(120, gt=0)
    max_series: int = Field(200_000, ge=1)
    token: SecretStr | None = None
    token_file: Path | None = None
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    headers: dict[str, SecretStr] = Field(default_factory=dict)

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise ValueError("give credentials as username and password_file, not in the URL")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
            raise ValueError("expected a URL such as http://localhost:9090")
        return url.rstrip("/")

    @field_validator("query", "capacity_query")
    @classmethod
    def _validate_measure_names(cls, queries: Queries) -> Queries:
        by_measure = parse_queries(queries)
        if len(queries) > 1 and (len(by_measure) < len(queries) or UNNAMED_MEASURE in by_measure):
            raise ValueError("several queries require unique measure names, written as NAME=EXPR")
        return queries

    @field_validator("step_seconds")
    @classmethod
    def _validate_step(cls, seconds: int | None) -> int | None:
        if seconds and 3600 % seconds:
            raise ValueError("must divide an hour, such as 60 or 300")
        return seconds

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        if self.username and (self.token or self.token_file):
            raise ValueError("give either a token or a username, not both")
        if not self.username and (self.password or self.password_file):
            raise ValueError("a password needs a username")
        return self
