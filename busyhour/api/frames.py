"""Frames in, and results out in the same style: library, column names, types and time zone."""

import re
from contextlib import suppress
from typing import Any, Literal

import narwhals as nw
import polars as pl
from pydantic import BaseModel, model_validator

from busyhour.consumers.schema.times import COMPACT, epoch_to_seconds
from busyhour.consumers.sources.interface import FrameSource, TrafficSource
from busyhour.consumers.sources.layout.columns import Layout
from busyhour.consumers.sources.traffic import to_local_times
from busyhour.stream.errors import InputError

Library = Literal["polars", "pandas", "pyarrow"]

_NUMERIC_DTYPES = {
    str(dtype): dtype
    for dtype in (
        *(pl.Int8(), pl.Int16(), pl.Int32(), pl.Int64(), pl.Float32(), pl.Float64()),
        *(pl.UInt8(), pl.UInt16(), pl.UInt32(), pl.UInt64()),
    )
}
_NIXTLA_NAMES = {"series_id": "unique_id", "timestamp": "ds"}


class FrameStyle(BaseModel):
    """The style of a caller's frame. It is stored in snapshots, so every field has a default."""

    library: Library = "polars"
    nixtla: bool = False
    """Whether the columns are named `unique_id` and `ds`."""
    id_type: str = "String"
    """A polars number type, `Categorical` or `Enum`."""
    categories: list[str] = []
    zone: str | None = "UTC"
    """None for local times that carry no zone."""
    time_unit: Literal["ms", "us", "ns"] = "us"
    count_type: str | None = None
    """For times that were numbers: their type. `per_second` is their resolution."""
    per_second: int = 1
    pandas_ids: str | None = None
    pandas_times: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Format 1 stored only whether the ids were integers."""
        if fields.get("whole_ids") and fields.get("id_type", "String") == "String":
            return fields | {"id_type": "Int64"}
        return fields

    def to_native_frame(self, table: pl.DataFrame, timezone: str) -> Any:
        """Return `table` in this style. `timezone` is the zone of times that carry none."""
        times = [name for name, dtype in table.schema.items() if dtype == pl.Datetime]
        columns = table.to_dict()
        columns |= {name: self._convert_times(table[name], timezone) for name in times}
        ids = self._convert_ids(table["series_id"]) if "series_id" in table else None
        if ids is not None:
            columns["series_id"] = ids
        frame = self.convert_library(pl.DataFrame(columns))
        for name in times if self.pandas_times else ():
            if str(frame[name].dtype) != self.pandas_times:
                with suppress(TypeError, ValueError):  # pandas cannot parse every dtype's name
                    frame[name] = frame[name].astype(self.pandas_times)
        if ids is not None and self.pandas_ids:
            frame["series_id"] = self._convert_pandas_ids(frame["series_id"])
        if not self.nixtla:
            return frame
        names = {old: new for old, new in _NIXTLA_NAMES.items() if old in columns}
        return nw.from_native(frame).rename(names).to_native()

    def convert_library(self, table: pl.DataFrame) -> Any:
        """Return `table` as a frame of this style's library."""
        if self.library == "polars":
            return table
        return nw.from_arrow(table.to_arrow(), backend=self.library).to_native()

    def _convert_times(self, times: pl.Series, timezone: str) -> pl.Series:
        if self.count_type:
            return (times.dt.epoch("s") * self.per_second).cast(_NUMERIC_DTYPES[self.count_type])
        if self.zone and times.dtype == pl.Datetime(self.time_unit, self.zone):
            return times
        if self.zone:
            return times.dt.convert_time_zone(self.zone).dt.cast_time_unit(self.time_unit)
        local = to_local_times(times.dt.epoch("s").fill_null(0).to_numpy(), timezone)
        return local.set(times.is_null(), None).dt.cast_time_unit(self.time_unit).alias(times.name)

    def _convert_ids(self, names: pl.Series) -> pl.Series | None:
        """Return None if `id_type` cannot hold all `names`, as when they end in a measure."""
        if self.id_type == "String":
            return names.cast(pl.String)
        dtypes = _NUMERIC_DTYPES | {"Categorical": pl.Categorical()}
        dtype = pl.Enum(self.categories) if self.id_type == "Enum" else dtypes[self.id_type]
        ids = names.cast(pl.String).cast(dtype, strict=False)
        return ids if _format_ids(ids).eq_missing(names.cast(pl.String)).all() else None

    def _convert_pandas_ids(self, ids: Any) -> Any:
        if self.pandas_ids != "category":
            return ids.astype(self.pandas_ids)
        categories = pl.Series(self.categories, dtype=pl.String).cast(
            _NUMERIC_DTYPES.get(self.id_type, str)
        )
        all_known = ids.isin(categories.to_list()).all()
        ids = ids.astype("category")
        return ids.cat.set_categories(categories.to_numpy()) if all_known else ids


def _format_ids(ids: pl.Series) -> pl.Series:
    text = ids.cast(pl.String)
    return text.str.strip_suffix(".0") if ids.dtype.is_float() else text


def to_polars_frame(frame: Any) -> pl.DataFrame:
    """Return `frame`, an eager or lazy frame of any library that narwhals supports, in polars."""
    try:
        if get_library(frame) == "pandas":
            frame = _move_index_to_columns(frame).apply(_to_arrow_compatible)
        wrapped = nw.from_native(frame, pass_through=True)
        if isinstance(wrapped, nw.LazyFrame):
            wrapped = wrapped.collect()
        if isinstance(wrapped, nw.DataFrame):
            return wrapped.to_polars()
    except ModuleNotFoundError:
        raise InputError("pandas frames need pyarrow: pip install pyarrow") from None
    raise InputError(
        f"expected a pandas or polars frame, or one record, not {type(frame).__name__}"
    )


def get_library(frame: Any) -> Library:
    """Return the library in which the results for `frame` are given."""
    if nw.dependencies.is_pandas_dataframe(frame) or nw.dependencies.is_pandas_series(frame):
        return "pandas"
    return "pyarrow" if nw.dependencies.is_pyarrow_table(frame) else "polars"


def _move_index_to_columns(frame: Any) -> Any:
    if frame.ndim == 1:
        frame = frame.to_frame()
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    return frame.rename(columns=str)


def _to_arrow_compatible(column: Any) -> Any:
    """Return the pandas `column` in a type that both Arrow and polars accept."""
    if str(column.dtype) == "category":
        column = column.astype(object if column.hasnans else column.cat.categories.dtype)
    column = column.infer_objects()
    dtype = str(column.dtype)
    if dtype == "object":  # may mix numbers and text, as one read from a spreadsheet does
        return column.astype("string")
    if dtype.startswith("period"):
        return column.dt.start_time
    if re.search(r"[-+]\d\d:(?!00)", dtype):  # polars has no zone for India's +05:30
        return column.dt.tz_convert("UTC")
    return column


def infer_frame_style(frame: Any, traffic_source: TrafficSource) -> FrameStyle | None:
    """Return the style of `frame`, which `traffic_source` has read; None if it was a file."""
    if not isinstance(traffic_source, FrameSource) or traffic_source.layout is None:
        return None
    table, layout = traffic_source.frame, traffic_source.layout
    style = FrameStyle(library=get_library(frame), nixtla=layout.time == ["ds"])
    pandas_frame = _move_index_to_columns(frame) if style.library == "pandas" else None
    if len(layout.ids) == 1 and layout.ids[0] in table:
        _record_id_type(style, table[layout.ids[0]], pandas_frame)
    if len(layout.time) == 1:
        _record_time_type(style, table[layout.time[0]], pandas_frame, layout)
    return style


def _record_id_type(style: FrameStyle, ids: pl.Series, pandas_frame: Any) -> None:
    if isinstance(ids.dtype, pl.Enum):
        style.id_type, style.categories = "Enum", ids.dtype.categories.to_list()
    elif ids.dtype == pl.Categorical:
        style.id_type = "Categorical"
    elif str(ids.dtype) in _NUMERIC_DTYPES:
        style.id_type = str(ids.dtype)
    if pandas_frame is not None:
        style.pandas_ids = str(pandas_frame[ids.name].dtype)
        if style.pandas_ids == "category":
            style.categories = [*map(str, pandas_frame[ids.name].cat.categories)]


def _record_time_type(
    style: FrameStyle, times: pl.Series, pandas_frame: Any, layout: Layout
) -> None:
    if isinstance(times.dtype, pl.Datetime):
        style.zone = times.dtype.time_zone or ("UTC" if layout.in_utc else None)
        style.time_unit = times.dtype.time_unit
    elif str(times.dtype) in _NUMERIC_DTYPES and (count := _detect_epoch_value(times)):
        style.count_type = str(times.dtype)
        style.per_second = round(count / epoch_to_seconds(count))
    else:
        return
    if pandas_frame is not None and str(pandas_frame[times.name].dtype) not in (
        "object",
        "category",
    ):
        style.pandas_times = str(pandas_frame[times.name].dtype)


def _detect_epoch_value(times: pl.Series) -> float | None:
    first = _format_ids(times.drop_nulls().head(1)).first()
    is_epoch = first and not re.match(COMPACT, str(first)) and float(str(first)) >= 1e8
    return float(str(first)) if is_epoch else None
