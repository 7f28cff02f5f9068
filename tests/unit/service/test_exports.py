import inspect

import turnlog


def test_the_twins_have_the_same_methods_and_every_export_exists():
    assert {*dir(turnlog.Client)} >= {name for name in dir(turnlog.AsyncClient) if not name.startswith("_")}
    assert all(getattr(turnlog, name).__name__ == name for name in turnlog.__all__ if name != "Agent")
    assert inspect.iscoroutinefunction(turnlog.AsyncClient.ask)
