"""Traffic frames whose cells are renamed, split or retired. Days count from MONDAY."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from tests.support.traffic import MONDAY, make_office_traffic

START = datetime.fromtimestamp(MONDAY, UTC)


def get_time(day):
    return START + timedelta(days=day)


def make_frame(days, cell_count=8, seed=0, measures=("dl_gb",)):
    """Return hourly traffic of the cells `c0`, `c1` and so on, with a column for each measure."""
    hour_count = round(24 * days)
    columns = {
        name: make_office_traffic(hour_count, cell_count, seed=seed + index)[0].ravel()
        for index, name in enumerate(measures)
    }
    seconds = pl.Series(np.repeat(MONDAY + 3600 * np.arange(hour_count), cell_count))
    return pl.DataFrame(
        {
            "series_id": [f"c{number}" for number in range(cell_count)] * hour_count,
            "timestamp": pl.from_epoch(seconds).dt.replace_time_zone("UTC"),
        }
        | columns
    )


def select_hours(cell, first_day, end_day=9999):
    """Return an expression for the rows of `cell` from `first_day` until `end_day`."""
    is_in_period = pl.col("timestamp").is_between(get_time(first_day), get_time(end_day), "left")
    return (pl.col("series_id") == cell) & is_in_period


def rename_cell(frame, cell, new_id, day):
    renamed = pl.when(select_hours(cell, day)).then(pl.lit(new_id)).otherwise("series_id")
    return frame.with_columns(series_id=renamed)


def scale_hours(frame, rows, factor):
    return frame.with_columns(pl.col("dl_gb") * pl.when(rows).then(factor).otherwise(1))


def split_cell(frame, cell, shares, day):
    """Divide the traffic of `cell` from `day` on by `shares`, a mapping from successor to share."""
    parent = frame.filter(select_hours(cell, day))
    successors = [
        parent.with_columns(pl.col("dl_gb") * share, series_id=pl.lit(name))
        for name, share in shares.items()
    ]
    return pl.concat([frame.filter(~select_hours(cell, day)), *successors])


def make_changes(*rows):
    """Return a table of changes from `rows` of day, change, id and successor."""
    dated = [(get_time(int(day)).date(), *fields) for day, *fields in rows]
    return pl.DataFrame(dated, ["date", "change", "series_id", "successor"], orient="row")
