"""A sample of a table's rows, and the assignment of roles to its columns."""

from collections.abc import Sequence

import polars as pl

from busyhour.consumers.sources.formats import names
from busyhour.consumers.sources.formats.cells import Kind, classify_cells, infer_column_kinds
from busyhour.consumers.sources.formats.names import format_list, normalize_name, resolve_column
from busyhour.consumers.sources.formats.table import Table
from busyhour.stream.errors import InputError, Message, Setting

NUMERIC = (Kind.WHOLE, Kind.NUMBER, Kind.BLANK)


def require_single_column(columns: Sequence[str], description: str, hint: Setting | Message) -> str:
    """Return the only item of `columns`, or raise InputError if there are several.

    Args:
        columns: The candidates; at least one.
        description: Names the role in the error message.
        hint: The setting that resolves the ambiguity.
    """
    if len(columns) > 1:
        raise InputError(
            t"{description} may be in any of {format_list(columns)}: choose with {hint}"
        )
    return columns[0]


class Sample:
    """The first rows of `table`, each column's `Kind`, and the columns that have no role yet."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.rows = table.sample
        self.columns = table.columns
        self.metadata_columns = table.metadata_columns
        kinds = classify_cells(self.rows)
        column_kinds = infer_column_kinds(kinds)
        self.kind = dict(zip(self.columns, map(Kind, column_kinds.tolist()), strict=True))
        # A column of numbers and at most two distinct words is numeric: the words are null markers.
        mixed = (kinds >= Kind.WHOLE).any(axis=0) & (column_kinds == Kind.WORD)
        for index in mixed.nonzero()[0].tolist():
            cells = self.rows[:, index]
            word_count = cells.filter(kinds[:, index] == Kind.WORD).n_unique()
            if word_count <= 2 and cells.filter(kinds[:, index] >= Kind.WHOLE).n_unique() > 1:
                self.kind[self.columns[index]] = Kind.NUMBER
        recognized_names = {*names.ID, *names.TIME}
        self.unassigned = dict.fromkeys(
            column
            for column in self.columns
            if column not in table.metadata_columns or normalize_name(column) in recognized_names
        )
        """The columns that have no role yet, in order."""
        self.totals: list[str] = []
        """The columns that are not read because they are the sum of the value columns."""
        self._assigned: set[str] = set()

    def assign_columns(self, columns: list[str]) -> list[str]:
        """Mark `columns` as assigned and return them. A second assignment raises InputError."""
        for column in columns:
            if column in self._assigned:
                raise InputError(f"the column {column!r} is specified twice")
            self._assigned.add(column)
            self.unassigned.pop(column, None)
        return columns

    def assign_configured_columns(
        self, requested: Sequence[str | None], setting_name: str
    ) -> list[str]:
        """Resolve, assign and return the `requested` columns of the setting `setting_name`."""
        setting = Setting(setting_name)
        columns = [resolve_column(self.columns, name, setting) for name in requested if name]
        return self.assign_columns(columns)

    def filter_by_kind(self, *kinds: Kind) -> list[str]:
        """Return the unassigned columns whose kind is in `kinds`."""
        return [column for column in self.unassigned if self.kind[column] in kinds]

    def filter_constant_columns(self, columns: list[str]) -> list[str]:
        """Return the `columns` that have one value in the sample, apart from empty cells."""
        return [column for column in columns if self.rows[column].drop_nulls().n_unique() == 1]

    def are_columns_constant(self, columns: list[str]) -> bool:
        """Return whether each of `columns` has one value in the whole table."""
        return self.filter_constant_columns(columns) == columns and not len(
            self.find_differing_rows(columns)
        )

    def find_differing_rows(self, columns: list[str]) -> pl.DataFrame:
        """Return rows with another value in any of `columns`, which are constant in the sample."""
        if columns and self.table.is_longer_than_sample:
            for _, batch in self.table.iter_batches():
                masks = (batch[name] != self.rows[name].drop_nulls().head(1) for name in columns)
                if len(rows := batch.filter(pl.any_horizontal(*masks))):
                    return rows.head(len(self.rows))
        return self.rows.clear()

    def get_integers(self, column: str) -> pl.Series:
        """Return the cells of `column` that are integers."""
        text = self.rows[column].cast(pl.String).str.strip_chars()
        return text.cast(pl.Int64, strict=False).drop_nulls()

    def is_row_number(self, column: str) -> bool:
        """Return whether `column` has unique integers, and no name or a name such as `index`."""
        if self.kind[column] != Kind.WHOLE:
            return False
        unnamed = column == "column 1" or normalize_name(column) in names.ROW_NUMBER
        return unnamed and self.get_integers(column).is_unique().all()
