"""The JSON API's routes."""

from typing import Annotated

import orjson
from fastapi import APIRouter, Depends, HTTPException, Query, Response

from busyhour.consumers.viewer.view import View
from busyhour.stream.results.network_status import Order
from busyhour.web.api import alarms, network, schemas, series, totals
from busyhour.web.api.values import JsonResponse, Paging

MAX_ROWS = 1000
_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z


def _parse_paging(
    limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 50,
    offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
) -> Paging:
    return Paging(offset, limit)


Page = Annotated[Paging, Depends(_parse_paging)]
Search = Annotated[str, Query(max_length=1024, description="Part of a name.")]
Hours = Annotated[int, Query(ge=0)]
OnlyOpen = Annotated[bool, Query(alias="open", description="Leave out those that have ended.")]


def create_api_router(view: View, timezone: str | None, simulated: bool) -> APIRouter:
    """Create the routes under /api/v1.

    Args:
        view: The state to serve.
        timezone: The zone to display; None for that of the workers.
        simulated: Whether the page labels the traffic as simulated.
    """
    router = APIRouter(prefix="/api/v1")

    @router.get("/network", response_model=schemas.Network)
    def get_network(past_hours: Hours = 96) -> Response:
        """Counts, total traffic and running accuracy."""
        with view.read() as status:
            body = network.get_network(view, status, timezone, past_hours)
        return _to_response(body | {"simulated": simulated})

    @router.get("/series", response_model=schemas.SeriesList)
    def list_series(
        page: Page,
        order: Order = "load",
        search: Search = "",
        group: str | None = None,
        shard: str | None = None,
        regime: Annotated[int | None, Query(ge=0, lt=2**31, description="Within `shard`.")] = None,
        per_cell: Annotated[bool, Query(description="List one series of each cell.")] = False,
    ) -> Response:
        """Series by capacity risk, by anomaly, by silence, or all of them by busy-hour load."""
        selection = series.Selection(search, group, shard, regime, per_cell)
        with view.read() as status:
            return _to_response(series.list_series(view, status, order, selection, page))

    @router.get("/forecast", response_model=schemas.Timeline)
    def get_forecast(series_id: str, past_hours: Hours = 168) -> Response:
        """One series: its actuals, its past forecasts, its alarms, and its future with the band."""
        with view.read() as status:
            body = series.get_timeline(view, status, series_id, past_hours)
        return _to_response(body, "no series has this id")

    @router.get("/alarms", response_model=schemas.AlarmList)
    def list_alarms(
        page: Page,
        only_open: OnlyOpen = False,
        order: alarms.AlarmOrder = "impact",
        incident: str | None = None,
        series_id: str | None = None,
    ) -> Response:
        """Alarms by impact (open first, losses before rises, then by traffic), or as raised."""
        with view.read() as status:
            body = alarms.list_alarms(
                status, page, only_open, order, incident=incident, series_id=series_id
            )
        return _to_response(body)

    @router.get("/incidents", response_model=schemas.IncidentList)
    def list_incidents(
        page: Page,
        only_open: OnlyOpen = False,
        search: Search = "",
        incident: str | None = None,
        scope: str | None = None,
    ) -> Response:
        """One incident for each fault: open first, then by severity, then by traffic lost."""
        with view.read() as status:
            body = alarms.list_incidents(
                status, page, only_open, search, incident=incident, scope=scope
            )
        return _to_response(body)

    @router.get("/groups", response_model=schemas.GroupList)
    def list_groups(page: Page, search: Search = "") -> Response:
        """The groups file's groups: the broadest tier first, and then by busy-hour load."""
        with view.read() as status:
            return _to_response(totals.list_groups(status, search, page))

    @router.get("/totals", response_model=schemas.Total)
    def get_total(group: str | None = None, past_hours: Hours = 168) -> Response:
        """A group's traffic and its forecast with the band; the network's by default."""
        with view.read() as status:
            return _to_response(
                totals.get_total(view, status, group, past_hours), "no group has this name"
            )

    @router.get("/regimes", response_model=schemas.Regimes)
    def get_regimes(shard: str | None = None) -> Response:
        """A shard's regimes and feature weights; the first shard's by default."""
        with view.read() as status:
            return _to_response(
                network.get_regimes(view, status, shard), "this shard has not reported yet"
            )

    return router


def _to_response(body: JsonResponse | None, not_found_detail: str = "") -> Response:
    if body is None:
        raise HTTPException(404, not_found_detail)
    return Response(orjson.dumps(body, option=_JSON_OPTIONS), media_type="application/json")
