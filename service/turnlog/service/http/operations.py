"""Health, status, who one is, and prompt templates."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from turnlog.agents.prompts.template import Template
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import Frozen
from turnlog.service.app.assistants import agent_names
from turnlog.service.app.customers import open_agents
from turnlog.service.app.status import Status
from turnlog.service.http.context import Anyone, Body, Id, Operator, Shared
from turnlog.service.http.identity import Identity

router = APIRouter(tags=["Operations"])


class Health(Frozen):
    status: str = "ok"


class Me(Identity):
    agents: list[str]
    default_agent: str
    live_agents: list[str] | None = Field(description="Those that a live process serves. Null if unknown.")


class NewTemplate(Body):
    text: str
    kind: str = ""
    description: str = ""


class TemplateList(Frozen):
    templates: list[Template]


async def _require_moving(shared: Shared, *roles: str) -> Health:
    for role in roles:
        lag = await (shared.monitor.writer() if role == "writer" else shared.monitor.projector())
        if lag.down:
            raise Unavailable(f"the {role} is down: no process says that it is alive; see `turnlog status`")
        if lag.stalled:
            raise Unavailable(f"the {role} is stalled: work waits, and nothing moves; see `turnlog status`")
    return Health()


@router.get("/healthz", openapi_extra={"security": []})
async def health(request: Request) -> Health:
    """Fails when Kafka or every writer is down, or submissions wait and no writer moves."""
    return await _require_moving(request.app.state.shared, "writer")


@router.get("/readyz", openapi_extra={"security": []})
async def readiness(request: Request) -> Health:
    """Also fails when every projector is down, or the indices cannot be read or have stopped following."""
    if request.app.state.shared.stopping.done():
        raise Unavailable("this process is stopping")
    return await _require_moving(request.app.state.shared, "writer", "projector")


@router.get("/v1/me")
async def me(user: Anyone) -> Me:
    """The caller, and the agents that are built in, configured or alive. A customer gets only those open to them."""
    settings = user.shared.backend.settings
    default = settings.default_agent
    if user.account.is_customer:
        names = open_agents(settings)
        default = default if default in names else ""
        return Me(**dict(user.identity), agents=names, default_agent=default, live_agents=None)
    live = await user.shared.monitor.live_agents()
    names = sorted({*agent_names(settings, user.shared.toolkit), *(live or ())})
    alive = None if live is None else sorted(live)
    return Me(**dict(user.identity), agents=names, default_agent=default, live_agents=alive)


@router.get("/v1/status")
async def status(user: Operator) -> Status:
    """For operators: lag, open questions, rejections, topics and any rebuild."""
    return await user.shared.monitor.status()


@router.get("/v1/templates")
async def list_templates(user: Operator) -> TemplateList:
    """Those in force. Version 0 is built in."""
    return TemplateList(templates=await user.shared.toolkit.templates.latest())


@router.get("/v1/templates/{name}")
async def get_template(user: Operator, name: Id, version: Annotated[int | None, Query(ge=0)] = None) -> Template:
    return await user.shared.toolkit.templates.get(name, version)


@router.get("/v1/templates/{name}/versions")
async def list_template_versions(user: Operator, name: Id) -> TemplateList:
    return TemplateList(templates=await user.shared.toolkit.templates.versions(name))


@router.put("/v1/templates/{name}")
async def put_template(user: Operator, name: Id, body: NewTemplate) -> Template:
    """Adds a version, unless the latest is the same."""
    return await user.shared.toolkit.templates.register(name, **dict(body))


@router.delete("/v1/templates/{name}", status_code=204)
async def delete_template(user: Operator, name: Id) -> None:
    await user.shared.toolkit.templates.delete(name)
