"""Migrates the keys of holidays that release 0.1.0 stored under an "estimated" name."""

import numpy as np
from numpy.typing import NDArray

from busyhour.stream.time.calendar import compute_checksum
from busyhour.stream.time.special_days import load_public_holidays, normalize_holiday_name

YEARS, MAX_HOLIDAY_DAYS = range(2010, 2031), 10


def rename_estimated_days(holiday_keys: NDArray[np.uint32], country_code: str) -> None:
    """Replace the keys of estimated holidays in place, unless the series has the new key too.

    Args:
        holiday_keys: The stored keys, of shape (series, holidays).
        country_code: The snapshot's `holidays` setting.
    """
    estimated = {
        name
        for name in load_public_holidays(country_code, YEARS).values()
        if name != normalize_holiday_name(name)
    }
    for name in sorted(estimated):
        for day_index in range(MAX_HOLIDAY_DAYS):
            old_key = compute_checksum(f"{name} {day_index}")
            new_key = compute_checksum(f"{normalize_holiday_name(name)} {day_index}")
            lacks_new_key = ~(holiday_keys == new_key).any(axis=1, keepdims=True)
            holiday_keys[(holiday_keys == old_key) & lacks_new_key] = new_key
