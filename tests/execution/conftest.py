import signal

import pytest

from mcbayes.execution import checkpoint
from tests.execution import staged_method


@pytest.fixture(scope="session")
def expected_rows():
    return staged_method.run_staged_method()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.ckpt"


@pytest.fixture
def save_every_chunk(monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0.0)
    monkeypatch.setattr(checkpoint, "MAX_SAVE_TIME_FRACTION", float("inf"))


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A shell starts background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
