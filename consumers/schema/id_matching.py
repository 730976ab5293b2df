"""Matching of the ids in inventory tables and events to the series ids of the traffic."""

from collections.abc import Collection, Mapping

from busyhour.consumers.schema.ids import canonicalize_id
from busyhour.stream.errors import InputError
from busyhour.stream.measures import split_id, unescape_id
from busyhour.stream.settings import ModelSettings


def match_ids[Value](
    values_by_id: Mapping[str, Value],
    known: Collection[str],
    measures: Collection[str],
    source: str,
) -> tuple[dict[str, Value], str]:
    """Return the values keyed by canonical series id, and a warning ("" if none) on unknown ids.

    Raises InputError if no id matches.

    Args:
        values_by_id: The table's value for each id.
        known: The traffic's series ids.
        measures: The traffic's measure names.
        source: Names the table in messages.
    """
    aliases = _find_unescaped_ids(known) if values_by_id else {}

    def resolve_id(name: str) -> str:
        if name in known:
            return name
        name = name if name in aliases else canonicalize_id(name, list(measures))
        matches = [name] if name in known else aliases.get(name, [name])
        if len(matches) > 1:
            raise InputError(
                f"{source} has the id {name!r}, which may be {matches[0]!r} or {matches[1]!r}: "
                "write one of those"
            )
        return matches[0]

    canonical = {resolve_id(name): value for name, value in values_by_id.items()}
    unknown = [name for name in canonical if name not in known]
    if known and unknown and len(unknown) == len(canonical):
        raise InputError(
            f"no id in {source} is in the traffic: the table has {unknown[0]!r}, and the traffic "
            f"has ids like {max(known)!r}"
        )
    warning = (
        unknown and f"{source} has ids with no traffic: {len(unknown):,}, such as {unknown[0]!r}"
    )
    return canonical, warning or ""


def _find_unescaped_ids(names: Collection[str]) -> dict[str, list[str]]:
    """Return the `names` that have escapes, by their unescaped spelling."""
    aliases: dict[str, list[str]] = {}
    for name in sorted(name for name in names if "%" in name):
        aliases.setdefault(unescape_id(name), []).append(name)
    return aliases


def describe_unknown_event_ids(model: ModelSettings, names: Collection[str]) -> str:
    """Return a warning ("" if none) on ids in the events of `model` that are not in `names`.

    This is not an error, because those series may appear later.
    """
    named = {name for event in model.events for name in event.series}
    known = {*names, *(model.split_id(name)[0] for name in names)} if named else set()
    if not (unknown := named - known - set(map(unescape_id, known))):
        return ""
    return f"The events have ids with no traffic: {len(unknown):,}, such as {min(unknown)!r}"


def match_groups[Value](
    groups: Mapping[str, Value], names: Collection[str], measures: Collection[str], source: str
) -> tuple[dict[str, Value], str]:
    """Apply `match_ids` to a groups table, in which a cell id matches all of the cell's measures.

    Args:
        groups: The groups of each id.
        names: The traffic's series ids.
        measures: The traffic's measure names.
        source: Names the table in messages.
    """
    cells = (split_id(name, measures)[0] for name in names if groups and measures)
    return match_ids(groups, {*names, *cells}, measures, source)
