"""Formatting of numbers and tables for reports and the terminal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NewType, SupportsFloat

from rich.cells import cell_len

Html = NewType("Html", str)
_MAX_UNBROKEN_LENGTH = 18  # a cell of up to this many characters is never wrapped


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralised unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_number(value: SupportsFloat | None, format_spec: str) -> str:
    """Format `value` with `format_spec`. None and NaN become "-"."""
    return "-" if value is None or math.isnan(value) else format(float(value), format_spec)


def format_traffic(value: float | None) -> str:
    """Format `value` to about three significant digits: 0.52, 31.4, 1,270, 52.1 k, 3.9 G."""
    if value is None or not 1e4 <= value < 1e18:
        return format_number(value, ",.0f" if value and 100 <= value < 1e4 else ".3g")
    value = float(f"{value:.3g}")
    thousands = int(math.log10(value)) // 3
    return f"{value / 1000**thousands:.3g} {' kMGTPE'[thousands]}"


def escape_unprintable(text: str) -> str:
    """Return `text`, quoted and escaped if it contains unprintable characters."""
    return text if text.isprintable() else repr(text)


@dataclass(frozen=True)
class Table:
    """A table of strings. Columns whose indices are in `text_columns` align left; others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)

    def to_html(self) -> Html:
        """Return the table as HTML, with all cells escaped."""
        css_classes = [
            "words" if i in self.text_columns else "number" for i in range(len(self.header))
        ]
        columns = list(zip(css_classes, map(escape, self.header), strict=True))

        def render_row(cells: Sequence[str]) -> str:
            return "".join(
                f'<td class="{css_class}{" short" * (len(cell) <= _MAX_UNBROKEN_LENGTH)}" '
                f'data-label="{name}">{escape(cell)}</td>'
                for (css_class, name), cell in zip(columns, cells, strict=True)
            )

        head = "".join(f"<th class={css_class}>{name}</th>" for css_class, name in columns)
        body = "".join(f"<tr>{render_row(row)}</tr>" for row in self.rows)
        return Html(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")

    def to_text(self) -> str:
        """Return the table as aligned plain text."""
        lines = [
            [escape_unprintable(_elide_middle(cell)) for cell in row]
            for row in (self.header, *self.rows)
        ]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def pad_cell(index: int, cell: str) -> str:
            padding = " " * (widths[index] - cell_len(cell))
            return cell + padding if index in self.text_columns else padding + cell

        return "\n".join("  ".join(pad_cell(*c) for c in enumerate(row)).rstrip() for row in lines)


def _elide_middle(text: str) -> str:
    """Truncate the middle of a long `text`, because ids usually differ at their ends."""
    return text if len(text) <= 48 else f"{text[:19]}...{text[-26:]}"
