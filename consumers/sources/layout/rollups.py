"""Checks of each measure's description against the input's values."""

import numpy as np

from busyhour.consumers.sources.formats.names import format_list
from busyhour.consumers.sources.layout.rows import gather_chunked, iter_chunk_slices
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError, Message, Setting
from busyhour.stream.settings import ModelSettings
from busyhour.stream.state.descriptions import declare_measures

_MAX_OUTLIER_FRACTION = 0.05
"""A limit that more of a measure's values exceed is wrong. Fewer are faulty records."""
_MIN_ONE_COUNT, _MIN_ONE_FRACTION = 12, 0.02
"""Counts that are 1 this often are also 0 at times."""


def correct_inferred_measures(traffic: Traffic, measure_names: list[str]) -> ModelSettings:
    """Return the model of `traffic`, with the inferences that its values contradict corrected.

    `measure_names` has each series' measure. Raise InputError if a counter exceeds its width.
    """
    model, series_measures = traffic.model, np.array(measure_names)
    for name in dict.fromkeys(measure_names):
        measure, declared = model.resolve_measure(name), model.get_declared_measure(name)
        has_inferred_limit = measure.maximum and not declared.maximum
        may_omit_zeros = (
            traffic.report.interval_minutes < 60 and measure.rollup == "sum" and not measure.missing
        )
        if not (measure.counter or has_inferred_limit or may_omit_zeros):
            continue
        mask = gather_chunked(series_measures == name, traffic.series)
        values = traffic.value if mask.all() else traffic.value[mask]
        if measure.counter:
            is_too_high = values > 2.0**measure.counter
            if is_too_high.mean() > _MAX_OUTLIER_FRACTION:
                raise InputError(
                    t"the values of {name or model.value_name or 'the counter'} exceed "
                    t"2^{measure.counter}, such as {values[is_too_high.argmax()]:,.0f}: check "
                    t"{Setting('counter')}, and supply the readings unscaled"
                )
        elif measure.maximum and has_inferred_limit:
            if (values > 105).mean() > _MAX_OUTLIER_FRACTION:
                if measure.measure_type == "utilisation" and not declared.measure_type:
                    model = declare_measures(model, "measure_type", {name: "rate"})
            elif (values > 1.05 * measure.maximum).mean() > _MAX_OUTLIER_FRACTION:
                model = declare_measures(model, "maximum", {name: 100.0})
        elif (
            traffic.report.missing_count
            and values.min() == 1 < values.max()
            and (values == 1).sum() >= max(_MIN_ONE_COUNT, _MIN_ONE_FRACTION * len(values))
            and not any((values[chunk] % 1).any() for chunk in iter_chunk_slices(len(values)))
        ):
            model = declare_measures(model, "missing", {name: "zero"})
    return model


def describe_rollups(model: ModelSettings, measure_names: list[str]) -> Message:
    """Return a note on the roll-up in `model` of each of `measure_names`."""
    names_by_rollup: dict[str | None, list[str]] = {}
    for name in dict.fromkeys(measure_names):
        names_by_rollup.setdefault(model.resolve_measure(name).rollup, []).append(name)
    if len(names_by_rollup) == 1:
        rollup = next(iter(names_by_rollup))
        return t"An hour is the {rollup} of its records ({Setting('rollup')})"
    parts = (
        f"the {rollup} for {format_list(names, 4)}" for rollup, names in names_by_rollup.items()
    )
    return t"An hour is {' and '.join(parts)} ({Setting('rollup')})"
