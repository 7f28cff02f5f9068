import pytest

from turnlog import Misconfigured
from turnlog.service.settings import load_settings, unknown_variables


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


@pytest.mark.parametrize(
    ("variable", "nearest"),
    [
        ("TURNLOG_MODLE_URL", "MODEL_URL"),
        ("TURNLOG_OPENSEARCH_URL", "OPENSEARCH"),
        ("turnlog_modles__a__url", "MODELS"),
    ],
)
def test_an_unknown_variable_is_named_with_the_nearest_and_without_its_value(monkeypatch, variable, nearest):
    monkeypatch.setenv(variable, "secret")
    assert unknown_variables(load_settings()) == [
        f"the variable {variable} is no setting, and is ignored (did you mean TURNLOG_{nearest}?)"
    ]


def test_variables_that_something_reads_or_that_kubernetes_sets_get_no_warning(monkeypatch):
    for name in ("CACHE", "MODELS__A__MODEL", "OUR_KEY", "API_SERVICE_HOST", "API_PORT_8765_TCP_ADDR", "API_PORT"):
        monkeypatch.setenv(f"TURNLOG_{name}", "tcp://10.0.0.1:8765")
    assert unknown_variables(load_settings(models={"a": {"key_env": "TURNLOG_OUR_KEY"}})) == []
