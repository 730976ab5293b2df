"""Command-line flags that stand for settings, declared once and shared between commands."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from busyhour.stream.errors import InputError, Setting


@dataclass(frozen=True)
class Flag:
    """The flag `--like-this` of the setting `section.like_this`. If absent, it overrides nothing.

    Its help is the setting's own description: see `SettingsCommand`.
    """

    setting: str
    value_type: Any
    metavar: str | None = None
    option_name: str | None = None
    per_measure: bool = False
    """It may repeat, as VALUE for every measure or as MEASURE=VALUE for one."""

    @property
    def identifier(self) -> str:
        """The name of the command function's parameter."""
        return self.setting.replace(".", "__")

    def store_value(self, value: Any, sections: dict[str, dict[str, Any]]) -> None:
        """Store the flag's `value` in `sections`, the settings by section and name."""
        section, name = self.setting.split(".")
        settings = sections.setdefault(section, {})
        if not self.per_measure:
            settings[name] = value
            return
        for measure, _, measure_value in (item.rpartition("=") for item in value):
            measures = settings.setdefault("measures", {})
            target = measures.setdefault(measure, {}) if measure else settings
            if target.setdefault(name, measure_value) != measure_value:
                subject = measure or "the traffic"
                raise InputError(
                    t"{Setting(name)} has two values for {subject}, {target[name]!r} and "
                    t"{measure_value!r}: remove one"
                )

    def to_parameter(self) -> inspect.Parameter:
        """Return the parameter from which Typer builds the option."""
        _, name = self.setting.split(".")
        option = typer.Option(
            self.option_name or "--" + name.replace("_", "-"),
            metavar=self.metavar,
        )
        return _build_optional_parameter(self.identifier, self.value_type, option)


class SettingsCommand(TyperCommand):
    """A command whose settings' flags are described by the settings themselves."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Write the help for the context `ctx` to `formatter`."""
        from busyhour.settings import describe_setting  # slow to import

        for option in self.params:
            section, _, name = str(option.name).partition("__")
            if name:
                option.help = describe_setting(section, name)  # type: ignore[attr-defined]
        super().format_help(ctx, formatter)


def _build_optional_parameter(name: str, value_type: Any, option: Any) -> inspect.Parameter:
    annotation = Annotated[value_type | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _build_measure_flag(name: str, metavar: str) -> Flag:
    return Flag(f"model.{name}", list[str], f"[MEASURE=]{metavar}", per_measure=True)


TrafficFiles = Annotated[
    list[Path],
    typer.Argument(
        default_factory=list,
        show_default=False,
        metavar="FILE",
        help="CSV, xlsx, Parquet, JSON or 3GPP XML (or a directory of it); - is standard input.",
    ),
]
Cells = Annotated[
    int, typer.Option(min=1, max=1_000_000, metavar="N", help="Cells in the simulated network.")
]
Days = Annotated[
    int, typer.Option(min=1, max=366, metavar="N", help="Days of history to begin with.")
]
Follow = Annotated[
    bool, typer.Option("--follow", help="Keep reading the directory FILE, or the Prometheus query.")
]
Topic = Annotated[str, typer.Option("--topic", metavar="TOPIC", help="The topic to send to.")]
Partitions = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="For a topic that is missing (1).")
]

TIME_FLAGS = (
    Flag("model.timezone", str, "ZONE"),
    Flag("model.interval_minutes", str, "N"),
    _build_measure_flag("measure_type", "TYPE"),
    _build_measure_flag("rollup", "HOW"),
    _build_measure_flag("counter", "BITS"),
    _build_measure_flag("maximum", "N"),
    _build_measure_flag("unit", "UNIT"),
    _build_measure_flag("missing", "WHAT"),
)
MODEL_FLAGS = (
    *TIME_FLAGS,
    Flag("model.holidays", str, "CC[-SUBDIVISION]"),
    Flag("model.events", Path, "FILE"),
    Flag("model.changes", Path, "FILE"),
    Flag("model.horizon", int, "HOURS"),
    Flag("model.level", float, "PERCENT"),
)
GROUP_FLAGS = (Flag("viewer.groups", Path, "FILE"),)
ALARM_FLAGS = (Flag("model.alarm_threshold", float, "X"),)
BROKER_FLAGS = (
    Flag("kafka.brokers", str, "HOST:PORT,..."),
    Flag("kafka.client", str, "kafka-python|librdkafka"),
)
CAPACITY_FLAGS = (
    Flag("kafka.capacity_file", Path, "FILE"),
    Flag("kafka.grade_of_service", float, "0.02"),
)
VIEWER_FLAGS = (
    Flag("viewer.listen", str, "HOST:PORT"),
    Flag("viewer.token_file", Path, "FILE"),
    Flag("viewer.history_hours", int, "HOURS"),
    Flag("viewer.memory_mb", int, "MB"),
)
PROMETHEUS_FLAGS = (
    Flag("prometheus.url", str, "URL", "--prometheus"),
    Flag("prometheus.query", list[str], "[MEASURE=]EXPR"),
    Flag("prometheus.capacity_query", list[str], "[MEASURE=]EXPR"),
    Flag("prometheus.history_days", int, "DAYS"),
    Flag("prometheus.until", str, "TIME"),
)
FILE_FLAGS = (
    Flag("files.id_column", list[str], "COLUMN"),
    Flag("files.time_column", str, "COLUMN"),
    Flag("files.hour_column", str, "COLUMN"),
    Flag("files.value_column", list[str], "COLUMN"),
    Flag("files.layout", str, "long|series|hours"),
    Flag("files.date_order", str, "dmy|mdy|ymd"),
    Flag("files.time_format", str, "PATTERN"),
    Flag("files.first_hour", int, "0|1"),
    Flag("files.decimal", str, "point|comma"),
    Flag("files.repeats", str, "last|sum"),
    Flag("files.separator", str, "CHARACTER"),
    Flag("files.encoding", str, "NAME"),
    Flag("files.sheet", list[str], "NAME"),
)
SOURCE_FLAGS = (*FILE_FLAGS, *PROMETHEUS_FLAGS)

Command = Callable[..., None]


def add_settings_flags(*groups: Sequence[Flag]) -> Callable[[Command], Command]:
    """Give a command the flags in `groups` and --config, and call it with the `settings`."""
    config_option = typer.Option(
        "--config", envvar="BUSYHOUR_CONFIG", metavar="FILE", help="Settings, as TOML."
    )

    def decorate_command(command: Command) -> Command:
        # `Settings` is slow to import, so a command names it without importing it.
        command_parameters = inspect.signature(
            command, annotation_format=Format.FORWARDREF
        ).parameters
        flags = [flag for group in groups for flag in group]
        if "model.events" in {flag.setting for flag in flags}:  # events may name groups
            flags = list(dict.fromkeys([*flags, *GROUP_FLAGS]))

        @functools.wraps(command)
        def run_command(config: Path | None = None, **arguments: Any) -> None:
            from busyhour.settings import load_settings

            sections: dict[str, dict[str, Any]] = {}
            for flag in flags:
                if (value := arguments.pop(flag.identifier, None)) is not None:
                    flag.store_value(value, sections)
            command(settings=load_settings(config, **sections), **arguments)

        parameters = [
            *(value for name, value in command_parameters.items() if name != "settings"),
            _build_optional_parameter("config", Path, config_option),
            *(flag.to_parameter() for flag in flags),
        ]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return run_command

    return decorate_command
