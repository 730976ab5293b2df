"""Prevents workers with conflicting settings from writing to the same output topic.

Each worker appends its group and settings to the inputs topic, and adds their digest to its client
id. Kafka lists a group's client ids, so every running worker's settings can be looked up.
"""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from busyhour.consumers.kafka.clients.interface import Client, KafkaFault, Partition
from busyhour.consumers.kafka.clients.scan import read_full_log
from busyhour.consumers.kafka.worker.job import Job
from busyhour.stream.errors import InputError, Message, Setting, format_message
from busyhour.stream.settings import REPLAYED_SETTINGS, ModelSettings

_DIGEST_PREFIX = "+settings-"
_MAX_VALUE_LENGTH = 200
_MARGIN_SECONDS = 5.0
_SHARED_KAFKA_SETTINGS = {"output_topic", "rekey", "prefixes", "grade_of_service"}


class ConfigConflict(KafkaFault):
    """A retriable conflict: if the other workers were killed, it ends when they time out."""


class _WorkerConfig(BaseModel, frozen=True):
    group: str
    topics: list[str]
    settings: dict[str, str]

    @property
    def digest(self) -> str:
        """Return the hash that identifies this configuration in a client id."""
        return _compute_digest(self.model_dump_json())


class GroupConfigValidator:
    """Compares the settings of `job` with those of the running workers."""

    def __init__(self, job: Job) -> None:
        self._kafka = kafka = job.kafka
        sections = {
            "kafka": _dump_non_defaults(kafka, _SHARED_KAFKA_SETTINGS)
            | _dump_non_defaults(job.rules)
            | {"topics": sorted(kafka.topics)},
            "model": _dump_non_defaults(
                job.model, {*ModelSettings.model_fields} - {*REPLAYED_SETTINGS}
            ),
        }
        settings = dict(_flatten_settings(sections))
        if job.groups:
            memberships = sorted((name, sorted(groups)) for name, groups in job.groups.items())
            digest = _compute_digest(json.dumps(memberships))
            settings["viewer.groups"] = f"a table of {len(memberships):,} ids ({digest})"
        self._local_config = _WorkerConfig(
            group=kafka.group_id, topics=sorted(kafka.topics), settings=settings
        )
        self._conflict_since: float | None = None

    @property
    def client_id_suffix(self) -> str:
        """Return the suffix of this worker's client id, which contains its settings digest."""
        return _DIGEST_PREFIX + self._local_config.digest

    def validate_group(self, client: Client) -> None:
        """Check for conflicting workers with `client`, before joining and after each assignment.

        Raise ConfigConflict on a conflict, and InputError once it outlasts the session timeout.
        """
        if (cause := self._find_conflict(client)) is None:
            return
        self._conflict_since = self._conflict_since or time.monotonic()
        if time.monotonic() - self._conflict_since > self._kafka.session_seconds + _MARGIN_SECONDS:
            raise InputError(cause)
        raise ConfigConflict(format_message(cause, lambda setting: f"kafka.{setting.name}"))

    def reset_conflict_timer(self) -> None:
        """Restart the conflict timeout, after an assignment without a conflict."""
        self._conflict_since = None

    def _find_conflict(self, client: Client) -> Message | None:
        local = self._local_config
        # List members before reading the log: a worker writes its entry before it joins.
        running = _extract_digests(client.list_group_members(local.group)) - {local.digest}
        configs = self._sync_configs(client)
        for digest in sorted(running):
            if difference := self._describe_difference(configs.get(digest)):
                return (
                    t"the group {local.group} has running workers with other settings: "
                    t"{difference}. For a second job, choose another {Setting('output_topic')} "
                    t"and {Setting('group')}. To change a setting, stop all of the group's "
                    t"workers first"
                )
        overlapping_groups = {
            config.group for config in configs.values() if set(config.topics) & set(local.topics)
        }
        for group in sorted(overlapping_groups - {local.group}):
            with suppress(InputError):  # ACLs may hide another group
                for digest in _extract_digests(client.list_group_members(group)) & configs.keys():
                    if shared := sorted(set(configs[digest].topics) & set(local.topics)):
                        return (
                            t"the group {group} is already forecasting {shared[0]} into "
                            t"{self._kafka.output_topic}: stop it, or choose another "
                            t"{Setting('output_topic')}"
                        )
        return None

    def _describe_difference(self, remote_config: _WorkerConfig | None) -> str:
        if remote_config is None:
            return f"their kafka.output_topic is not {self._kafka.output_topic}"
        local, remote = self._local_config.settings, remote_config.settings
        return "; ".join(
            f"{name} is {local.get(name, 'not set')} in this worker, and "
            f"{remote.get(name, 'not set')} in the group"
            for name in sorted(local | remote)
            if local.get(name) != remote.get(name)
        )

    def _sync_configs(self, client: Client) -> dict[str, _WorkerConfig]:
        """Return the logged configurations by digest, and append the local one if it is missing."""
        partition, configs = Partition(self._kafka.inputs_topic, 0), {}
        for key, value in read_full_log(client, partition):
            if key is None:  # keyed messages are prefix claims
                digest = _compute_digest(value.decode(errors="replace"))
                with suppress(ValidationError):
                    configs[digest] = _WorkerConfig.model_validate_json(value)
        if self._local_config.digest not in configs:
            with closing(client.open_writer()) as writer:
                writer.send(partition, None, self._local_config.model_dump_json().encode())
                writer.flush()
        return configs


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _extract_digests(client_ids: list[str]) -> set[str]:
    return {name.rpartition(_DIGEST_PREFIX)[2] for name in client_ids if _DIGEST_PREFIX in name}


def _dump_non_defaults(settings: BaseModel, names: set[str] | None = None) -> dict[str, Any]:
    """Return the non-default values among `names`, so that a new setting changes no digest."""
    return settings.model_dump(mode="json", include=names, exclude_defaults=True)


def _flatten_settings(settings: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    for name, value in sorted(settings.items()):
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{path}{name}.")
        else:
            yield path + name, _format_value(value)


def _format_value(value: object) -> str:
    text = json.dumps(value, sort_keys=True)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:60]}... ({_compute_digest(text)})"
