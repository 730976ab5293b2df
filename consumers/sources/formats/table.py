"""Format detection, and the `Table` interface to every supported file."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from busyhour.consumers.sources.formats import line_protocol, parsers, sources, ves, workbooks
from busyhour.consumers.sources.formats.cells import normalize_text
from busyhour.consumers.sources.formats.documents import unnest_json
from busyhour.consumers.sources.formats.documents.sequences import convert_to_json_lines
from busyhour.consumers.sources.formats.header import find_header, make_column_names
from busyhour.consumers.sources.formats.sources import STANDARD_STREAM
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Setting

_PARQUET = b"PAR1"
_WORKBOOK = (sources.ZIP, b"\xd0\xcf\x11\xe0")
_XML = re.compile(r"\s*<(\?xml|!|meas|[^<>]+>\s*<[^<>]+>\s*<)")
# A field path with a segment such as 17 or 2025-05-13T07:00, or a bare epoch count.
_KEYED = re.compile(r"^\d.*\.[^\d.]|^\D.*\.\d|^\d+$")
_CELLS_PER_BATCH = 1_500_000
_CELLS_IN_SAMPLE = 20_000


@dataclass
class Table:
    """Named columns that are read in batches, to bound memory use."""

    rows: pl.LazyFrame | pl.DataFrame
    columns: list[str]
    """The names of the first columns of `rows`. Any beyond them should be empty."""
    first_row: int = 1
    """The 1-based line or row number, in the file, of the first of `rows`."""
    decimal_points: bool = True
    """Whether an ambiguous 1.234 is a fraction. False for semicolon- and tab-separated text."""
    notes: list[str] = field(default_factory=list)
    metadata_columns: set[str] = field(default_factory=set)
    """Columns that get a role only by a setting or a well-known name."""
    sheet: str = ""

    @classmethod
    def from_frame(cls, rows: pl.LazyFrame | pl.DataFrame) -> Table:
        """Return a table of `rows`, with structs flattened and column names normalized."""
        rows = parsers.flatten_structs(rows)
        names = pl.Series(rows.collect_schema().names(), dtype=pl.String)
        return cls(rows, _normalize_header(names))

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first rows, for column inference."""
        return self._apply_column_names(_collect_head(self.rows.lazy()), self.first_row)

    @property
    def is_longer_than_sample(self) -> bool:
        """Whether there may be rows beyond `sample`."""
        return len(self.sample) >= _get_sample_size(self.rows.lazy())

    def iter_batches(self) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yield the number of each batch's first row, and the batch."""
        row, size = self.first_row, max(50, _CELLS_PER_BATCH // len(self.columns))
        if isinstance(self.rows, pl.DataFrame):
            batches = self.rows.iter_slices(size)
        else:
            batches = self.rows.collect_batches(chunk_size=size)
        for batch in batches:
            yield row, self._apply_column_names(batch, row)
            row += len(batch)

    def _apply_column_names(self, batch: pl.DataFrame, row: int) -> pl.DataFrame:
        for name in batch.columns[len(self.columns) :]:
            extra_column = batch.drop_in_place(name)
            if extra_column.null_count() == len(extra_column):
                continue
            overflow_rows = (normalize_text(extra_column) != "").arg_true()
            if len(overflow_rows) and self.sheet:
                raise InputError(
                    f"row {row + overflow_rows[0]:,} has a cell to the right of the header: "
                    "delete it, or name its column"
                )
            if len(overflow_rows):
                raise InputError(
                    t"row {row + overflow_rows[0]:,} has more fields than the header. "
                    t"Quote any field that contains the separator, or set {Setting('separator')}"
                )
        batch.columns = self.columns
        return batch


def format_file_name(path: Path) -> str:
    """Return the name of `path` for messages."""
    return "standard input" if path == STANDARD_STREAM else str(path)


@contextmanager
def add_error_context(source: str) -> Iterator[None]:
    """Prefix errors in the block with `source`, and convert polars errors to InputError."""
    prefix = f"{source}: " if source else ""
    try:
        yield
    except InputError as error:
        raise InputError(t"{prefix}{error}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0][:200]
        hint = ". Look for a stray quotation mark" if "CSV" in cause or '`"' in cause else ""
        raise InputError(f"{prefix}the file is corrupt: {cause}{hint}") from None


@contextmanager
def open_tables(path: Path, settings: FileSettings) -> Iterator[list[Table] | Path]:
    """Yield the tables in `path`, one for each selected sheet, or a measurement file's path.

    The format is detected from the content. `settings` supplies the separator, encoding, decimal
    mark and sheets. A directory is read as partitioned Parquet.
    """
    with ExitStack() as stack:
        temp_directory = Path(stack.enter_context(TemporaryDirectory(prefix="busyhour-")))
        stack.enter_context(add_error_context(format_file_name(path)))
        is_directory = path != STANDARD_STREAM and path.is_dir()
        path = (path if is_directory else sources.unpack_file(path, temp_directory)).absolute()
        start = _PARQUET if is_directory else sources.read_first_bytes(path)
        if _XML.match(start.decode(json.detect_encoding(start), "replace")):
            yield path
            return
        if start.startswith(_PARQUET):
            tables = [Table.from_frame(stack.enter_context(parsers.open_parquet(path)))]
        elif start.startswith(_WORKBOOK):
            grids = workbooks.iter_sheet_grids(
                path, settings.sheet, settings.decimal, temp_directory
            )
            tables = [_build_sheet_table(*named_grid) for named_grid in grids]
        else:
            text_path = sources.convert_to_utf8(path, settings.encoding, temp_directory)
            if ves.is_ves(text_path):
                yield text_path
                return
            tables = [_open_text_table(text_path, settings)]
        if any(not table.columns or table.sample.is_empty() for table in tables):
            raise InputError("the table has no rows of data")
        yield tables


def _open_text_table(path: Path, settings: FileSettings) -> Table:
    start = b"".join(sources.read_first_bytes(path).split())
    if not start:
        raise InputError("the file is empty")
    if start.startswith((b"//", b"```")) and b'{"' in start:
        raise InputError("the file has a comment or a code fence before its JSON: remove that")
    if not start.startswith((b"{", b"[{", b"[[", b"[]")):
        if line_protocol.is_line_protocol(path):
            points = line_protocol.convert_line_protocol(path)
            return Table.from_frame(parsers.scan_json(points, is_array=False))
        grid, separator = parsers.scan_text_grid(path, settings.separator)
        return _build_grid_table(grid, decimal_points=separator == ",")
    json_path = convert_to_json_lines(path)
    if not json_path.stat().st_size:
        raise InputError("the table has no rows of data")
    if not (nested := unnest_json(json_path)):
        is_array = json_path == path and start.startswith(b"[")
        return _build_record_table(parsers.scan_json(json_path, is_array))
    names = _normalize_header(pl.Series(nested.rows.columns, dtype=pl.String))
    return Table(
        nested.rows.lazy(), names, notes=nested.notes, metadata_columns=nested.metadata_columns
    )


def _build_record_table(rows: pl.LazyFrame) -> Table:
    table = Table.from_frame(rows)
    keyed = [name for name in table.columns if _KEYED.search(name)]
    if len(keyed) == len(table.columns) > 1 and len(table.sample) == 1:
        raise InputError(
            f"the JSON has times or row numbers as keys, as in {min(keyed)[:60]!r}: save it as an "
            'array of records, such as with to_json(orient="table") in pandas'
        )
    return table


def _build_sheet_table(name: str, grid: pl.LazyFrame) -> Table:
    with add_error_context(f"sheet {name!r}"):
        table = _build_grid_table(grid, decimal_points=False)
    table.sheet = name
    return table


def _build_grid_table(grid: pl.LazyFrame, decimal_points: bool) -> Table:
    first_rows = _collect_head(grid)
    if first_rows.is_empty():
        raise InputError("the file is empty")
    header = find_header(first_rows)
    if header is None:
        return Table(
            grid,
            make_column_names([None] * (first_rows.width - 1)),
            1,
            decimal_points,
            ["no header"],
        )
    cells = pl.Series(first_rows.row(header), dtype=pl.String)
    width = (normalize_text(cells) != "").arg_true()[-1] + 1
    return Table(
        grid.slice(header + 1), _normalize_header(cells[:width]), header + 2, decimal_points
    )


def _normalize_header(cells: pl.Series) -> list[str]:
    return make_column_names(normalize_text(cells).to_list())


def _collect_head(rows: pl.LazyFrame) -> pl.DataFrame:
    return rows.head(_get_sample_size(rows)).collect()


def _get_sample_size(rows: pl.LazyFrame) -> int:
    return max(20, _CELLS_IN_SAMPLE // max(1, len(rows.collect_schema())))
