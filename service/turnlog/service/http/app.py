"""The routes put together, with the console's files and the OpenAPI document."""

from importlib.metadata import version
from pathlib import Path
from typing import get_type_hints

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from turnlog.service.compat import openai
from turnlog.service.compat.opensearch import memory, pipelines
from turnlog.service.http import (
    access,
    approvals,
    attachments,
    conversations,
    human_queue,
    notes,
    operations,
    questions,
    recall,
    search,
    usage,
)
from turnlog.service.http.context import Context, Shared
from turnlog.service.http.guard import OPEN_PATHS, Guard
from turnlog.service.http.openapi.document import completed
from turnlog.service.http.parameters import UnknownParameters
from turnlog.service.http.problems import response_for
from turnlog.service.http.quotas import Quotas
from turnlog.service.http.shortcut import Shortcut

_CONSOLE = Path(__file__).parents[1] / "console"
_EXPOSED = ("ETag", "Location", "Retry-After", "Warning")


def create_app(shared: Shared) -> FastAPI:
    app = FastAPI(
        title="turnlog",
        version=version("turnlog"),
        summary="An event-sourced conversation store with asynchronous agents.",
        # Theirs load scripts from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.shared = shared
    app.state.openai = openai.State()
    # The last one added comes first.
    app.add_middleware(Shortcut)
    app.add_middleware(UnknownParameters)
    app.add_middleware(Guard, authenticator=shared.authenticator, quotas=Quotas(shared.backend.settings))
    if origins := shared.backend.settings.cors_origins:
        # Before the guard: a preflight carries no credentials, and a page must be able to read a refusal.
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED
        )
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _answer_error)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def console() -> FileResponse:
        return FileResponse(_CONSOLE / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def reference(request: Request) -> Response:
        if request.scope["raw_path"].endswith(b"/"):
            # The page names its files relative to its address, so that it also works under a proxy's prefix.
            return RedirectResponse("../docs")
        return FileResponse(_CONSOLE / "reference.html")

    for module in (
        conversations,
        questions,
        attachments,
        approvals,
        human_queue,
        search,
        recall,
        notes,
        usage,
        access,
        operations,
        memory,
        pipelines,
    ):
        app.include_router(with_audiences(module.router))
    for router in openai.ROUTERS:
        app.include_router(with_audiences(router))
    app.mount("/console", StaticFiles(directory=_CONSOLE))
    describe = app.openapi
    app.__dict__["openapi"] = lambda: app.openapi_schema or completed(describe())
    return app


def with_audiences(router: APIRouter) -> APIRouter:
    """A route that did not say whom it is for would be open to customers, so the API does not start with one."""
    for route in router.routes:
        if not isinstance(route, APIRoute):
            raise TypeError(f"{route} is not a plain route, so nothing says whom it is for")
        if route.path not in OPEN_PATHS and Context not in get_type_hints(route.endpoint).values():
            raise TypeError(f"the route {route.path} must take its caller: as User, Staff, Operator or Anyone")
    return router


async def _answer_error(request: Request, error: Exception) -> Response:
    return response_for(request.scope, error)
