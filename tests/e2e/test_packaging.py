import asyncio
import subprocess
import sys

from tests.stack import ROOT


async def test_the_wheel_runs_the_demo_in_an_empty_environment_and_names_a_missing_extra(stack, tmp_path):
    environment = {name: value for name, value in stack.environment().items() if name != "PYTHONPATH"}

    async def run(*command, cwd=tmp_path, code=0):
        done = await asyncio.to_thread(
            subprocess.run, command, cwd=cwd, env=environment, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    await run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    await run(sys.executable, "-m", "venv", "--without-pip", "empty")
    install = [
        "install",
        "--quiet",
        "--no-compile",
        "--constraint",
        ROOT / "requirements/dev.txt",
        *tmp_path.glob("*.whl"),
    ]
    await run(sys.executable, "-m", "pip", "--python", tmp_path / "empty/bin/python", *install)
    shown = await run(tmp_path / "empty/bin/turnlog", "demo")
    assert "They are equal." in shown
    assert shown.count("I found nothing") == 1
    assert "It costs 12 euros." in shown
    assert "pip install '.[http]'" in await run(tmp_path / "empty/bin/turnlog", "run", "api", code=1)
    assert list(tmp_path.glob("empty/lib/*/site-packages/turnlog/service/console/index.html"))
