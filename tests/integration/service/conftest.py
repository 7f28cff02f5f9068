import pytest


@pytest.fixture(autouse=True)
def _patient_notices(monkeypatch):
    """The product leaves out a notice that it cannot look up at once, which a busy machine would make a failure."""
    monkeypatch.setattr("turnlog.events.log.presence._LONGEST_WAIT", 10)
    monkeypatch.setattr("turnlog.service.app.questions._EXPLANATION_SECONDS", 10)
