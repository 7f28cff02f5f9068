"""The README and the docs against the product: their examples run, their links lead somewhere."""

import asyncio
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.stack import ROOT
from turnlog.service.settings import Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def blocks(page, *languages):
    return [
        (kind, code) for skipped, kind, code in BLOCK.findall(page.read_text()) if kind in languages and not skipped
    ]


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
    for kind, code in blocks(page, "python", "sh"):
        # The servers are shared, so indices get the test's prefix.
        code = re.sub(r'(--index |"index": "|8765/)(documents|handbook)', rf"\g<1>{store.prefix}-\2", code)
        code = code.replace("http://127.0.0.1:8765", store.url).replace("./run ", "turnlog ")
        command = [sys.executable, "-c", code] if kind == "python" else ["sh", "-ec", code]
        options = {"cwd": tmp_path, "env": environment, "timeout": 200, "capture_output": True, "text": True}
        done = await asyncio.to_thread(subprocess.run, command, **options)
        assert done.returncode == 0, code + done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_settings_are_valid_and_links_lead_somewhere(page):
    for _, code in blocks(page, "toml"):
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


def test_every_setting_is_described():
    described = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in described] == []
