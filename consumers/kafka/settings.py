"""The [kafka] section of the settings."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from busyhour.stream.errors import InputError, Setting


def _validate_name(name: str) -> str:
    # Kafka allows 249 characters; the remainder is reserved for derived topic names.
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,110}", name) or name in (".", ".."):
        raise ValueError("must be 1 to 110 letters, digits, dots, dashes and underscores")
    return name


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _flatten_options(options: Any) -> Any:
    """Flatten nested `options` to dotted names: TOML parses `sasl.mechanism` as a nested table."""
    if not isinstance(options, dict):
        return options
    flat: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, dict):
            flat |= {
                f"{name}.{nested_name}": item
                for nested_name, item in _flatten_options(value).items()
            }
        else:
            flat[name] = value
    return flat


def format_filter_value(field: Any) -> str:
    """Return `field` as the text that is compared with the values of `Fields.where`."""
    return str(field).lower() if isinstance(field, bool) else str(field)


def _format_filter_values(value: Any) -> list[str]:
    return [*map(format_filter_value, value if isinstance(value, list | tuple) else [value])]


FilterValues = Annotated[tuple[str, ...], BeforeValidator(_format_filter_values)]
Options = Annotated[dict[str, str | bool | int | float], BeforeValidator(_flatten_options)]
Name = Annotated[str, AfterValidator(_validate_name)]
FieldPath = Annotated[str, Field(min_length=1)]
FieldPaths = Annotated[tuple[FieldPath, ...], BeforeValidator(_split_commas), Field(min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, hide_input_in_errors=True
    )


class Fields(_Section):
    """The paths of a record's fields in a message. `cell.id` addresses a nested object."""

    series_id: FieldPaths = ("series_id",)
    timestamp: FieldPath = "timestamp"
    value: FieldPaths = ("value",)
    capacity: FieldPaths = ("capacity",)
    where: Annotated[dict[FieldPath, FilterValues], BeforeValidator(_flatten_options)] = Field(
        default_factory=dict
    )
    """Allowed values by path. A record with any other value is skipped, not rejected."""

    @model_validator(mode="after")
    def _validate_field_counts(self) -> Self:
        if len(set(self.value)) < len(self.value):
            raise ValueError(f"value lists a field twice: {', '.join(self.value)}")
        if len(self.capacity) not in (1, len(self.value)):
            raise ValueError(
                f"capacity must list one field, or one for each value field ({len(self.value)}), "
                f"not {len(self.capacity)}"
            )
        return self


class KafkaSettings(_Section):
    """Connection, input, output and transaction settings, and the topic names derived from them."""

    brokers: str = "127.0.0.1:9092"
    """Kafka's bootstrap servers."""
    client: Literal["kafka-python", "librdkafka"] = "kafka-python"
    """The client library."""
    options: Options = Field(default_factory=dict, repr=False)
    topics: Annotated[tuple[Name, ...], BeforeValidator(_split_commas)] = ()
    """The input topic. Repeat for several."""
    output_topic: Name = "forecasts"
    """The topic of the forecasts."""
    group: Name | None = None
    """The consumer group; by default, busyhour-OUTPUT_TOPIC."""
    listen: str | None = None
    """The address for /metrics, /healthz and /readyz."""
    fields: Fields = Fields()
    schema_file: Path | None = None
    """For Avro or Protobuf with no such header: an .avsc or .proto file."""
    schema_message: str | None = None
    """Which of a .proto file's messages is sent."""
    schema_registry: str | None = Field(None, repr=False)
    """For Avro or Protobuf with a registry's header."""
    registry_options: Options = Field(default_factory=dict, repr=False)
    prefixes: Annotated[dict[str, str], BeforeValidator(_flatten_options)] = Field(
        default_factory=dict
    )
    rekey: bool = False
    """Repartition a feed that is not keyed by series."""
    trust_keys: bool = False
    emit_since: str | datetime | date | None = None
    """Learn from earlier hours without forecasting."""
    history_partitioner: Literal["murmur2", "crc32"] | None = None
    capacity_file: Path | None = None
    """A table of series_id and capacity."""
    grade_of_service: float | None = Field(None, gt=0, lt=1)
    """For traffic in erlangs, the share of calls that may be blocked."""
    relearn: bool = False
    """Learn again from a snapshot's history, after a change of settings."""
    accept_gap: bool = False
    """Continue without records that retention has deleted."""
    batch_records: int = Field(20_000, ge=1, le=1_000_000)
    snapshot_records: int = Field(200_000, ge=1)
    provisional_seconds: float | None = Field(None, gt=0)
    incident_timeout_seconds: float = Field(120, gt=0)
    """How long incidents and alarms wait for a partition or a series that is behind."""
    session_seconds: float = Field(20, ge=1)
    transaction_seconds: float = Field(15, ge=1)

    @model_validator(mode="after")
    def _validate_output_topic(self) -> Self:
        if self.output_topic in self.topics:
            raise InputError(
                t"{self.output_topic} cannot be both "
                t"{Setting('topic')} and {Setting('output_topic')}"
            )
        return self

    @model_validator(mode="after")
    def _validate_schema_source(self) -> Self:
        if self.schema_file and self.schema_registry:
            raise InputError(
                t"set {Setting('schema_file')} or {Setting('schema_registry')}, not both"
            )
        return self

    @property
    def group_id(self) -> str:
        """Return the consumer group id. The default derives from `output_topic`."""
        return self.group or f"busyhour-{self.output_topic}"

    @property
    def dead_letter_topic(self) -> str:
        """Return the name of the topic of rejected messages."""
        return f"{self.output_topic}.dead-letters"

    @property
    def regimes_topic(self) -> str:
        """Return the name of the topic of shard and regime summaries."""
        return f"{self.output_topic}.regimes"

    @property
    def alarms_topic(self) -> str:
        """Return the name of the topic of alarm events."""
        return f"{self.output_topic}.alarms"

    @property
    def incidents_topic(self) -> str:
        """Return the name of the topic of incident events."""
        return f"{self.output_topic}.incidents"

    @property
    def history_topic(self) -> str:
        """Return the name of the topic of series history."""
        return f"{self.output_topic}.history"

    @property
    def inputs_topic(self) -> str:
        """Return the name of the topic of prefix claims and worker configurations."""
        return f"{self.output_topic}.inputs"

    @property
    def evidence_topic(self) -> str:
        """Return the name of the internal topic from which incidents are computed."""
        return f"{self.group_id}.evidence"

    def get_snapshot_topic(self, topic: str) -> str:
        """Return the name of the topic that stores the snapshots of input `topic`."""
        return f"{self.group_id}.snapshots.{topic}"

    def get_rekeyed_topic(self, topic: str) -> str:
        """Return the name of the internal copy of input `topic` that is keyed by series id."""
        return f"{self.group_id}.rekeyed.{topic}"

    def get_routed_topic(self, topic: str) -> str:
        """Return the name of the internal copy of input `topic` that keeps its partitions."""
        return f"{self.group_id}.routed.{topic}"

    def get_routes_topic(self, topic: str) -> str:
        """Return the name of the topic that maps the cells of input `topic` to their shards."""
        return f"{self.group_id}.routes.{topic}"
