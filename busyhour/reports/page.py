"""HTML elements of a report. Each function escapes its text arguments."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

from plotly.offline import get_plotlyjs

from busyhour.consumers.sinks.tables import replace_atomically
from busyhour.reports.text import Html

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


def render_headline(text: str) -> Html:
    """Return `text` as an emphasised paragraph."""
    return Html(f"<p class=verdict>{escape(text)}</p>")


def render_name_lists(names: Mapping[str, Sequence[str]], max_names: int) -> Html:
    """Return a definition list of `names` by heading, with at most `max_names` under each."""

    def join_names(entries: Sequence[str]) -> str:
        omitted_count = len(entries) - max_names
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        return ", ".join(f"<span>{escape(name)}</span>" for name in entries[:max_names]) + suffix

    items = (
        f"<dt>{escape(heading)}</dt><dd>{join_names(entries)}</dd>"
        for heading, entries in names.items()
    )
    return Html(f"<dl>{''.join(items)}</dl>")


def render_note(text: str) -> Html:
    """Return `text` as a paragraph."""
    return Html(f"<p>{escape(text)}</p>")


def render_section(title: str, *parts: Html) -> Html:
    """Return a section with the heading `title` and the content `parts`."""
    return Html(f"<section><h2>{escape(title)}</h2>{''.join(parts)}</section>")


def render_grid(parts: Iterable[Html]) -> Html:
    """Return `parts` in a responsive grid."""
    return Html(f"<div class=grid>{''.join(parts)}</div>")


def write_page(path: Path, title: str, read_summary: str, sections: Iterable[Html]) -> None:
    """Write a self-contained HTML report atomically.

    Args:
        path: Output file.
        title: Page title.
        read_summary: Description of the input data.
        sections: Page content.
    """
    style, script = (files(__package__).joinpath(f"page.{k}").read_text() for k in ("css", "js"))
    page = (
        "<!doctype html><html lang=en><meta charset=utf-8>"
        f'<meta http-equiv=Content-Security-Policy content="{_POLICY}">'
        '<meta name=viewport content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{style}</style><script>{get_plotlyjs()}</script>"
        f"<h1>{escape(title)}</h1><p class=account>{escape(read_summary)}</p>{''.join(sections)}"
        f"<script>{script}</script></html>"
    )
    with replace_atomically(path) as temporary:
        temporary.write_text(page, "utf-8", errors="replace")
