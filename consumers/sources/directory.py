"""The source that watches a directory for new and rewritten files. It never changes them."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from busyhour.consumers.sources.interface import SourceUnavailable
from busyhour.consumers.sources.layout.steps import copy_with_step
from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings

log = logging.getLogger(__name__)

_TEMPORARY_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".filepart", "~")
_LINE_SUFFIXES = (".csv", ".tsv", ".txt", ".out")
_UNTERMINATED_TIMEOUT_SECONDS = 30.0
_MIN_FIRST_STEPS = 2  # from which the step can be inferred


class _FileVersion(NamedTuple):
    modified_ns: int
    path: Path
    changed_ns: int
    """The inode's change time. Unlike `modified_ns`, a copy or a rename cannot backdate it."""
    size: int


class _Checkpoint(BaseModel):
    read_until_ns: int = 0
    """All files with a change time up to this one are read."""
    read_files: list[str] = []
    """The later files that are read too."""
    # One small file may not show these, so they are carried over from the earlier ones.
    id_columns: list[str] = []
    decimal: str | None = None
    last_time: int = 0


class DirectorySource:
    """The files under `directory`, read with the reader's `settings`.

    Attributes:
        poll_seconds: The time between polls. A file is read once it has not changed for that long.
    """

    has_independent_traffic = True

    def __init__(self, directory: Path, settings: FileSettings, poll_seconds: float = 2.0) -> None:
        self._directory, self._settings, self.poll_seconds = directory, settings, poll_seconds
        self._state = _Checkpoint()
        self._first_seen_at: dict[_FileVersion, float] = {}
        self._invalid_first_files: set[_FileVersion] = set()
        self._has_been_empty = False

    @property
    def checkpoint(self) -> dict[str, Any]:
        """The position after the traffic that `poll` has yielded, as JSON values."""
        return self._state.model_dump()

    @checkpoint.setter
    def checkpoint(self, value: dict[str, Any]) -> None:
        self._state = _Checkpoint.model_validate(value)

    def poll(self, model: ModelSettings) -> Iterator[Traffic]:
        """Yield the traffic of each file after `checkpoint`, under the settings `model`.

        A file that cannot be read is logged and skipped until it changes.
        """
        state, files = self._state, sorted(self._find_stable_files())
        self._has_been_empty |= not self._first_seen_at
        if not files:
            return
        newest_ns = max(file.changed_ns for file in files)
        if not state.read_until_ns:
            if traffic := self._read_first_files(files, model):
                state.read_until_ns, state.id_columns = newest_ns, traffic.report.id_columns
                yield self._record_traffic(traffic)
            return
        read_files = set(state.read_files)
        for file in files:
            key = f"{file.changed_ns} {file.path.relative_to(self._directory)}"
            if key not in read_files:
                state.read_files.append(key)
                try:
                    traffic = self._read_later_file(file.path, model)
                except InputError as error:
                    log.warning("skipped a file: %s", error)
                    continue
                yield self._record_traffic(traffic)
                model = traffic.model
        state.read_until_ns, state.read_files = newest_ns, []

    def _record_traffic(self, traffic: Traffic) -> Traffic:
        self._state.decimal = traffic.report.decimal or self._state.decimal
        self._state.last_time = int(traffic.time[-1])
        return traffic

    def _read_first_files(self, files: list[_FileVersion], model: ModelSettings) -> Traffic | None:
        """Read the first files as one input. Return None until they show their step."""

        def read_valid_files() -> Traffic | None:
            paths = sorted(file.path for file in files if file not in self._invalid_first_files)
            return read_traffic(paths, self._settings, model) if paths else None

        try:
            traffic = read_valid_files()
        except InputError:
            errors = {file: _find_file_error(file.path, self._settings, model) for file in files}
            if all(errors.values()) and not self._has_been_empty:
                raise  # probably a missing setting
            for file, error in errors.items():
                if error and file not in self._invalid_first_files:
                    log.warning("skipped a file: %s", error)
                    self._invalid_first_files.add(file)
            traffic = read_valid_files()
        if traffic is None or "interval_minutes" in model.model_fields_set:
            return traffic
        return traffic if np.count_nonzero(np.diff(traffic.time)) >= _MIN_FIRST_STEPS else None

    def _read_later_file(self, path: Path, model: ModelSettings) -> Traffic:
        model = copy_with_step(model, model.interval_seconds)
        if self._state.id_columns and not self._settings.id_column:
            with suppress(InputError):  # it may be another system's export
                id_column = tuple(self._state.id_columns)
                return self._resolve_ambiguities(path, model, {"id_column": id_column})
        return self._resolve_ambiguities(path, model, {})

    def _resolve_ambiguities(
        self, path: Path, model: ModelSettings, overrides: dict[str, Any]
    ) -> Traffic:
        """Read `path`. Where its decimal mark or dates are ambiguous, follow the earlier files."""
        settings = self._settings.model_copy(update=overrides)
        try:
            return read_traffic([path], settings, model)
        except InputError as error:
            if error.names_setting("decimal") and self._state.decimal and not settings.decimal:
                overrides = overrides | {"decimal": self._state.decimal}
                return self._resolve_ambiguities(path, model, overrides)
            if not error.names_setting("date_order") or settings.date_order:
                raise
            readings = []
            for order in "dmy", "mdy", "ymd":
                with suppress(InputError):
                    ordered = overrides | {"date_order": order}
                    readings.append(self._resolve_ambiguities(path, model, ordered))
            if not readings:
                raise
            return min(readings, key=lambda traffic: abs(traffic.time[0] - self._state.last_time))

    def _find_stable_files(self) -> list[_FileVersion]:
        """Return the unread files that changed before any file that may still be growing."""
        now, previous = time.monotonic(), self._first_seen_at
        unread = (
            file for file in self._scan_files() if file.changed_ns > self._state.read_until_ns
        )
        self._first_seen_at = {file: previous.get(file, now) for file in unread}
        unstable_times = [
            file.changed_ns
            for file, seen_at in self._first_seen_at.items()
            if now - seen_at < self._get_stable_seconds(file)
        ]
        limit_ns = min(unstable_times, default=float("inf"))
        return [file for file in self._first_seen_at if file.changed_ns < limit_ns]

    def _get_stable_seconds(self, file: _FileVersion) -> float:
        """A text file with no final line break may end inside a number, so it waits longer."""
        is_recent = time.time() - file.changed_ns / 1e9 < _UNTERMINATED_TIMEOUT_SECONDS
        if is_recent and file.path.suffix.lower() in _LINE_SUFFIXES:
            try:
                with file.path.open("rb") as stream:
                    stream.seek(max(file.size - 2, 0))
                    if b"\n" not in stream.read(2):
                        return _UNTERMINATED_TIMEOUT_SECONDS
            except OSError:
                pass  # the reader reports it
        return self.poll_seconds

    def _scan_files(self) -> Iterator[_FileVersion]:
        def raise_unavailable(error: OSError) -> None:
            if Path(error.filename) == self._directory:
                raise SourceUnavailable(f"cannot list {error.filename}: {error.strerror}")

        for parent, subdirectories, names in os.walk(self._directory, onerror=raise_unavailable):
            subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
            for name in names:
                if name.startswith((".", "~$")) or name.endswith(_TEMPORARY_SUFFIXES):
                    continue
                try:
                    status = (path := Path(parent, name)).stat()
                except OSError:  # deleted or inaccessible
                    continue
                if status.st_size:
                    yield _FileVersion(status.st_mtime_ns, path, status.st_ctime_ns, status.st_size)


def _find_file_error(path: Path, settings: FileSettings, model: ModelSettings) -> InputError | None:
    try:
        read_traffic([path], settings, model)
    except InputError as error:
        return error
    return None
