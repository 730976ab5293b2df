"""A read-only dry run that decodes and ingests the newest messages of each input topic."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from busyhour.consumers.kafka.clients import connect_client
from busyhour.consumers.kafka.clients.interface import Client, Partition, Reader
from busyhour.consumers.kafka.clients.scan import scan_partition
from busyhour.consumers.kafka.input.dead_letters import DeadLetter, OriginalMessage
from busyhour.consumers.kafka.input.partition_decoder import PartitionDecoder, SourcePartition
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.schema.times import format_iso_times
from busyhour.stream.errors import InputError, Setting, format_keyword, format_message
from busyhour.stream.ingest.stage import IngestStage
from busyhour.stream.measures import append_measure
from busyhour.stream.records import Reason
from busyhour.stream.time.calendar import get_calendar

SAMPLE_MESSAGES = 50_000
_MAX_EXAMPLE_SERIES = 5


@dataclass
class Sample:
    """The dry run's statistics for one topic."""

    topic: str
    interval_seconds: int
    value_paths: tuple[str, ...]
    message_count: int = 0
    skipped_count: int = 0
    hour_count: int = 0
    records: list[pl.DataFrame] = field(default_factory=list)
    rejection_counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, DeadLetter] = field(default_factory=dict)
    warnings: dict[Reason, str] = field(default_factory=dict)
    """The first series id for which each warning was raised."""

    def add_rejection(self, dead_letter: DeadLetter) -> None:
        """Count `dead_letter`, and retain it if it is the first example of its reason."""
        self.rejection_counts[dead_letter.reason] += 1
        self.examples.setdefault(dead_letter.reason, dead_letter)

    @property
    def accepted(self) -> bool:
        """Return whether there are records, and at most a tenth of the input was rejected."""
        max_rejections = max(self.message_count, self.record_count) / 10
        return self.record_count > 0 and self.rejection_counts.total() <= max_rejections

    @property
    def record_count(self) -> int:
        """Return the number of decoded records."""
        return sum(map(len, self.records))

    def describe(self, format_setting: Callable[[Setting], str] = format_keyword) -> Iterator[str]:
        """Yield the lines of the report, formatting each `Setting` with `format_setting`."""
        yield f"{self.topic}: its newest {self.message_count:,} messages"
        if self.skipped_count:
            yield f"  skipped  {self.skipped_count:,} records of other measurements"
        if self.record_count:
            yield from self._describe_records(pl.concat(self.records))
        for reason, count in self.rejection_counts.most_common():
            dead_letter = self.examples[reason]
            original = OriginalMessage.from_bytes(dead_letter.packed)
            detail = format_message(dead_letter.detail, format_setting)
            yield f"  rejected {count:,} as {reason}: {detail}"
            location = f"partition {original.partition}, offset {original.offset}"
            yield f"           such as {original.value[:200]!r} ({location})"
        for warning, name in self.warnings.items():
            yield f"  warning  {name!r}: {format_message(warning.explanation, format_setting)}"
        if not self.rejection_counts:
            yield "  rejected none"

    def _describe_records(self, records: pl.DataFrame) -> Iterator[str]:
        names, time = records["name"].unique().sort(), pl.col("time")
        ellipsis = ", ..." if len(names) > _MAX_EXAMPLE_SERIES else ""
        examples = ", ".join(map(repr, names[:_MAX_EXAMPLE_SERIES]))
        yield f"  series   {len(names):,}: {examples}{ellipsis}"
        for path in self.value_paths if len(self.value_paths) > 1 else ():
            if not names.str.ends_with(append_measure("", path)).any():
                yield f"  warning  no record has a valid {path!r}: check kafka.fields.value"
        first, last = format_iso_times(np.array([records["time"].min(), records["time"].max()]))
        yield f"  records  {len(records):,}, from {first} to {last}"
        yield f"  hours    {self.hour_count:,} closed"
        steps = records.unique().sort(time).select(time.diff().over("name")).to_series()
        step_text = f"{step:g} s" if isinstance(step := steps.median(), float) else "unknown"
        yield f"  step     {step_text} within a series, and set to {self.interval_seconds} s"


def check_topics(job: Job) -> list[Sample]:
    """Return a sample of each input topic of `job`. Raise InputError if one does not exist."""
    with closing(connect_client(job.kafka)) as client, closing(client.open_reader()) as reader:
        counts = client.fetch_partition_counts(job.kafka.topics)
        if missing := [topic for topic in job.kafka.topics if topic not in counts]:
            raise InputError(f"there is no topic {missing[0]}")
        return [_sample_topic(job, topic, count, client, reader) for topic, count in counts.items()]


def _sample_topic(
    job: Job, topic: str, partition_count: int, client: Client, reader: Reader
) -> Sample:
    sample = Sample(topic, job.model.interval_seconds, job.kafka.fields.value)
    partitions = [Partition(topic, number) for number in range(partition_count)]
    earliest = client.fetch_offsets(partitions, "earliest")
    ends = client.fetch_offsets(partitions, "stable")
    for partition in partitions:
        # With `rekey`, keys are not validated, as on a topic with one partition.
        source = SourcePartition(topic, partition.number, 1 if job.kafka.rekey else partition_count)
        decoder = PartitionDecoder(source, job.rules, job.build_decoder())
        ingest = IngestStage(job.model, get_calendar(job.model))
        start = max(earliest[partition], ends[partition] - SAMPLE_MESSAGES // partition_count)
        for batch in scan_partition(reader, partition, start, ends[partition]):
            decoded = decoder.decode_batch(batch)
            sample.message_count += len(batch)
            sample.skipped_count += decoded.skipped_count
            names = pl.Series(decoded.records.names, dtype=pl.String).gather(decoded.records.series)
            sample.records.append(pl.DataFrame({"name": names, "time": decoded.records.time}))
            dead_letters = decoded.dead_letters
            for hours in ingest.close_hours(decoded.records):
                sample.hour_count += int(hours.rows["counts"].sum())
                for rejection in hours.rejections:
                    if rejection.original:
                        dead_letters.append(DeadLetter.from_rejection(topic, rejection))
                    else:
                        sample.warnings.setdefault(rejection.reason, rejection.series_id)
            for dead_letter in dead_letters:
                sample.add_rejection(dead_letter)
    return sample
