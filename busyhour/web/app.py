"""The viewer's ASGI application."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import FileResponse, PlainTextResponse
from starlette.staticfiles import StaticFiles

from busyhour.consumers.kafka.clients.stalls import StallMonitor
from busyhour.consumers.viewer.view import View
from busyhour.stream.errors import InputError
from busyhour.web import remote_read
from busyhour.web.api.routes import create_api_router
from busyhour.web.auth import AuthMiddleware
from busyhour.web.metrics import create_viewer_registry

_STATIC_DIRECTORY = Path(__file__).with_name("static")


def create_app(
    view: View,
    *,
    token: str | None = None,
    timezone: str | None = None,
    simulated: bool = False,
    stall_monitor: StallMonitor | None = None,
) -> FastAPI:
    """Create the application: the page, the API, remote read, metrics and probes.

    Args:
        view: The state to serve.
        token: The bearer token to require; None accepts only requests addressed to loopback.
        timezone: The zone to display; None for that of the workers.
        simulated: Whether the page labels the traffic as simulated.
        stall_monitor: Adds stalled output topics to the readiness probe and the metrics.
    """
    # FastAPI's own documentation pages load from the internet, so they are left out.
    app = FastAPI(
        title="Busyhour",
        version=version("busyhour"),
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.include_router(create_api_router(view, timezone, simulated))
    registry = create_viewer_registry(view)
    if stall_monitor:
        registry.register(stall_monitor)

    @app.post("/api/v1/read", include_in_schema=False)
    async def read_samples(request: Request) -> Response:
        body = await _read_limited_body(request, remote_read.MAX_REQUEST_BYTES)
        try:
            payload = await run_in_threadpool(remote_read.handle_read_request, view, body)
        except InputError as error:
            return PlainTextResponse(str(error), 400)
        return Response(payload, 200, {"content-encoding": "snappy"}, "application/x-protobuf")

    @app.get("/metrics", include_in_schema=False)
    def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/healthz", include_in_schema=False)
    async def check_health() -> Response:
        return PlainTextResponse("ok")

    @app.get("/readyz", include_in_schema=False)
    async def check_readiness() -> Response:
        if stall_monitor and (reason := stall_monitor.get_not_ready_reason()):
            return PlainTextResponse(reason, 503)
        # The stored forecasts remain useful during a Kafka outage.
        feed = view.feed
        if (feed.message_count and not feed.file) or (feed.connected and not feed.loading):
            return PlainTextResponse("ready")
        return PlainTextResponse("waiting for forecasts", 503)

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    app.add_middleware(GZipMiddleware, minimum_size=4096, compresslevel=1)
    app.add_middleware(AuthMiddleware, token=token)
    return app


async def _read_limited_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, f"the request is larger than {limit} bytes")
    return bytes(body)
