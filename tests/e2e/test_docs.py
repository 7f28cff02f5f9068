"""The README and the docs against the product: their examples run, their links lead somewhere.

A comment on the line before a block can say `not run: WHY`, `file: NAME` to save it, `keeps running`, or `prints`
for lines that the page's commands must have printed by then.
"""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.stack import ROOT, until
from turnlog.service.settings import Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- ([^\n]+) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def blocks(page, *languages):
    found = BLOCK.findall(page.read_text())
    return [(note, kind, code) for note, kind, code in found if kind in languages and not note.startswith("not run: ")]


@pytest.fixture(scope="module")
async def store(module_stack):
    module_stack.settings["index"] = f"{module_stack.prefix}-documents"
    await module_stack.start()
    module_stack.url = await module_stack.serve()
    return module_stack


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python", "sh")], ids=lambda page: page.name)
async def test_the_examples_run(store, page, tmp_path):
    for folder in ("docs", "service/turnlog/service/handbook"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    environment = store.environment()
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    with ExitStack() as running, (printed := tmp_path / ".printed").open("a") as output:
        options = {"cwd": tmp_path, "env": environment, "stdout": output, "stderr": output}
        for note, kind, code in blocks(page, "python", "sh", "text"):
            # The servers are shared, so indices get the test's prefix.
            code = re.sub(r'(--index |"index": "|8765/)(documents|handbook)', rf"\g<1>{store.prefix}-\2", code)
            code = code.replace("http://127.0.0.1:8765", store.url).replace("./run ", "turnlog ")
            command = [sys.executable, "-c", code] if kind == "python" else ["sh", "-ec", code]
            if note.startswith("file: "):
                (tmp_path / note.removeprefix("file: ")).write_text(code)
            elif note == "keeps running":
                running.callback(end, await asyncio.to_thread(subprocess.Popen, command, process_group=0, **options))
            elif note == "prints":
                await until(lambda code=code: all(line in printed.read_text() for line in code.splitlines()))
            elif kind != "text":
                done = await asyncio.to_thread(subprocess.run, command, timeout=200, **options)
                assert done.returncode == 0, code + printed.read_text()


def end(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_settings_are_valid_and_links_lead_somewhere(page):
    for _, _, code in blocks(page, "toml"):
        fields = tomllib.loads(code)
        for table in fields.get("assistants", {}).values():
            table.setdefault("kind", "planner" if "mcp" in table else "search")
        Settings(**fields)
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_reference_is_what_the_code_gives():
    done = subprocess.run([sys.executable, ROOT / ".ci" / "reference.py", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_setting_is_described():
    described = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in described] == []
