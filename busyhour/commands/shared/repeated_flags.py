"""Rejects a flag that is given twice, of which the parser would use only the last."""

from collections import Counter
from typing import Any

from typer.core import TyperGroup

from busyhour.stream.errors import InputError


class UniqueFlagGroup(TyperGroup):
    """A group of commands that rejects repeats of single-valued flags."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Return the command that `args` names in the context `ctx`, and check its flags."""
        name, command, remaining_args = super().resolve_command(ctx, args)
        if command is not None:
            command_context = command.context_class(command, ctx, name)
            *_, parsed_flags = command.make_parser(command_context).parse_args(list(remaining_args))
            for flag, count in Counter(parsed_flags).items():
                if count > 1 and not (flag.multiple or getattr(flag, "is_flag", False)):
                    raise InputError(
                        f"{flag.opts[0]} is specified {count} times, but accepts one value"
                    )
        return name, command, remaining_args
