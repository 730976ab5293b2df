"""The arguments that Python callers pass in place of flags and files, and their warnings."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, ValidationError

from busyhour.api.frames import to_polars_frame
from busyhour.consumers.inventory.groups import read_groups
from busyhour.consumers.schema.ids import normalize_id
from busyhour.consumers.sources.formats.names import format_list
from busyhour.consumers.sources.interface import FileSource, FrameSource, TrafficSource
from busyhour.consumers.sources.prometheus.settings import PrometheusSettings
from busyhour.consumers.sources.prometheus.source import PrometheusSource
from busyhour.consumers.sources.read_report import format_interval
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.sources.traffic import Traffic
from busyhour.settings import format_validation_error, resolve_events_file
from busyhour.stream.errors import InputError, Message, format_message, join_messages
from busyhour.stream.results.groups import Groups
from busyhour.stream.settings import ModelSettings

_API_DIRECTORY = str(Path(__file__).parent)


def validate_settings[Model: BaseModel](model: type[Model], values: dict[str, Any]) -> Model:
    """Return the settings class `model` built from the keywords `values`, or raise InputError."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None


class Prometheus:
    """A Prometheus query, to pass wherever a frame or a file of traffic is accepted.

    Args:
        url: The server, such as `http://localhost:9090`.
        query: PromQL, or a list of `MEASURE=EXPR` for several measures.
        **settings: Further settings of the section `prometheus`, such as `token_file`,
            `capacity_query` and `history_days`.
    """

    def __init__(self, url: str, query: str | Sequence[str], **settings: Any) -> None:
        self.settings = validate_settings(
            PrometheusSettings, settings | {"url": url, "query": query}
        )


def to_traffic_source(
    traffic: Any, settings: FileSettings, hourly_history: bool = False
) -> TrafficSource:
    """Return the source that reads `traffic` with the reader's `settings`.

    `traffic` is a path, a frame or a `Prometheus` query. `hourly_history` is whether
    Prometheus may roll a large history up into hours, which have no early alarms.
    """
    if isinstance(traffic, Prometheus):
        return PrometheusSource(traffic.settings, settings.id_column, hourly_history=hourly_history)
    if isinstance(traffic, str | os.PathLike):
        return FileSource([Path(traffic)], settings)
    return FrameSource(to_polars_frame(traffic), settings)


def to_table_source(table: Any) -> Path | pl.DataFrame:
    """Return `table`, which is a path, a frame or a mapping from id to capacity, for a reader."""
    if isinstance(table, str | os.PathLike):
        return Path(table)
    if isinstance(table, Mapping):
        columns = {"series_id": [*map(normalize_id, table)], "capacity": [*table.values()]}
        return pl.DataFrame(columns, strict=False).fill_nan(None)
    return to_polars_frame(table)


def to_optional_table_source(table: Any) -> Path | pl.DataFrame | None:
    """Return `to_table_source(table)`, or None for None."""
    return None if table is None else to_table_source(table)


def read_inventory_settings(
    settings: dict[str, Any], date_order: str | None = None, groups: Any = None
) -> dict[str, Any]:
    """Apply `resolve_events_file` to `settings`, `date_order` and `groups`, with any frame type."""
    if not isinstance(settings.get("changes", ()), list | tuple):
        settings = settings | {"changes": to_optional_table_source(settings["changes"])}
    return resolve_events_file(settings, date_order, to_optional_table_source(groups))


def read_optional_groups(groups: Any) -> Groups | None:
    """Return the memberships in `groups`, a path or a frame, or None for None."""
    return None if groups is None else read_groups(to_table_source(groups))


def list_read_warnings(source: TrafficSource, traffic: Traffic, model: ModelSettings) -> list[str]:
    """Return the warnings on `traffic`, which `source` has read under the settings `model`.

    A command prints its summary of a read. A frame's caller sees none, so it is warned instead.
    """
    lines = traffic.report.format_problems()
    if isinstance(source, FrameSource) and source.layout:
        if source.layout.unused:
            lines.append(f"Ignored the columns {format_list(source.layout.unused)}")
        if (seconds := traffic.model.interval_seconds) < model.interval_seconds:
            lines.append(f"Records come {format_interval(seconds)}, and are rolled up into hours")
    return lines


def emit_warning(*messages: Message) -> None:
    """Issue the non-empty `messages` as one warning, attributed to the caller's own line."""
    if text := format_message(join_messages("\n", [*messages])):
        warnings.warn(text, skip_file_prefixes=(_API_DIRECTORY,))
