"""Detection of the header row, which may follow title rows and precede a row of units."""

import numpy as np
import polars as pl

from busyhour.consumers.sources.formats.cells import Kind, classify_cells, infer_column_kinds
from busyhour.consumers.sources.formats.names import KNOWN, normalize_name

MAX_TITLE_ROWS = 100


def find_header(first_rows: pl.DataFrame) -> int | None:
    """Return the index of the header row in `first_rows`, or None if there is no header."""
    kinds = classify_cells(first_rows)
    filled = kinds != Kind.BLANK
    rows = np.flatnonzero(filled.any(axis=1))
    body = rows[len(rows) // 2 :]
    if len(rows) < 2:
        return None if (kinds == Kind.DATE).any() or not len(rows) else int(rows[0])
    column_kinds = infer_column_kinds(kinds[body])
    used = column_kinds != Kind.BLANK
    always_filled = filled[body].mean(axis=0) > 0.9

    best_row, best_score = None, 0
    for row in rows[:MAX_TITLE_ROWS].tolist():
        kind = kinds[row]
        kind_mismatch = (column_kinds > Kind.WORD) & (kind == Kind.WORD)
        kind_mismatch |= (column_kinds >= Kind.WHOLE) & np.isin(kind, (Kind.DATE, Kind.TIME_OF_DAY))
        dated = ((column_kinds == Kind.DATE) & (kind == Kind.DATE)).any()
        # The column of row labels often has no name.
        lacks_first_header = (
            always_filled[0] and not filled[row, 0] and filled[row, 1:][used[1:]].all()
        )
        looks_like_data = (kind == Kind.NUMBER).any() or not (
            lacks_first_header or (kind == Kind.WORD).any()
        )
        if dated or (looks_like_data and not kind_mismatch.any()):
            if filled[row, always_filled].all():
                break
            continue
        width = (filled[row] & used).sum() + lacks_first_header
        if 2 * width < used.sum() or (used.sum() > 1 and not filled[row, 1:].any()):
            continue  # a title
        known_count = sum(
            normalize_name(cell or "") in KNOWN for cell in first_rows[row, :20].row(0)
        )
        if (score := width + kind_mismatch.sum() + known_count) > best_score:
            best_row, best_score = row, score
    return best_row


def make_column_names(cells: list[str | None]) -> list[str]:
    """Return unique names for the header `cells`. An empty cell becomes `column N`, from 1."""
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = cell or f"column {number}"
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            name += " "  # polars would treat it as a selector
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)
