"""Matches the ids of a plan request's inventory to the series of the history."""

from busyhour.consumers.inventory.capacities import to_capacity_array
from busyhour.consumers.schema.id_matching import match_groups, match_ids
from busyhour.stream.lineage import get_lineage
from busyhour.stream.planning.capacity import PlanRequest, RankedPlan, build_plan
from busyhour.stream.planning.loads import WeeklyLoads
from busyhour.stream.planning.plan import STALE_WEEKS, STOPPED_DAYS
from busyhour.stream.results.groups import build_grouping
from busyhour.stream.series.state.weekly_loads import MIN_DAYS_PER_WEEK
from busyhour.stream.settings import ModelSettings

__all__ = ["CapacityPlan", "PlanRequest"]


class CapacityPlan(RankedPlan):
    """The ranked plan of `history` under `model`, for a `request` with ids as the user wrote them.

    Attributes:
        omissions: Warnings about series that are not planned, and about ids that match no series.
    """

    def __init__(self, history: WeeklyLoads, model: ModelSettings, request: PlanRequest) -> None:
        measures, known_names = list(model.measures), {*history.names}
        history = history.drop_ended_series(model)
        groups, unknown_members = match_groups(
            get_lineage(model).extend_groups(request.groups or {}),
            known_names,
            measures,
            "the table of groups",
        )
        grouping = build_grouping(history.names, measures, groups)
        plan = build_plan(history, model, request, grouping)
        if request.groups is not None:
            known_names.update(grouping.names)
        capacities, unknown_capacities = match_ids(
            request.capacities or {}, known_names, measures, "the table of capacities"
        )
        super().__init__(plan, model, request, to_capacity_array(plan.history.names, capacities))
        unplanned = {
            f"no record in the last {STOPPED_DAYS} days": [*plan.stopped],
            f"no week of {MIN_DAYS_PER_WEEK} days in the last {STALE_WEEKS}": plan.incomplete,
        }
        self.omissions = [
            f"Not planned, with {cause}: {len(names):,} series, such as {names[0]!r}"
            for cause, names in unplanned.items()
            if names
        ]
        self.omissions += filter(None, (unknown_members, unknown_capacities))
