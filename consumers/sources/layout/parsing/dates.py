"""Inference of the order of day, month and year in a column of dates."""

from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from statistics import median

from busyhour.consumers.schema.time_text import parse_date
from busyhour.stream.errors import InputError, Setting

_FORMATS_BY_ORDER = {
    "dmy": ("%d-%m-%Y", "%d-%m-%y"),
    "mdy": ("%m-%d-%Y", "%m-%d-%y"),
    "ymd": ("%y-%m-%d",),
}
_ORDER_DESCRIPTIONS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

Dates = dict[str, date]


def read_dates(texts: Sequence[str], order: str | None, *, daily: bool = True) -> Dates:
    """Return the date of each parseable text, using one date order for all.

    Args:
        texts: A column's dates.
        order: `dmy`, `mdy` or `ymd`; None to infer it.
        daily: Whether the dates are likely to be consecutive, as those of traffic are.
    """
    unambiguous = {text: day for text in texts if (day := parse_date(text))}
    remaining = [text for text in dict.fromkeys(texts) if text not in unambiguous]
    dates_by_order = {
        name: {text: day for text in remaining if (day := parse_date(text, formats))}
        for name, formats in _FORMATS_BY_ORDER.items()
    }
    ordered = dates_by_order[order] if order else _select_date_order(dates_by_order, daily)
    return unambiguous | ordered


def _select_date_order(dates_by_order: dict[str, Dates], daily: bool) -> Dates:
    largest_parse = max(dates_by_order.values(), key=len)
    candidates = {
        order: dates for order, dates in dates_by_order.items() if len(dates) == len(largest_parse)
    }
    # Exclude orders that give traffic one day a year, and two-digit years first in a calendar.
    candidates = {
        order: dates
        for order, dates in candidates.items()
        if (_compute_median_step(dates) < 360 if daily else order != "ymd")
    } or candidates
    # Dotted dates are usually day first, but Nokia's reports are month first.
    dotted = "dmy" in candidates and all("." in text for text in largest_parse)
    if dotted and (not daily or _compute_median_step(candidates["dmy"]) == 1):
        candidates.pop("mdy", None)
    (order, selected_dates), *others = candidates.items()
    for other, dates in others:
        if text := next(
            (text for text in selected_dates if selected_dates[text] != dates.get(text)), None
        ):
            raise InputError(
                t"{text} may be {_ORDER_DESCRIPTIONS[order]} or {_ORDER_DESCRIPTIONS[other]}, "
                t"and no other date shows which: "
                t"set {Setting('date_order', order)} or {Setting('date_order', other)}"
            )
    for other in ("dmy", "mdy"):
        if text := next(
            (text for text in dates_by_order[other] if text not in selected_dates), None
        ):
            example = next(
                (text for text in selected_dates if text not in dates_by_order[other]), "the rest"
            )
            raise InputError(
                t"the date formats are mixed: {example} is {_ORDER_DESCRIPTIONS[order]}, and "
                t"{text} is {_ORDER_DESCRIPTIONS[other]}. Correct them, or set "
                t"{Setting('date_order')} to reject those in another order"
            )
    return selected_dates


def _compute_median_step(dates: Dates) -> float:
    days = sorted(set(dates.values()))
    return median([(later - earlier).days for earlier, later in pairwise(days)] or [0])
