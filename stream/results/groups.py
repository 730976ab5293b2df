"""The names of groups, and the series that each group sums."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from busyhour.stream.lineage import get_lineage
from busyhour.stream.measures import Measure, append_measure, split_id, unescape_id
from busyhour.stream.results.totals import Grouping
from busyhour.stream.settings import ModelSettings
from busyhour.stream.summary import ShardSummary

NETWORK_GROUP = "all"

Groups = Mapping[str, tuple[str, ...]]
"""By the id of a series, or of a cell for each of its measures: the names of its groups."""


def format_group_name(level: str, value: str) -> str:
    """Return the name of the group with this `value` at `level`, such as `site=A17`."""
    return f"{level}={value}"


def build_grouping(
    names: Sequence[str],
    measures: Collection[str],
    groups: Groups,
    model: ModelSettings | None = None,
) -> Grouping:
    """Return a total for each group and measure. The network's totals come first.

    Args:
        names: The series ids, in the order of the matrix's columns.
        measures: The feed's measures; empty if it has one unnamed measure.
        groups: The groups of each cell or series.
        model: Gives the measures that are averaged and the series that end; by default, none.
    """
    members: dict[tuple[str, str], list[int]] = {}
    for index, name in enumerate(names):
        cell, measure = split_id(name, measures) if measures else (name, "")
        keys = name, cell, unescape_id(name), unescape_id(cell)
        for group in NETWORK_GROUP, *next((groups[key] for key in keys if key in groups), ()):
            members.setdefault((group, measure), []).append(index)
    order = sorted(members, key=lambda key: (key[0] != NETWORK_GROUP, key))
    grouping = Grouping.from_members(
        [append_measure(group, measure) if measure else group for group, measure in order],
        [np.array(members[key]) for key in order],
        len(names),
    )
    if model is None:
        return grouping
    types = {measure: model.resolve_measure(measure).measure_type for measure in ("", *measures)}
    is_mean = np.array([types[measure] not in ("volume", "rate") for _, measure in order], np.bool_)
    return grouping._replace(is_mean=is_mean, end_times=get_lineage(model).get_end_times(names))


def describe_measures(model: ModelSettings, summaries: Sequence[ShardSummary]) -> ModelSettings:
    """Return settings with the changes of `model`, and the zone and measures of `summaries`."""
    types = {name: kind for summary in summaries for name, kind in summary.measure_types.items()}
    measures = {
        name: Measure.model_validate({"measure_type": types.get(name)})
        for summary in summaries
        for name in summary.measures
    }
    fields = {"changes": model.changes, "renames_until": model.renames_until, "measures": measures}
    timezone = summaries[0].timezone if summaries else model.timezone
    return ModelSettings.model_validate(
        fields | {"timezone": timezone, "measure_type": types.get("")}
    )
