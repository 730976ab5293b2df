"""Series ids, groups and capacities from Prometheus's labels."""

from collections import Counter
from collections.abc import Mapping, Sequence

from busyhour.consumers.schema.ids import MAX_ID_LENGTH, build_series_id
from busyhour.consumers.sources.prometheus.client import Labels
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.results.groups import Groups, format_group_name


def build_cell_id(labels: Labels, id_labels: Sequence[str]) -> str:
    """Return the values of `id_labels` in `labels`, joined. By default, all in order of name."""
    names = id_labels or sorted(labels.keys() - {"__name__"})
    if missing_names := [name for name in names if name not in labels]:
        raise InputError(
            t"{Setting('id_column', missing_names[0])}: a series has only the labels "
            t"{', '.join(sorted(labels))}"
        )
    cell = build_series_id([labels[name] for name in names] or ["total"])
    if cell is None:
        raise InputError(
            t"a series' labels make an id of over {MAX_ID_LENGTH} characters: "
            t"choose some with {Setting('id_column')}"
        )
    return cell


def find_group_levels(labels_by_cell: Mapping[str, Labels]) -> set[str]:
    """Return the labels in `labels_by_cell` with a value that names several cells, but not all."""
    sizes = Counter(pair for labels in labels_by_cell.values() for pair in labels.items())
    levels = {name for (name, _), size in sizes.items() if 1 < size < len(labels_by_cell)}
    return levels - {"__name__"}


def build_groups(labels_by_cell: Mapping[str, Labels], levels: Sequence[str]) -> Groups:
    """Return the groups of the cells in `labels_by_cell`: their values of the labels `levels`."""
    if not levels:
        return {}
    return {
        cell: tuple(format_group_name(name, labels[name]) for name in levels if name in labels)
        for cell, labels in labels_by_cell.items()
    }


def match_capacities(
    labels_by_cell: Mapping[str, Labels], capacities: Sequence[tuple[Labels, float]]
) -> dict[str, float]:
    """Return each cell's capacity, joined on the labels that both sides have throughout.

    Args:
        labels_by_cell: The labels of the traffic.
        capacities: The labels and the value of each series of the capacity query.
    """
    label_sets = [*labels_by_cell.values(), *(labels for labels, _ in capacities)]
    shared_names = sorted(set.intersection(*map(set, label_sets)) - {"__name__"})
    by_key: dict[tuple[str, ...], float] = {}
    for labels, capacity in capacities:
        key = tuple(labels[name] for name in shared_names)
        if 0 < capacity < float("inf") and by_key.setdefault(key, capacity) != capacity:
            raise InputError(
                t"{Setting('capacity_query')} gives several capacities for the labels "
                t"{dict(zip(shared_names, key, strict=True))}"
            )
    keys = (
        (cell, tuple(labels[name] for name in shared_names))
        for cell, labels in labels_by_cell.items()
    )
    return {cell: by_key[key] for cell, key in keys if key in by_key}
