import pytest

from tests.scripted_model import ScriptedModel
from tests.unit.agents.planner.kit import Bench
from turnlog.agents.tools import ToolError, tool


@pytest.fixture
async def bench():
    async with ScriptedModel() as server:
        yield Bench(server)


@pytest.fixture
def ran():
    """What the `office` tools were called with, in order."""
    return []


@pytest.fixture
def office(ran):
    @tool(read_only=True)
    async def look_up(name: str) -> dict[str, str]:
        """Where someone sits."""
        ran.append(name)
        if name == "nobody":
            raise ToolError("no such person")
        return {"room": f"room of {name}"}

    @tool
    async def send(text: str) -> str:
        """Send a message."""
        ran.append(f"sent {text}")
        return "delivered"

    return [look_up, send]
