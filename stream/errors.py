"""The error that users can fix themselves, and messages that name settings.

A message that names a setting is a template string, such as `t"set {Setting('counter', 64)}"`.
Each front end spells the setting its own way, and no other text of the message is changed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert

type Message = str | Template


@dataclass(frozen=True)
class Setting:
    """A setting's name, such as `value_column`, with the value to give it, if there is one."""

    name: str
    value: object = None


def format_keyword(setting: Setting) -> str:
    """Return `setting` as a Python keyword argument: `counter=64`."""
    return setting.name if setting.value is None else f"{setting.name}={setting.value!r}"


def format_message(
    message: Message | BaseException, format_setting: Callable[[Setting], str] = format_keyword
) -> str:
    """Return the text of a message.

    Args:
        message: Text, a template or an error. A template may hold settings, templates and errors.
        format_setting: Spells each `Setting`.
    """

    def format_part(part: str | Interpolation[object]) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part.value, Setting):
            return format_setting(part.value)
        if isinstance(part.value, Template | InputError):
            return format_message(part.value, format_setting)
        return format(convert(part.value, part.conversion), part.format_spec)

    content = message.message if isinstance(message, InputError) else message
    return "".join(map(format_part, content)) if isinstance(content, Template) else str(content)


def join_messages(separator: str, messages: list[Message]) -> Message:
    """Return the non-empty `messages` with `separator` between them; "" if there are none."""
    parts = [part for message in messages if message for part in (separator, message)][1:]
    return Template(*map(Interpolation, parts)) if parts else ""


class InputError(ValueError):
    """Bad input or settings.

    Args:
        message: Names the cause and the fix. `str(error)` spells its settings as keywords.
    """

    def __init__(self, message: Message) -> None:
        super().__init__(format_message(message))
        self.message = message

    def names_setting(self, name: str) -> bool:
        """Return whether the message names the setting `name`."""
        names: set[str] = set()

        def record_name(setting: Setting) -> str:
            names.add(setting.name)
            return ""

        format_message(self, record_name)
        return name in names
