"""Reader settings."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator


def _as_tuple(names: Any) -> Any:
    return (str(names),) if isinstance(names, str | int) else names or ()


Columns = Annotated[tuple[str, ...], BeforeValidator(_as_tuple)]


class FileSettings(BaseModel):
    """Settings that resolve ambiguities in a file. Most are inferred if unset."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    id_column: Columns = ()
    """The column that names the series. Repeat to join several."""
    time_column: str | None = None
    """The column with the time, or the date."""
    hour_column: str | None = None
    """The column with the time of day, if that is separate."""
    value_column: Columns = ()
    """The column with the traffic. Repeat for several measures."""
    layout: Literal["long", "series", "hours"] | None = None
    """A row for each record, or a column for each series or each hour."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """How to read dates like 01/02/2024."""
    time_format: str | None = None
    """A strftime pattern for unusual times."""
    first_hour: int | None = Field(None, ge=0, le=1)
    """0 if a time starts its hour, 1 if it ends it."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark in numbers like 1,234."""
    repeats: Literal["last", "sum"] | None = None
    """How to combine several rows for one series and time."""
    separator: str | None = None
    """The character between fields, or tab."""
    encoding: str | None = None
    """The encoding of text that is not Unicode, such as cp1252."""
    sheet: Columns = ()
    """A workbook's sheet, or all. Repeat for several."""

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, separator: str | None) -> str | None:
        separator = "\t" if separator in ("tab", r"\t") else separator
        if separator is not None and len(separator.encode()) != 1:
            raise ValueError("expected one ASCII character, or tab")
        return separator

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}") from None
