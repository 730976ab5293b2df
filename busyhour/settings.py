"""Every setting, from flags, then BUSYHOUR_SECTION__NAME variables, then a TOML file."""

import tomllib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError, model_validator
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    SettingsConfigDict,
)

from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.sources.prometheus.settings import PrometheusSettings
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.viewer.settings import ViewerSettings
from busyhour.stream.errors import InputError, Message, join_messages
from busyhour.stream.settings import ModelSettings


class Settings(BaseSettings):
    """All settings, by section."""

    model_config = SettingsConfigDict(
        env_prefix="BUSYHOUR_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid"
    )

    model: ModelSettings = ModelSettings()
    files: FileSettings = FileSettings()
    prometheus: PrometheusSettings = PrometheusSettings()
    kafka: KafkaSettings = KafkaSettings()
    viewer: ViewerSettings = ViewerSettings()

    _load: Callable[[], Settings] | None = None
    _model_files: Sequence[Path] = ()

    @property
    def inventory_files(self) -> list[Path]:
        """The files of capacities, groups, events and changes that the settings name."""
        return [*filter(None, [self.kafka.capacity_file, self.viewer.groups]), *self._model_files]

    def reload(self) -> Settings:
        """Return these settings with their files of events and changes read again."""
        return self._load() if self._load else self

    @model_validator(mode="before")
    @classmethod
    def _load_events_file(cls, sections: Any) -> Any:
        model, files, viewer = map(sections.get, ("model", "files", "viewer"))
        if not isinstance(model, dict):
            return sections
        order = files.get("date_order") if isinstance(files, dict) else None
        groups = viewer.get("groups") if isinstance(viewer, dict) else None
        return sections | {"model": resolve_events_file(model, order, groups)}


def resolve_events_file(
    model: dict[str, Any], date_order: str | None = None, groups: Any = None
) -> dict[str, Any]:
    """Return the model's settings with the files that `events` and `changes` name read in.

    Args:
        model: The model's settings, by name.
        date_order: How to read the file's dates.
        groups: A file or frame of the groups that the events name.
    """
    order = FileSettings.model_validate({"date_order": date_order}).date_order
    if not isinstance(changes := model.get("changes", ()), list | tuple):
        from busyhour.consumers.inventory.changes import read_changes

        source = Path(changes) if isinstance(changes, str) else changes
        model = model | {"changes": () if changes is None else read_changes(source, order)}
    if not isinstance(model.get("events"), str | Path):
        return model
    from busyhour.consumers.inventory.events import read_events
    from busyhour.consumers.inventory.groups import read_groups

    members = (
        None if groups is None else read_groups(Path(groups) if isinstance(groups, str) else groups)
    )
    return model | {"events": read_events(Path(model["events"]), order, members)}


class _LenientEnvSource(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: Any, value: Any) -> Any:
        """Lists and tables are JSON, but a single name or path needs no brackets."""
        try:
            return super().decode_complex_value(field_name, field, value)
        except ValueError:
            return value


def load_settings(config: Path | None = None, **flags: dict[str, Any]) -> Settings:
    """Return the settings from `flags` (by section), the environment and the TOML file `config`."""
    try:
        file_values = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the settings in {config}: {error}") from None

    model_files: list[Path] = []

    class Layered(Settings):
        @model_validator(mode="before")
        @classmethod
        def _record_model_files(cls, sections: Any) -> Any:
            """Run before the base class replaces these paths with their contents."""
            if isinstance(model := sections.get("model"), dict):
                values = model.get("events"), model.get("changes")
                model_files.extend(Path(path) for path in values if isinstance(path, str | Path))
            return sections

        @classmethod
        def settings_customise_sources(cls, *_: Any, **sources: Any) -> Any:
            return (
                sources["init_settings"],
                _LenientEnvSource(cls),
                InitSettingsSource(cls, file_values),
            )

    try:
        settings = Layered(**flags)  # type: ignore[arg-type]
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None
    settings._load, settings._model_files = partial(load_settings, config, **flags), model_files
    return settings


def describe_setting(section: str, name: str) -> str:
    """Return the description of the setting `name` in `section`, with its default."""
    field = type(Settings.model_fields[section].default).model_fields[name]
    description = field.description or ""
    return f"{description.removesuffix('.')} ({field.default})." if field.default else description


def format_validation_error(error: ValidationError) -> Message:
    """Return a line for each invalid setting in `error`, without its value: it may be a secret."""
    lines: list[Message] = []
    for problem in error.errors():
        cause: Message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            cause = "no such setting"
        elif isinstance(original := problem.get("ctx", {}).get("error"), InputError):
            cause = original.message
        lines.append(join_messages(": ", [".".join(map(str, problem["loc"])), cause]))
    return join_messages("\n", lines)
