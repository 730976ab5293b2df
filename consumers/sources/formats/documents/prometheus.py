"""Saved responses of Prometheus's query_range API."""

from typing import Any

from busyhour.consumers.schema.ids import build_series_id
from busyhour.consumers.sources.formats.documents.blocks import Block, Unnested, concat_blocks
from busyhour.consumers.sources.formats.names import MEASURE_COLUMN
from busyhour.stream.errors import InputError
from busyhour.stream.measures import append_measure


def is_prometheus(response: Any) -> bool:
    """Return whether `response` has the structure of a Prometheus API response."""
    if not isinstance(response, dict):
        return False
    data = response.get("data")
    return "errorType" in response or (isinstance(data, dict) and "resultType" in data)


def read_responses(responses: list[Any]) -> Unnested:
    """Return the samples in `responses` as a table of series_id, timestamp and value.

    An id joins all of the series' label values, so it does not depend on the other series.
    """
    blocks = []
    warnings: dict[str, None] = {}
    try:
        for response in responses:
            if "errorType" in response:
                raise InputError(f"Prometheus returned an error: {response.get('error')!r:.200}")
            if response["data"]["resultType"] != "matrix":
                raise InputError(
                    "the response is the result of an instant query: save a query_range response"
                )
            warnings |= dict.fromkeys(map(str, response.get("warnings") or []))
            for result in response["data"]["result"]:
                if "values" not in result:
                    raise InputError(
                        "the response contains histograms: query their histogram_sum or _count"
                    )
                times, values = map(list, zip(*result["values"], strict=True))
                labels = {name: str(value) for name, value in sorted(result["metric"].items())}
                blocks.append(Block("", labels, {"timestamp": times, "value": values}))
    except InputError:
        raise
    except AttributeError, KeyError, TypeError, ValueError:
        raise InputError("the JSON does not have the structure of a query_range response") from None
    notes = [f"Prometheus warns: {warning!r:.200}" for warning in [*warnings][:5]]
    if not blocks:
        raise InputError("; ".join(["Prometheus found no series for the query", *notes]))
    has_multiple_metrics = len({block.envelope.get("__name__") for block in blocks}) > 1
    for envelope in (block.envelope for block in blocks):
        metric = envelope.get("__name__", "value")
        label_values = [value for label, value in envelope.items() if value and label != "__name__"]
        name = build_series_id(label_values or [metric])
        if has_multiple_metrics and label_values and name:
            name, envelope[MEASURE_COLUMN] = append_measure(name, metric), metric
        envelope["series_id"] = name
    rows = concat_blocks(blocks).rows
    return Unnested(rows, set(rows.columns) - {"series_id", "timestamp", "value"}, notes)
