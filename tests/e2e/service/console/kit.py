"""What the console's tests do in a page.

Set TURNLOG_TEST_SCREENSHOTS to a folder to keep a picture of each page: light, dark and on a phone.
"""

import asyncio
import os
from contextlib import asynccontextmanager, suppress

from playwright.async_api import Error, expect

from tests.stack import new_id

DESKTOP, PHONE = {"width": 1180, "height": 760}, {"width": 390, "height": 760}
HOSTILE = '<img src=x onerror="window.owned=1"><script>window.owned=1</script></p> {{x}} \u202e'
expect.set_options(timeout=45_000)


@asynccontextmanager
async def guarded_page(browser, url):
    """Any script error, breach of the policy or request to elsewhere fails the test."""
    page, problems = await browser.new_page(viewport=DESKTOP), []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.on("request", lambda sent: sent.url.removeprefix("blob:").startswith(url) or problems.append(sent.url))
    page.base = url
    await page.goto(url)
    yield page
    assert (problems, await page.evaluate("window.owned")) == ([], None)
    await page.unroute_all(behavior="ignoreErrors")
    await page.close()


async def picture(page, name):
    if not (folder := os.environ.get("TURNLOG_TEST_SCREENSHOTS")):
        return
    before = page.viewport_size
    for look, scheme, size in (("dark", "dark", DESKTOP), ("phone", "light", PHONE), ("light", "light", DESKTOP)):
        await page.emulate_media(color_scheme=scheme)
        await page.set_viewport_size(size)
        await page.screenshot(path=f"{folder}/{name}-{look}.png", animations="disabled")
    await page.set_viewport_size(before)


def visit(page, address):
    return page.goto(f"{page.base}/#/{address}")


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).first.click()


def question_box(page):
    return page.get_by_role("textbox", name="Question")


async def ask(page, text):
    await question_box(page).fill(text)
    await page.keyboard.press("Enter")


async def answer_dialog(page, text):
    await page.get_by_role("dialog").get_by_role("textbox").fill(text)
    await page.keyboard.press("Enter")


def choose(page, agent):
    return page.get_by_label("Agent", exact=True).select_option(agent)


async def sign_in(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Pages")).to_be_visible()


async def switch_to(page, key):
    await press(page, "Sign out")
    await sign_in(page, key)


async def show_answer(page, text, question="A question", **fields):
    """Opens a new conversation that has this one answer."""
    await page.client.record(name := new_id(), question, text, **fields)
    await visit(page, f"c/{name}")
    await expect(page.locator(".bar h1")).to_have_text(name)
    await expect(page.locator(".turn")).to_have_count(1)
    return name


async def select_text(locator):
    await locator.evaluate("({ firstChild: text }) => getSelection().setBaseAndExtent(text, 0, text, text.length)")


def selection(page):
    return page.evaluate("String(getSelection())")


class Held:
    """Keeps the page's requests that match a pattern from the server, as a frozen one would, while it is open."""

    def __init__(self, page, pattern):
        self._page, self._pattern = page, pattern
        self._released = asyncio.Event()
        self.reached = asyncio.Event()

    async def __aenter__(self):
        await self._page.route(self._pattern, self._hold)
        return self

    async def __aexit__(self, *_):
        self._released.set()

    async def _hold(self, route):
        self.reached.set()
        await self._released.wait()
        # The page may have given the request up.
        with suppress(Error):
            await route.fallback()
