"""The configuration that all tasks of a worker share."""

import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from busyhour.consumers.inventory.capacities import read_capacities
from busyhour.consumers.inventory.groups import read_groups
from busyhour.consumers.kafka.input.changes import select_changes
from busyhour.consumers.kafka.input.decoder import Decoder
from busyhour.consumers.kafka.input.formats.parser import (
    Encoding,
    SchemaLookup,
    build_registry_lookup,
)
from busyhour.consumers.kafka.input.partition_decoder import DecodingRules
from busyhour.consumers.kafka.messages import encode_forecasts
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.kafka.topics import Feed
from busyhour.consumers.kafka.worker.id_matching import FileKind, IdMatcher
from busyhour.consumers.kafka.worker.throttle import Throttle
from busyhour.consumers.schema.ids import canonicalize_id, find_measure
from busyhour.consumers.schema.times import parse_time_setting
from busyhour.consumers.schema.units import get_units, require_measure_types
from busyhour.consumers.schema.values import is_data_unit
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.lineage import get_lineage
from busyhour.stream.measures import UNNAMED_MEASURE, Measure, append_measure, infer_measure_type
from busyhour.stream.records import NEVER, Records
from busyhour.stream.results.groups import Groups
from busyhour.stream.results.incidents.monitor import IncidentMonitor
from busyhour.stream.settings import ModelSettings
from busyhour.stream.sharding.shard_set import ShardSet
from busyhour.stream.state.descriptions import merge_descriptions


@dataclass(frozen=True)
class Job:
    """Resolved settings and shared helpers. `emit_since` is in seconds since 1970."""

    kafka: KafkaSettings
    model: ModelSettings
    emit_since: int | None
    capacities: Mapping[str, float]
    encoding: Encoding
    registry: SchemaLookup | None
    groups: Groups = field(default_factory=dict)
    id_matcher: IdMatcher = field(default_factory=IdMatcher)
    warning_throttle: Throttle = field(default_factory=Throttle)

    @property
    def rules(self) -> DecodingRules:
        """Return the decoding rules of the current settings."""
        return DecodingRules(
            fields=self.kafka.fields, trust_keys=self.kafka.trust_keys, encoding=self.encoding
        )

    def build_model_settings(self, feed: Feed) -> ModelSettings:
        """Return the model settings for the input topic `feed`.

        Events and changes list prefixed ids, as in the output, whereas a shard's have no prefix.
        """
        events, prefix = [], feed.prefix
        for event in self.model.events:
            series_ids = tuple(
                name[len(prefix) :] for name in event.series if name.startswith(prefix)
            )
            if series_ids or not event.series:
                events.append(event.model_copy(update={"series": series_ids}))
        changes = select_changes(self.model.changes, prefix)
        return self.model.model_copy(update={"events": tuple(events), "changes": changes})

    def create_shard(self, feed: Feed) -> ShardSet:
        """Return an empty shard for the input topic `feed`.

        Raise InputError if the type of a measure is needed and unknown. A restored shard has it.
        """
        fields = self.kafka.fields.value
        if len(fields) > 1:
            require_measure_types(self.model, fields)
        else:
            names = [*self.model.measures] or [UNNAMED_MEASURE]
            require_measure_types(self.model, names, [fields[0].rpartition(".")[2]])
        return ShardSet(self.build_model_settings(feed))

    def complete_settings(self, stored: ModelSettings, feed: Feed) -> Self:
        """Return a copy for `feed`, with the step and measures of `stored` where it has none."""
        model = merge_descriptions(stored, self.model)
        # Copied values and a file's capacities are converted without a restored shard.
        needs_units = feed.routes_topic or self.kafka.capacity_file
        for name, unit in get_units(model).items():
            if needs_units and is_data_unit(unit) and name not in get_units(self.model):
                setting = Setting("unit", f"{name}={unit}" if name else unit)
                raise InputError(t"the stored state is in {unit}: set {setting}")
        return replace(self, model=model)

    def build_decoder(self, rules: DecodingRules | None = None, is_copy: bool = False) -> Decoder:
        """Return a decoder for `rules`, by default the current ones.

        If `is_copy` is true, it decodes JSON, the only encoding of an input's internal copy.
        """
        rules = rules or self.rules
        encoding = Encoding() if is_copy else rules.encoding
        units = [self.model.resolve_measure(name).unit for name in rules.fields.value]
        return Decoder(rules.fields, self.model.timezone, encoding, self.registry, units)


def prepare_job(
    kafka: KafkaSettings, model: ModelSettings, files: FileSettings, groups_file: Path | None = None
) -> Job:
    """Return a job, after reading its schema, capacity and groups files and loading the kernels.

    Args:
        kafka: The Kafka settings.
        model: The model settings, before measure names are matched to the value fields.
        files: How to parse the capacity file.
        groups_file: The groups that incidents are scoped to.
    """
    since = kafka.emit_since and parse_time_setting(
        str(kafka.emit_since), model.timezone, "emit_since"
    )
    model = _apply_measure_fields(model, kafka.fields.value)
    capacities = (
        read_capacities(kafka.capacity_file, files, model.model_copy(update={"changes": ()}))
        if kafka.capacity_file
        else {}
    )
    groups = dict(read_groups(groups_file)) if groups_file else {}
    # Former ids stay listed for the records and evidence from before the changes were applied.
    groups |= get_lineage(model).extend_groups(groups)
    capacities |= get_lineage(model).rename_keys(capacities)
    job = Job(
        kafka,
        model,
        since if isinstance(since, int) else None,
        {canonicalize_id(name, kafka.fields.value): limit for name, limit in capacities.items()},
        Encoding.from_settings(kafka),
        build_registry_lookup(kafka),
        {canonicalize_id(name, kafka.fields.value): names for name, names in groups.items()},
    )
    job.id_matcher.expect_ids("capacity file", job.capacities)
    measures = kafka.fields.value if len(kafka.fields.value) > 1 else ()
    cell_ids: dict[FileKind, list[str]] = {
        "events": [name for event in model.events for name in event.series],
        "groups file": list(job.groups),
    }
    for file, ids in cell_ids.items():
        measure_ids = [append_measure(name, measure) for name in ids for measure in measures]
        job.id_matcher.expect_ids(file, ids + measure_ids)
    _load_kernels()
    return job


@cache
def _load_kernels() -> None:
    """Load the JIT kernels before joining the group, so that compilation blocks no partition."""
    shard = ShardSet(ModelSettings())
    hour, series = np.divmod(np.arange(10 * 24 * 7), 10)
    traffic = (2 + np.sin(hour / 3.82 + series)) * (hour < 24 * 7 - 6)  # ends with an incident
    records = Records(list("0123456789"), series.astype(np.int32), 3600 * hour, traffic)
    result = shard.process_records(records)
    forecasts, monitor = result.forecasts, IncidentMonitor(shard.settings)
    monitor.add_shards(["absent"])  # so that hours are forced too
    for evidence in result.evidence:
        monitor.add_evidence(evidence)
    monitor.advance(NEVER)
    shard.get_regime_summaries()
    capacity = np.ones(len(forecasts))
    encode_forecasts(forecasts, "", 80, capacity, 0.02)
    del shard, monitor
    gc.collect()
    gc.freeze()  # otherwise each full collection would traverse Numba's objects


def _apply_measure_fields(model: ModelSettings, fields: Sequence[str]) -> ModelSettings:
    """Return `model` with its measures renamed to match the value `fields`.

    With a single field, ids have no measure suffix, so its settings become the model's defaults.
    """
    measures = {
        find_measure(name, fields) or name: measure for name, measure in model.measures.items()
    }
    model = model.model_copy(update={"measures": measures})
    if len(fields) > 1:
        return model.copy_with_measures(fields)
    changes = measures.pop(fields[0], Measure()).model_dump(exclude_none=True)
    if infer_measure_type(fields[0]):
        changes["value_name"] = fields[0]
    return model.model_copy(update=changes | {"measures": measures})
