import pytest

from turnlog import Misconfigured
from turnlog.service.settings import load_settings


def test_flags_beat_variables_which_beat_the_file_and_a_misspelling_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "turnlog.toml").write_text('prefix = "file"\nindex = "file"\nmodel = "file"\nlive_topics = "none"')
    for name in ("PREFIX", "INDEX"):
        monkeypatch.setenv(f"TURNLOG_{name}", "variable")
    settings = load_settings(prefix="flag", index=None)
    assert (settings.prefix, settings.index, settings.model, settings.live_topics) == ("flag", "variable", "file", None)
    with pytest.raises(Misconfigured, match="did you mean prefix"):
        load_settings(prefx="a")


@pytest.mark.parametrize(
    ("budget", "cause"),
    [
        ({"period": "day"}, "needs `tokens`"),
        ({"cost": 5}, "needs .prices"),
        ({"period": "week", "tokens": 1}, "period"),
    ],
)
def test_a_budget_that_could_limit_nothing_is_explained(budget, cause):
    with pytest.raises(Misconfigured, match=cause):
        load_settings(budget=budget)
