"""Warns if no series id in the history, capacity, groups or events file occurs in the input."""

import logging
from collections.abc import Iterable, Sequence
from typing import Literal

from busyhour.consumers.kafka.worker.throttle import Throttle
from busyhour.stream.errors import Message, Setting
from busyhour.stream.measures import unescape_id

log = logging.getLogger(__name__)

FileKind = Literal["history", "capacity file", "groups file", "events"]

_MATCH_MESSAGES = {
    "history": "warmed from the history",
    "capacity file": "using the capacity file",
    "groups file": "using the groups file",
    "events": "using the events",
}
_MISMATCH_HINTS: dict[FileKind, Message] = {
    "history": t"The shards started cold: correct the ids, and use a new {Setting('group')}",
    "capacity file": "No series has a capacity from it: correct the file's ids, and restart",
    "groups file": "No incident names a group: correct the file's ids, and restart",
    "events": "Events that list series have no effect: correct their ids, and restart",
}


class IdMatcher:
    """Warns once a minute, from the first input record until one of a file's ids is consumed."""

    def __init__(self) -> None:
        self._unmatched_ids: dict[FileKind, set[str]] = {}
        self._matched_files: set[FileKind] = set()
        self._example_id: str | None = None
        self._warning_throttle = Throttle()

    def expect_ids(self, file: FileKind, ids: Iterable[str]) -> None:
        """Register the series `ids` that `file` contains, unless it has already matched."""
        if file not in self._matched_files and (new_ids := set(ids)):
            self._unmatched_ids.setdefault(file, set()).update(new_ids)

    def match_ids(self, prefix: str, names: Sequence[str]) -> None:
        """Compare the consumed series `names`, with their topic's `prefix`, to the file ids."""
        if not self._unmatched_ids or not names:
            return
        self._example_id = prefix + names[0]
        for file, ids in list(self._unmatched_ids.items()):
            if any(prefix + name in ids or prefix + unescape_id(name) in ids for name in names):
                del self._unmatched_ids[file]
                self._matched_files.add(file)
                log.info(_MATCH_MESSAGES[file])
        self.warn_if_unmatched()

    def warn_if_unmatched(self) -> None:
        """Log a rate-limited warning for each file that has not matched yet."""
        if self._unmatched_ids and self._example_id and self._warning_throttle.try_acquire():
            for file, ids in self._unmatched_ids.items():
                log.warning(
                    "no id that this worker has read is in the %s: the feed has ids such as %r, "
                    "and the file such as %r. %s",
                    file,
                    self._example_id,
                    min(ids),
                    _MISMATCH_HINTS[file],
                )
