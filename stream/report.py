"""Builds the summaries of a shard and of its regimes from the stages' arrays."""

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.fcm.validity import Validity
from busyhour.stream.forecast import training
from busyhour.stream.forecast.stage import ForecastStage
from busyhour.stream.ingest.stage import IngestStage
from busyhour.stream.regimes.names import build_regime_names
from busyhour.stream.regimes.reclustering import get_centres
from busyhour.stream.regimes.stage import RegimeStage
from busyhour.stream.regimes.tuning import FUZZIFIER
from busyhour.stream.series.descriptor import SHAPE_FEATURES
from busyhour.stream.settings import ModelSettings
from busyhour.stream.summary import RegimeSummary, ShardSummary
from busyhour.stream.time.hours import HOURS_PER_DAY


def build_shard_summary(
    settings: ModelSettings,
    ingest: IngestStage,
    regimes: RegimeStage,
    forecast: ForecastStage,
    watermark: int | None,
    refresh_seconds: float,
) -> ShardSummary:
    """Return a shard's counters, clustering statistics and forecast accuracy.

    Args:
        settings: The shard's model settings.
        ingest: The shard's ingest stage.
        regimes: The shard's regime stage.
        forecast: The shard's forecast stage.
        watermark: The watermark in seconds since 1970, or None before the first record.
        refresh_seconds: The wall time that this process has spent on refreshes.
    """
    counts, log, clustering = ingest.counts, regimes.log, regimes.clustering[0]
    scores = np.concatenate(forecast.fitter.totals["scores"], axis=1)[:, : settings.horizon]

    def compute_ratio(numerator: int, denominator: int) -> list[float]:
        denominators = np.where(scores[denominator] > 0, scores[denominator], np.nan)
        return list((scores[numerator] / denominators).tolist())

    is_clustered = bool(log["reclusterings"])
    validity_indices = zip(Validity._fields, log["validity"].tolist(), strict=True)
    return ShardSummary(
        series=int(counts["series"]),
        clock=watermark,
        records=int(counts["records"]),
        hours_closed=int(counts["hours_closed"]),
        series_retired=int(counts["retired"]),
        leaves=len(regimes.tree),
        threshold=regimes.tree.threshold,
        regimes=int(clustering["count"]) * is_clustered,
        fuzzifier=FUZZIFIER,
        validity=dict(validity_indices) if is_clustered else {},
        feature_weights=dict(
            zip(SHAPE_FEATURES, clustering["feature_weights"].tolist(), strict=True)
        ),
        refreshes=int(forecast.log["refreshes"]),
        reclusterings=int(log["reclusterings"]),
        drifts=int(log["drifts"]),
        refresh_seconds=refresh_seconds,
        error=compute_ratio(training.BASELINE_MATCHED_ERROR, training.BASELINE_MATCHED_TRAFFIC)
        if scores[training.BASELINE_MATCHED_TRAFFIC].any()
        else compute_ratio(training.ABSOLUTE_ERROR, training.TRAFFIC),
        baseline_error=compute_ratio(training.BASELINE_ERROR, training.BASELINE_MATCHED_TRAFFIC),
        coverage=compute_ratio(training.COVERED, training.HOURS),
        timezone=settings.timezone,
        measures=tuple(settings.measures),
        measure_types={
            name: str(settings.resolve_measure(name).measure_type)
            for name in ("", *settings.measures)
        },
    )


def build_regime_summaries(
    regimes: RegimeStage, forecast: ForecastStage, regime_of_series: NDArray[np.int32]
) -> list[RegimeSummary]:
    """Return a summary of each regime; an empty list before the first clustering.

    Args:
        regimes: The shard's regime stage.
        forecast: The shard's forecast stage.
        regime_of_series: Each series' top regime, or -1.
    """
    leaves, sample_weights, _ = regimes.tree.get_leaves()
    if not regimes.log["reclusterings"] or not len(leaves):
        return []
    shapes, model = leaves[:, : len(SHAPE_FEATURES)], forecast.fitter.model
    centres = get_centres(model.clustering[0])
    mean = np.average(shapes, axis=0, weights=sample_weights)
    deviation = np.sqrt(np.average(np.square(shapes - mean), axis=0, weights=sample_weights)) + 1e-6
    member_counts = np.bincount(regime_of_series[regime_of_series >= 0], minlength=len(centres))
    weeks = (
        model.typical_weeks[: len(centres)].astype(np.float64).reshape(-1, 7, HOURS_PER_DAY) ** 3
    )
    centres = (centres - mean) / deviation
    names = build_regime_names(weeks, centres, member_counts.astype(np.float64))
    days = weeks[:, :5].mean(axis=1)
    return [
        RegimeSummary(
            regime=regime,
            name=names[regime],
            share=float(model.shares[regime]),
            series=int(member_counts[regime]),
            typical_day=(days[regime] / days[regime].mean()).tolist(),
            centre=dict(zip(SHAPE_FEATURES, centre.tolist(), strict=True)),
        )
        for regime, centre in enumerate(centres)
    ]
