"""Reads snapshot format 1, of release 0.1.0, as version 1 of each part.

That format stored tables as raw bytes, so their layouts are defined here and must not change.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from busyhour.algorithms.birch.tree import CFTree
from busyhour.algorithms.kernels.pages import allocate_paged_zeros, iter_and_free_chunks
from busyhour.stream.state.container import ArraySpec
from busyhour.stream.tables import NamedArrays, StoredState, add_prefix


class Header(BaseModel):
    """The JSON header of format 1. Its field names are stored keys."""

    model_version: Literal[1]
    settings: dict[str, Any]
    notes: dict[str, Any]
    facts: dict[str, ArraySpec]
    learned: dict[str, ArraySpec]


def _build_dtype(align: bool = False, **fields: str) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=align)


_STATE = _build_dtype(
    align=True, round="i4", report="i4", running="(5,24)f4", window="(21,25)f4",
    running_before="(5,24)f4", cells_before="(3,4)f4", noise_before="f4", noise="(24,)f4",
    profiles="(264,3)f4", counts="(264,)u1", outlier_mask="(84,)u1", shifted_at="i4",
    shifted_by="f4", memory_name="(64,)u4", memory_day="(64,)u2", memory="(64,24)i1",
)  # fmt: skip
_SAMPLE = _build_dtype(
    descriptor="(24,)f4", inputs="(53,24)f4", band_inputs="(16,24)f4", correction="(24,)f4",
    prior="(24,)f4", terms="(5,24)f4", width="(2,24)f4", base="(24,)f4", residual_scale="(24,)f4",
    median="(24,)f4", band="(2,24)f4", level="f4", age="f4", slot="i4", origin="i4",
    day_ahead="i4", made_on="i4", spare="(2,)f4",
)  # fmt: skip
_TALLY = _build_dtype(
    stacking_sums="(21,24)f4", width_sums="(2,153,24)f4", errors="(24,2,64)f4", scores="(7,24)f8"
)
_CLUSTERING = _build_dtype(
    first="i4", count="i4", sharpness="i4", has_basis="i4", scale="(24,)f4", centres="(21,24)f4",
    unused="(24,)f4", basis="(24,4,24)f4", basis_scale="(24,)f4", gamma="(24,)f4",
)  # fmt: skip
_WATERMARK = _build_dtype(
    hour="i8", elapsed="i8", round="i8", active="i8", reporting="i8", ahead="i8", closings="i8"
)
_COMMON = _build_dtype(hour="i8", count="f8", residual="f8", size="f8")
_LOG = _build_dtype(
    refreshed_at="i8", refreshed_round="i8", watched_until="i8", reclustered_on="i8",
    reclusterings="i8", unsolved="i8", drifts="i8", retired="i8", validity="(4,)f8",
)  # fmt: skip
_CURSOR = "hour open_hour observed revision phase last_time value closed_parts open_parts"


def _split_fields(rows: NDArray[np.uint8], layout: np.dtype[Any]) -> NamedArrays:
    """Split `rows` into one array per field of `layout`, freeing `rows` incrementally."""
    if rows.shape[1:] != (layout.itemsize,):
        raise ValueError(
            f"table rows have shape {rows.shape[1:]}, expected {layout.itemsize} bytes"
        )
    table = rows.reshape(-1).view(layout)
    fields = {
        name: allocate_paged_zeros(list(table[name].shape), table[name].dtype)
        for name in layout.names or ()
    }
    for row_slice in iter_and_free_chunks(rows):
        for name, field in fields.items():
            field[row_slice] = table[name][row_slice]
    return fields


def _pop_arrays(arrays: NamedArrays, names: str) -> NamedArrays:
    return {name: arrays.pop(name) for name in names.split()}


def convert_to_parts(observed_arrays: NamedArrays, learned: NamedArrays) -> StoredState:
    """Return version 1 of each part from format 1's `observed_arrays` and `learned` arrays."""
    series, records, hours_closed, days, samples, _ = learned["counts"][:, None]
    states, log = _split_fields(learned["states"], _STATE), _split_fields(learned["log"], _LOG)
    tree = CFTree.restore_state(
        {name[5:]: learned[name] for name in learned if name[:5] == "tree_"}
    )
    tree.insert_points(learned["descriptors"], learned["masses"])

    # Restoring a part consumes its arrays, so two parts cannot share one.
    history = {name: observed_arrays[name].copy() for name in ("hour", "value", "steady_value")}
    counts = {"series": series, "records": records, "hours_closed": hours_closed}
    watermark = _split_fields(learned["clock"], _WATERMARK) | {
        "refresh_at": log["refreshed_at"] + 24,
        "today_began": log["refreshed_round"],
        "yesterday_began": log["refreshed_round"],
    }
    quarantined = {
        name[5:]: observed_arrays[name] for name in observed_arrays if name[:5] == "held_"
    }
    regime_log = _pop_arrays(log, "watched_until reclustered_on reclusterings drifts validity")
    forecast_log = {"days": days, "draws": hours_closed, "samples": samples}
    return {
        "ingest": _pop_arrays(observed_arrays, "names names_ends")
        | add_prefix(
            "cursors", _pop_arrays(observed_arrays, _CURSOR) | _pop_arrays(states, "round report")
        )
        | add_prefix("counts", counts | _pop_arrays(log, "retired"))
        | add_prefix("watermark", watermark)
        | add_prefix("quarantine", quarantined)
        | {"reports": learned["ballots"]},
        "history": add_prefix("histories", history | {"cube_roots": observed_arrays["history"]}),
        "holidays": _pop_arrays(states, "memory_name memory_day memory"),
        "series": add_prefix("states", states)
        | add_prefix("common", _split_fields(learned["crowd"], _COMMON))
        | _pop_arrays(learned, "turn"),
        "regimes": add_prefix("log", regime_log | {"days": days})
        | add_prefix("clusterings", _split_fields(learned["partitions"], _CLUSTERING))
        | add_prefix("tree", tree.export_state())
        | _pop_arrays(learned, "watched"),
        "forecast": add_prefix("log", forecast_log | _pop_arrays(log, "unsolved"))
        | add_prefix("samples", _split_fields(learned["samples"], _SAMPLE))
        | add_prefix("tallies", _split_fields(learned["tallies"], _TALLY))
        | _pop_arrays(learned, "sums weeks")
        | {"offsets": learned["departures"]},
    }
