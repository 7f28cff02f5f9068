"""`turnlog init desk` from end to end: real processes, its page and the console in Chromium, and a scripted model."""

import json
import shutil
import subprocess
import sys

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from tests.scripted_model import Say, ScriptedModel, text_of
from tests.stack import TURNLOG, until
from turnlog import StepRecorded
from turnlog.service.local import free_port

REFUND, PERSON, THANKS = "Please refund #W1001.", "I want to talk to a person.", "Thanks. What did they say?"


def script(seen):
    asked = text_of(next(message for message in reversed(seen.messages) if message["role"] == "user"))
    if "You greet" in seen.system:
        return Say(calls=[("transfer_to_retail", {"note": "They want a refund."})])
    if seen.messages[-1]["role"] == "tool":
        return f"Done: {json.loads(seen.last)}."
    calls = {REFUND: [("refund_order", {"order_id": "#W1001"})], PERSON: [("transfer_to_human", {"note": "Upset."})]}
    return Say(calls=calls[asked]) if asked in calls else "They sent a voucher."


class Desk:
    """The processes of a desk, in the folder that `turnlog init desk` wrote."""

    def __init__(self, stack, folder, model):
        self._folder, self._running = folder, []
        self._port, api_port = free_port(), free_port()
        self.site, self.api = f"http://127.0.0.1:{self._port}", f"http://127.0.0.1:{api_port}"
        settings = {"model_url": model.url, "model": "scripted", "port": api_port, "session_timeout_seconds": 2}
        self._environment = stack.environment(**settings, cors_origins=self.site) | {"DESK_API": self.api}
        stack.exit.callback(self.kill)

    async def start(self):
        commands = [
            [TURNLOG, "run", "writer", "projector", "api", "agents", "--agent", "triage"],
            [TURNLOG, "run", "agents", "--agent", "retail"],
            [sys.executable, "-m", "uvicorn", "desk_site:site", "--port", str(self._port), "--log-level", "warning"],
        ]
        self._running = [subprocess.Popen(command, cwd=self._folder, env=self._environment) for command in commands]
        await until(self._is_up)

    def kill(self):
        for process in self._running:
            process.kill()
            process.wait()

    async def _is_up(self):
        assert [process.poll() for process in self._running] == [None] * len(self._running)
        async with httpx.AsyncClient(trust_env=False, verify=False) as http:
            try:
                return all([(await http.get(url)).is_success for url in (self.site, f"{self.api}/healthz")])
            except httpx.TransportError:
                return False


@pytest.fixture
async def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=45_000)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=["--no-sandbox", "--no-proxy-server"])


async def test_a_refund_waits_through_a_crash_runs_once_and_a_person_takes_over(stack, browser, tmp_path):
    model = await stack.exit.enter_async_context(ScriptedModel(script))
    await stack.cli("init", "desk", cwd=tmp_path)
    desk, refunds, problems = Desk(stack, tmp_path, model), tmp_path / "refunds.log", []
    await desk.start()
    await stack.connection.open()
    key = await stack.key("sam", role="staff")
    staff, page, console = await stack.http(desk.api, key), await browser.new_page(), await browser.new_page()
    console.on("pageerror", lambda error: problems.append(str(error)))

    async def say(text):
        await page.get_by_label("Message").fill(text)
        await page.keyboard.press("Enter")
        await expect(page.get_by_label("Message")).to_have_value("")

    # A customer asks, triage hands off, and the refund waits.
    await page.goto(desk.site)
    await say(REFUND)
    await expect(page.get_by_text("waiting for approval")).to_be_visible()
    assert "They want a refund." in model.requests[-1].system

    desk.kill()
    await desk.start()
    assert not refunds.exists()

    # Staff approve, and the page, which was never reloaded, shows what came of it.
    (approval,) = (await staff.get("/v1/approvals")).json()["approvals"]
    assert [(call["tool"], call["arguments"]) for call in approval["calls"]] == [
        ("refund_order", {"order_id": "#W1001"})
    ]
    decide = {"url": f"/v1/approvals/{approval['approval_id']}", "json": {"decision": "approve"}}
    assert [(await staff.post(**decide)).status_code for _ in range(2)] == [200, 409]
    await expect(page.get_by_text("Done: refunded 89.00.")).to_be_visible()

    # A person takes over, in the console, and answers two messages at once.
    await say(PERSON)
    await say("Hello?")
    await console.goto(desk.api)
    await console.get_by_label("API key").fill(key)
    await console.keyboard.press("Enter")
    await console.get_by_role("link", name="Queue").click()
    await console.get_by_role("article").filter(has_text="Upset.").get_by_role("link").click()
    await console.get_by_role("button", name="Claim").click()
    await expect(console.get_by_text("claimed by sam")).to_be_visible()
    await expect(console.get_by_text("waiting for staff")).to_have_count(2)
    await console.get_by_label("Reply").fill("Sorry! Here is a voucher.")
    await console.keyboard.press("Enter")
    await expect(page.get_by_text("Sorry! Here is a voucher.")).to_be_visible()

    # The customer rates that, and is handed back.
    await page.get_by_role("button", name="Good").last.click()
    await expect(page.get_by_role("button", name="Good", pressed=True)).to_be_visible()
    await console.get_by_role("button", name="Hand back").click()
    await console.keyboard.press("Enter")
    await expect(console.get_by_role("button", name="Take over")).to_be_visible()
    await say(THANKS)
    await expect(page.get_by_text("They sent a voucher.")).to_be_visible()
    assert [text_of(each) for each in model.requests[-1].messages[-3:]] == [
        f"{PERSON}\n\nHello?",
        "Sorry! Here is a voucher.",
        THANKS,
    ]

    name = approval["conversation_id"]
    history = await stack.history(name)
    assert [(item.input, item.agent, item.status) for item in history] == [
        (text, agent, "answered")
        for text, agent in [
            (REFUND, "retail"),
            ("", "retail"),
            (PERSON, "human"),
            ("Hello?", "human"),
            (THANKS, "retail"),
        ]
    ]
    started = [e for e in await stack.client.events(name) if isinstance(e, StepRecorded) and e.kind == "tool_started"]
    assert (len(started), len(refunds.read_text().splitlines()), history[0].approval.decided_by) == (1, 1, "sam")
    (rated,) = (await staff.get("/v1/search?min_score=1")).json()["hits"]
    assert rated["interaction"]["response"] == "Sorry! Here is a voucher."

    # The usage adds up to what the model served.
    served = {}
    for seen in model.requests:
        row = served.setdefault("triage" if "You greet" in seen.system else "retail", [0, 0, 0])
        row[:] = row[0] + 1, row[1] + seen.prompt_tokens, row[2] + seen.completion_tokens
    rows = (await staff.get("/v1/usage?by=agent")).json()["usage"]
    assert {
        row["agent"]: [row["model_calls"], row["prompt_tokens"], row["completion_tokens"]] for row in rows
    } == served
    assert (served["triage"][0], served["retail"][0], problems) == (1, 4, [])
