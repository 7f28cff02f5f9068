"""What `run` and `up` say before they reach for any server."""

import sys

import pytest
import structlog
from typer.testing import CliRunner

from turnlog.service.cli import app


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("turnlog.service.logs.configure_logging", lambda level: None)

    def run(*arguments, source=""):
        (tmp_path / "mine.py").write_text(source)
        done = CliRunner().invoke(app, [*arguments, "--home", str(tmp_path)])
        assert done.exit_code == 1
        return done.stderr.replace(f"{tmp_path}/", "")

    return run


@pytest.mark.parametrize("command", [("run", "agents"), ("up",)])
def test_a_synchronous_agent_and_one_without_its_model_are_refused_at_the_start(refusal, command):
    source = "def shout(question, history):\n    return question.text.upper()"
    assert "it is synchronous" in refusal(*command, "--agent", "mine.py:shout", source=source)
    assert "needs a language model, and none is set; set TURNLOG_MODEL_URL" in refusal(*command, "--agent", "chat")


@pytest.mark.parametrize("reference", ["mine:agent", "mine.py:agent"])
@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("\nimport absent", "mine.py, line 2: ModuleNotFoundError"),
        ("\n\ndef agent(:", "mine.py, line 3: SyntaxError"),
        ("import json\ndef load():\n    json.loads('{')\nload()", "mine.py, line 3: JSONDecodeError"),
    ],
)
def test_an_error_in_an_agents_module_shows_its_file_and_line(refusal, reference, source, said):
    assert said in refusal("run", "agents", "--agent", reference, source=source)


def test_a_module_that_is_not_there_is_given_no_line(refusal):
    assert refusal("run", "agents", "--agent", "absent:agent").endswith(
        "imported: ModuleNotFoundError: No module named 'absent'\n"
    )


def test_a_command_warns_of_an_unknown_variable(refusal, monkeypatch):
    monkeypatch.setenv("TURNLOG_MODLE_URL", "http://localhost")
    with structlog.testing.capture_logs() as logged:
        refusal("run", "agents", "--agent", "chat")
    assert ["did you mean TURNLOG_MODEL_URL?" in each["event"] for each in logged] == [True]
