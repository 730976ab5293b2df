"""Declared changes to the network's cells: renames, splits and retirements."""

import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class NetworkChange(BaseModel):
    """A change to the cell `series_id`, for all of its measures, from the local day `date` on."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    date: datetime.date = Field(ge=datetime.date(1900, 1, 1), lt=datetime.date(2200, 1, 1))
    change: Literal["rename", "split", "retire"]
    series_id: str = Field(min_length=1)
    successor: str | None = Field(None, min_length=1)
    """The new id, or one of the cells of a split. A split cell may be its own successor."""

    @model_validator(mode="after")
    def _validate_successor(self) -> Self:
        if self.change == "retire" and self.successor:
            raise ValueError(f"'successor' is {self.successor!r}, but a retired cell has none")
        if self.change != "retire" and not self.successor:
            raise ValueError(f"'successor' is empty, but a {self.change} needs one")
        if self.change == "rename" and self.successor == self.series_id:
            raise ValueError(f"'successor' is {self.successor!r}, the same as 'series_id'")
        return self
