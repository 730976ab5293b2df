"""The migration to version 3 of the `series` part, which has fewer candidates and statistics."""

from busyhour.algorithms.kernels.pages import allocate_paged_zeros, iter_and_free_chunks
from busyhour.stream.tables import StoredState

# The indices in version 2 of what version 3 retains, in its order.
_CANDIDATES = [5, 6, 4, *range(8, 14), 16, 17]
_WINDOW_ROWS = [*_CANDIDATES[:-1], *range(17, 22)]
_LANES_BY_RUNNING_ROW = {
    0: _CANDIDATES,
    2: _CANDIDATES,
    3: [0, 2, *range(4, 19)],
    4: [*range(13), *range(14, 17), *range(19, 24)],
}


def prune_series(stored: StoredState) -> None:
    """Migrate the `series` part of `stored` from version 2 to 3, in place."""
    part = stored["series"]
    part.pop("common.residual", None)
    old_window = part["states.window"]
    series_count, _, column_count = old_window.shape
    window = allocate_paged_zeros([series_count, len(_WINDOW_ROWS), column_count], old_window.dtype)
    for row_slice in iter_and_free_chunks(old_window):
        window[row_slice] = old_window[row_slice, _WINDOW_ROWS]
    part["states.window"] = window
    for name in "states.running", "states.running_before":
        old_running = part[name]
        shape = [series_count, len(_LANES_BY_RUNNING_ROW), old_running.shape[2]]
        part[name] = running = allocate_paged_zeros(shape, old_running.dtype)
        for row, (old_row, lanes) in enumerate(_LANES_BY_RUNNING_ROW.items()):
            running[:, row, : len(lanes)] = old_running[:, old_row, lanes]
