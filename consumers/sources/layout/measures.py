"""Unit conversion of each measure, and inference of the model's measure settings."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.schema.ids import canonicalize_id, find_measure
from busyhour.consumers.schema.values import Unit, is_data_unit, read_unit
from busyhour.consumers.sources.formats.cells import normalize_text
from busyhour.consumers.sources.formats.names import format_list, get_bracketed_suffix
from busyhour.consumers.sources.layout.columns import Layout
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.measures import UNNAMED_MEASURE, Measure, infer_measure_type
from busyhour.stream.settings import ModelSettings

_UNSET = Measure()
_ValueGroup = tuple[str, str, str, Any]
"""A label, its declared unit, the unit suffix of its cells, and the indices of those cells."""


class MeasureResolver:
    """Tracks the unit of each label: a measure, a series of a wide table, or UNNAMED_MEASURE.

    A label's unit is the configured one, or else the first that a header or a unit column declares,
    or else the standard unit of its cells' kind.

    Args:
        model: Supplies the configured measures and units.
        feed_measures: If the input is a feed's history, the feed's measures.
    """

    def __init__(self, model: ModelSettings, feed_measures: tuple[str, ...] = ()) -> None:
        self._model = model
        self.is_history = bool(feed_measures)
        self.feed_measures = feed_measures if len(feed_measures) > 1 else ()
        """The measures of a feed, which determine the spelling of ids."""
        self._configured_names = [
            name for name, measure in model.measures.items() if measure != _UNSET
        ]
        self._measure_labels: dict[str, None] = {}
        self._series_labels: dict[str, None] = {}
        self._single_value_columns: dict[str, None] = {}
        self._units: dict[str, dict[str, str]] = defaultdict(dict)
        """For each label, its unit of each kind. The kind of a plain number is empty."""
        self._labels_with_cell_units: set[str] = set()
        self._target_units: dict[str, None] = {}

    def convert_units(
        self,
        values: NDArray[np.float64],
        cell_units: pl.Series | None,
        batch: pl.DataFrame,
        layout: Layout,
    ) -> None:
        """Convert a batch's values to their labels' units, in place.

        Args:
            values: The value columns concatenated, shape (column_count * row_count,).
            cell_units: The unit suffix of each value, or None if no cell has one.
            batch: The rows, for their measure and unit columns.
            layout: The roles of the columns.
        """
        for label, declared_unit, cell_unit, indices in self._iter_value_groups(
            cell_units, batch, layout
        ):
            is_declared = not cell_unit and _parse_standard_unit(declared_unit)
            if not is_declared and not (values[indices] > 0).any():
                continue  # zero is the same in any unit, and is often written without one
            candidates = (cell_unit, declared_unit, self._get_configured_unit(label))
            text = next(filter(_parse_standard_unit, candidates), "")
            unit = _parse_standard_unit(text)
            # A bare prefix multiplies whatever unit is stated.
            prefix = read_unit(cell_unit)
            factor = prefix.factor if prefix and not prefix.standard else 1.0
            units_by_kind = self._units[label]
            if unit is None:
                units_by_kind[""] = ""
            else:
                targets = (self._get_configured_unit(label), declared_unit)
                preferred = next((name for name in targets if _get_kind(name) == unit.kind), None)
                target = units_by_kind.setdefault(unit.kind, preferred or unit.standard)
                factor *= unit.get_conversion_factor(_parse_standard_unit(target))
                if unit.is_data and _parse_standard_unit(cell_unit):
                    self._labels_with_cell_units.add(label)
                if unit.is_data and (factor != 1 or _parse_standard_unit(cell_unit)):
                    self._target_units[target] = None
            if factor != 1:
                values[indices] *= factor

    def _iter_value_groups(
        self, cell_units: pl.Series | None, batch: pl.DataFrame, layout: Layout
    ) -> Iterator[_ValueGroup]:
        names = layout.value_names if layout.headers == "series" else [UNNAMED_MEASURE]
        declared_units = (
            [*map(get_bracketed_suffix, layout.values)] if layout.headers == "series" else [""]
        )
        if not layout.ids and layout.headers == "series":
            self._series_labels |= dict.fromkeys(names)
        elif len(names) > 1:
            self._measure_labels |= dict.fromkeys(names)
        elif not layout.measure:
            self._single_value_columns[names[0]], names = None, [UNNAMED_MEASURE]
        size = len(batch) * len(layout.values) // len(names)
        keys = {"cell_unit": cell_units, "label": layout.measure, "declared_unit": layout.unit}
        cells = {
            key: normalize_text(batch[source]).fill_null("") if isinstance(source, str) else source
            for key, source in keys.items()
            if source is not None
        }
        if not cells:
            for column_index, (name, unit) in enumerate(zip(names, declared_units, strict=True)):
                yield name, unit, "", slice(column_index * size, (column_index + 1) * size)
            return
        rows = pl.DataFrame(cells).with_row_index().with_columns(column=pl.col("index") // size)
        groups = rows.group_by("column", *cells, maintain_order=True).agg("index")
        for group, indices in zip(groups.drop("index").to_dicts(), groups["index"], strict=True):
            if group.get("label"):
                self._measure_labels[group["label"]] = None
            label = group.get("label", names[group["column"]])
            unit = group.get("declared_unit") or declared_units[group["column"]]
            yield label, unit, group.get("cell_unit", ""), indices.to_numpy()

    def _get_configured_measure(self, label: str) -> Measure:
        """Return the settings of the measure that matches `label`."""
        name = label or next(iter(self._single_value_columns), "")
        key = (
            find_measure(name, self._configured_names) if name and self._configured_names else None
        )
        return self._model.measures[key] if key else _UNSET

    def _get_configured_unit(self, label: str) -> str:
        return self._get_configured_measure(label).unit or self._model.unit or ""

    @property
    def value_names(self) -> list[str]:
        """The headers of the columns that hold a single measure."""
        return [*self._single_value_columns, *self._series_labels]

    def validate_units(self) -> None:
        """Raise InputError if a label has units that are not convertible to each other."""
        for label in self._labels_with_cell_units:
            if len(units := self._units[label]) > 1:
                name = self._get_display_name(label)
                if "" in units:
                    raise InputError(
                        t"{name!r} has values in {max(units.values())} and values with no unit: "
                        t"name the unit of those with {Setting('unit')}"
                    )
                raise InputError(
                    t"{name!r} has values in {format_list([*units.values()])}: if the rows "
                    t"contain several measures, set {Setting('id_column')} for the series and for "
                    t"the measure"
                )
        for label, units in self._units.items():
            data_units = [text for text in units.values() if is_data_unit(text)]
            if len(data_units) > 1:
                raise InputError(
                    f"{self._get_display_name(label)!r} is in {format_list(data_units)}: "
                    "a volume and a rate do not convert, so read them in separate runs"
                )
            configured_unit = self._get_configured_unit(label)
            for text in data_units:
                if is_data_unit(configured_unit) and _get_kind(text) != _get_kind(configured_unit):
                    raise InputError(
                        t"{self._get_display_name(label)!r} is in {text}, and its unit is set to "
                        t"{configured_unit}: a volume and a rate do not convert. "
                        t"Set a unit for each measure with {Setting('unit', 'MEASURE=UNIT')}"
                    )
            kinds, configured_kind = units.keys() - {""}, _get_kind(configured_unit)
            is_specific = len(self._units) == 1 or self._get_configured_measure(label).unit
            if is_specific and kinds and configured_kind and configured_kind not in kinds:
                raise InputError(
                    t"{self._get_display_name(label)!r} is in {max(units.values())}, "
                    t"which does not convert to {configured_unit}, "
                    t"its stored or configured {Setting('unit')}"
                )

    def _get_display_name(self, label: str) -> str:
        return label or next(iter(self._single_value_columns), "the traffic")

    def build_notes(self, ids: list[str]) -> list[str]:
        """Return notes on unit conversions, and on configured measures absent from `ids`."""
        notes = [f"Values are in {' or '.join(self._target_units)}"] if self._target_units else []
        known = [*self._measure_labels, *self._series_labels, *self._single_value_columns]
        for name in self._configured_names:
            if not find_measure(name, known) and not any(id.endswith(f"/{name}") for id in ids):
                notes.append(f"The settings name the measure {name!r}, which is not in the input")
        return notes

    def resolve_settings(self, model: ModelSettings) -> ModelSettings:
        """Return a copy of `model` with the input's measures, their units and their names."""
        measures = {}
        for label in self._measure_labels:
            name = canonicalize_id(f"/{label}", self.feed_measures)[1:]
            measures[name] = self._resolve_measure(label)
        columns = {label: self._resolve_measure(label) for label in self._series_labels}
        single_columns = dict.fromkeys(
            self._single_value_columns, self._resolve_measure(UNNAMED_MEASURE)
        )
        single_types = {
            _resolve_type(model, name, measure): name
            for name, measure in single_columns.items()
            if infer_measure_type(name)
        }
        if len(single_types) > 1:
            raise InputError(
                t"{format_list([*single_types.values()])} name different types of measure: "
                t"read them in separate runs, or set {Setting('measure_type')}"
            )
        described_columns = _find_described_columns(columns)
        # The columns of a wide table are one measure, unless their units or types differ.
        types = {_resolve_type(model, name, columns[name]) for name in described_columns}
        kinds = {kind for label in columns for kind in self._units[label]} - {""}
        if (
            len(types) > 1
            or len(kinds) > 1
            or any(find_measure(name, [*columns]) for name in self._configured_names)
        ):
            measures, columns, described_columns = measures | columns, {}, []
        shared = {*columns.values(), *single_columns.values()}
        changes = shared.pop().model_dump(exclude_none=True) if len(shared) == 1 else {}
        if value_name := next(
            filter(infer_measure_type, [*single_columns, *described_columns]), ""
        ):
            changes["value_name"] = value_name
        return model.model_copy(update=changes | {"measures": model.measures | measures})

    def _resolve_measure(self, label: str) -> Measure:
        measure = self._get_configured_measure(label)
        units = [*filter(None, self._units[label].values())]
        is_unit_inferred = len(units) == 1 and not self._get_configured_unit(label)
        return measure.model_copy(update={"unit": units[0]}) if is_unit_inferred else measure


def _parse_standard_unit(text: str) -> Unit | None:
    unit = read_unit(text)
    return unit if unit and unit.standard else None


def _get_kind(text: str) -> str:
    unit = read_unit(text)
    return unit.kind if unit else ""


def _find_described_columns(columns: dict[str, Measure]) -> list[str]:
    """Return the headers of a wide table, unless they name cells and a few match by accident."""
    typed_count = sum(bool(infer_measure_type(name)) for name in columns)
    has_unit = any(measure.unit for measure in columns.values())
    return [*columns] if has_unit or 3 * typed_count >= len(columns) else []


def _resolve_type(model: ModelSettings, name: str, measure: Measure) -> str | None:
    """Return the type of the column `name`, or None if it is needed for roll-up and unknown."""
    model = model.model_copy(update={"measures": {name: measure}})
    is_unknown = model.interval_minutes < 60 and not model.is_type_known(name)
    return None if is_unknown else model.resolve_measure(name).measure_type
