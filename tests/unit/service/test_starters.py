import tomllib

import pytest

from turnlog import Misconfigured
from turnlog.service.settings import Settings
from turnlog.service.starters import write_starters

OWN = '# Mine.\nport = 9000\n\n[assistants.mine]\nkind = "chat"\n'


@pytest.mark.parametrize("before", ["", OWN, f'cors_origins = ["https://shop.example"]\n{OWN}'])
def test_the_desk_is_added_once_and_what_was_there_stays(tmp_path, before):
    (path := tmp_path / "turnlog.toml").write_text(before)
    write_starters(tmp_path, ["tools", "desk"])
    assert {written.action for written in write_starters(tmp_path, ["desk"])} == {"kept"}
    assert before in path.read_text()
    settings = Settings(**tomllib.loads(path.read_text()))
    assert settings.assistants.keys() >= {"orders", "triage", "retail"}
    assert ("http://127.0.0.1:8000" in settings.cors_origins) == ("cors_origins" not in before)


def test_half_of_the_desk_is_not_added(tmp_path):
    (tmp_path / "turnlog.toml").write_text("[assistants.retail]\n")
    with pytest.raises(Misconfigured, match="'retail' already"):
        write_starters(tmp_path, ["desk"])


def test_the_desks_own_code_is_under_a_hundred_lines(tmp_path):
    code = [written.path for written in write_starters(tmp_path, ["desk"]) if written.path.suffix in (".py", ".html")]
    assert sum(len(path.read_text().splitlines()) for path in code) < 100
