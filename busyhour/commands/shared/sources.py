"""The source of a command's traffic, and the inventory that goes with it."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from busyhour.commands.shared.terminal import print_status
from busyhour.stream.errors import InputError

if TYPE_CHECKING:
    from busyhour.consumers.sources.interface import PolledSource, TrafficSource
    from busyhour.consumers.sources.traffic import Traffic
    from busyhour.settings import Settings
    from busyhour.stream.results.groups import Groups


def build_source(
    files: list[Path], settings: Settings, since: int | None = None, hourly_history: bool = True
) -> TrafficSource:
    """Return the source of `files` or, with none, of the Prometheus query in `settings`.

    `since` is the first origin that the command needs, in Unix seconds. `hourly_history` is as in
    `PrometheusSource`.
    """
    from busyhour.consumers.sources.interface import FileSource

    _check_one_source(files, settings)
    if files:
        return FileSource(files, settings.files)
    from busyhour.consumers.sources.prometheus.source import PrometheusSource

    return PrometheusSource(settings.prometheus, settings.files.id_column, since, hourly_history)


def build_polled_source(
    files: list[Path], settings: Settings, state: Path | None = None, hourly_history: bool = True
) -> PolledSource:
    """Return the source to follow: the one directory in `files`, or the query in `settings`.

    `state` is the state directory, and `hourly_history` is as in `PrometheusSource`.
    """
    from busyhour.consumers.sources.directory import DirectorySource
    from busyhour.consumers.sources.prometheus.source import PrometheusSource

    _check_one_source(files, settings)
    if not files:
        id_labels = settings.files.id_column
        return PrometheusSource(settings.prometheus, id_labels, hourly_history=hourly_history)
    if len(files) > 1 or not files[0].is_dir():
        raise InputError("--follow needs one directory, or --prometheus and --query")
    if state and state.resolve().is_relative_to(files[0].resolve()):
        raise InputError("--state must lie outside the directory that is followed")
    return DirectorySource(files[0], settings.files)


def _check_one_source(files: list[Path], settings: Settings) -> None:
    if bool(files) == bool(settings.prometheus.url):
        raise InputError("specify either FILE, or --prometheus URL with --query")
    if files and str(files[0]).startswith(("http:/", "https:/")):
        raise InputError(
            "to read from a server, specify --prometheus URL --query EXPR instead of FILE"
        )


def load_groups(settings: Settings, traffic: Traffic) -> Groups:
    """Return the groups in the file that `settings` names, or else those that `traffic` has."""
    from busyhour.consumers.inventory.groups import read_groups
    from busyhour.stream.lineage import get_lineage

    if not settings.viewer.groups:
        return traffic.groups
    return get_lineage(traffic.model).extend_groups(read_groups(settings.viewer.groups))


def load_capacities(
    settings: Settings, traffic: Traffic, names: Collection[str]
) -> dict[str, float]:
    """Return the capacities that `traffic` has, overridden by the file that `settings` names.

    Ids in the file that are not among the series `names` give a warning.
    """
    from busyhour.consumers.inventory.capacities import load_matched_capacities

    capacity_file = settings.kafka.capacity_file
    capacities, warning = load_matched_capacities(
        capacity_file, settings.files, traffic.model, names
    )
    if warning:
        print_status(warning)
    return {**traffic.capacities, **capacities}
