"""The mapping between series names and slots. Slot order never affects a forecast."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from busyhour.stream.tables import Compaction


class SeriesIndex:
    """A two-way mapping between series names and slots, initialized from `names` in slot order."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.names = list(names)
        self._slots = {name: slot for slot, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def get_slots(self, names: Sequence[str]) -> list[int]:
        """Return the slot of each of `names`, or -1 for a name without one."""
        return [self._slots.get(name, -1) for name in names]

    def find_slots(self, names: Sequence[str] | None) -> NDArray[np.int64]:
        """Return the slots of the known `names`, or all slots if `names` is None."""
        if names is None:
            return np.arange(len(self.names))
        return np.array([self._slots[name] for name in names if name in self._slots], np.int64)

    def add_series(self, name: str) -> None:
        """Assign the next slot to `name`."""
        self._slots[name] = len(self.names)
        self.names.append(name)

    def rename_series(self, map_name: Callable[[str], str]) -> None:
        """Rename each series with `map_name`, unless the new name is already in use."""
        for slot, name in enumerate(self.names):
            if (renamed := map_name(name)) not in self._slots:
                self.names[slot], self._slots[renamed] = renamed, self._slots.pop(name)

    def remove_series(self, remove_mask: NDArray[np.bool_]) -> Compaction:
        """Remove the slots selected by `remove_mask`, and return the compaction for the tables."""
        old_count, new_count = len(self), len(self) - int(remove_mask.sum())
        targets = np.flatnonzero(remove_mask[:new_count])
        sources = new_count + np.flatnonzero(~remove_mask[new_count:])
        for slot in np.flatnonzero(remove_mask).tolist():
            del self._slots[self.names[slot]]
        for target, source in zip(targets.tolist(), sources.tolist(), strict=True):
            self.names[target] = self.names[source]
            self._slots[self.names[target]] = target
        del self.names[new_count:]
        return Compaction(targets, sources, old_count, new_count)
