"""Parsing of numbers with locale-specific separators and unit suffixes."""

from collections.abc import Callable, Iterable

import polars as pl

from busyhour.consumers.schema.values import UNIT, parse_value, read_unit
from busyhour.consumers.sources.formats.cells import normalize_text
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Setting

_DECIMAL_MARKS = {"point": ".", "comma": ","}
_AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def _build_number_pattern(decimal: str) -> str:
    thousands = "[ ',]" if decimal == "point" else "[ '.]"
    grouped = rf"[1-9]\d{{0,2}}({thousands}\d{{2,3}})*{thousands}\d{{3}}"
    return rf"^[-+]?({grouped}|\d*)([{_DECIMAL_MARKS[decimal]}]\d*)?([eE][-+]?\d+)?$"


def _split_number_and_unit(text: pl.Series) -> pl.DataFrame:
    """Split each of `text` after its last digit, into the columns `number` and `unit`."""
    text = (
        normalize_text(text)
        .str.normalize("NFKC")
        .str.replace_many(["\u2019", "\u2212"], ["'", "-"])
    )
    return text.str.extract_groups(r"^(?<number>.*\d[.,]?) ?(?<unit>\D*)$").struct.unnest()


def _extract_numbers(text: pl.Series) -> pl.Series:
    number, unit = _split_number_and_unit(text)
    return number.filter(unit.str.contains(f"^{UNIT}$"))


class NumberReader:
    """Parses the numbers of one table, with one decimal mark for all.

    Args:
        decimal: `point` or `comma`; None to infer it.
        iter_all_cells: Yields all value cells of the table, for when one batch is ambiguous.
        decimal_points: Whether 1.234 is a fraction if no other number determines the mark.
    """

    def __init__(
        self,
        decimal: str | None,
        iter_all_cells: Callable[[], Iterable[pl.Series]],
        decimal_points: bool = False,
    ) -> None:
        self.decimal = decimal
        self._iter_all_cells = iter_all_cells
        self._assume_decimal_point = decimal_points

    def read(self, cells: pl.Series) -> tuple[pl.Series, pl.Series | None]:
        """Return `cells` as Float64 (null if not a number), and their units (None if no cell has
        one).
        """
        if cells.dtype.is_numeric():
            return cells.cast(pl.Float64), None
        text = cells.cast(pl.String)
        if self.decimal is None and text.str.contains("[.,\uff0e\uff0c]").any():
            self.decimal = _detect_decimal_mark(text.head(2000)) or self._infer_decimal_mark()
        if self.decimal == "comma":
            numbers = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        else:
            numbers = text
        numbers = numbers.cast(pl.Float64, strict=False)
        if numbers.null_count() == text.null_count():
            return numbers, None
        unparsed = (numbers.is_null() & text.is_not_null()).arg_true()
        number, unit = _split_number_and_unit(text.gather(unparsed))
        known = unit.is_in([symbol for symbol in unit.drop_nulls().unique() if read_unit(symbol)])
        known = known.fill_null(False)
        numbers.scatter(unparsed, self._parse_formatted_numbers(number).set(~known, None))
        if not (unit.filter(known) != "").any():
            return numbers, None
        return numbers, pl.repeat("", len(text), eager=True).scatter(unparsed, unit.set(~known, ""))

    def _parse_formatted_numbers(self, text: pl.Series) -> pl.Series:
        decimal = self.decimal or "point"
        digits = text.str.replace_all("[ ',]" if decimal == "point" else "[ '.]", "")
        numbers = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return numbers.set(~text.str.contains(_build_number_pattern(decimal)), None)

    def _infer_decimal_mark(self) -> str:
        ambiguous = None
        for cells in self._iter_all_cells():
            if cells.dtype.is_numeric():
                continue
            if decimal := _detect_decimal_mark(cells):
                return decimal
            text = _extract_numbers(cells)
            ambiguous = ambiguous or text.filter(text.str.contains(_AMBIGUOUS_NUMBER)).first()
            if ambiguous and _has_varying_prefixes(cells):
                return "point" if "." in str(ambiguous) else "comma"
        if ambiguous is None or (self._assume_decimal_point and "." in str(ambiguous)):
            return "point"
        raise InputError(
            t"{ambiguous!s} may be a fraction or have a thousands separator, "
            t"and no other number shows which: "
            t"set {Setting('decimal', 'point')} or {Setting('decimal', 'comma')}"
        )


def _has_varying_prefixes(cells: pl.Series) -> bool:
    """Return whether `cells` use several prefixes of one unit, which implies numbers below 1000."""
    units = {*map(read_unit, _split_number_and_unit(cells)["unit"].drop_nulls().unique())}
    scaled = [unit.standard for unit in units if unit]
    return len(set(scaled)) < len(scaled)


def _detect_decimal_mark(cells: pl.Series) -> str | None:
    text = _extract_numbers(cells)
    point, comma = (text.str.contains(_build_number_pattern(decimal)) for decimal in _DECIMAL_MARKS)
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    return None if not (points or commas) else "point" if points >= commas else "comma"


def parse_numbers(columns: pl.DataFrame, settings: FileSettings | None = None) -> pl.DataFrame:
    """Return `columns` as Float64, with null where a cell is not a number.

    Numbers with a unit are converted as in `parse_value`. `settings` supplies the decimal mark.
    """
    reader = NumberReader(settings.decimal if settings else None, columns.get_columns)

    def parse_column(column: pl.Series) -> pl.Series:
        numbers, units = reader.read(column)
        if units is None:
            return numbers
        factors = {unit: parse_value(f"1 {unit}") for unit in units.unique()}
        return numbers * units.replace_strict(factors, return_dtype=pl.Float64)

    return pl.DataFrame([*map(parse_column, columns)])
