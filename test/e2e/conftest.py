import pytest


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    """No test reads or writes the user's tuning database."""
    monkeypatch.setenv("KERF_DB", str(tmp_path / "default.db"))
