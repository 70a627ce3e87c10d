import pytest


@pytest.fixture(autouse=True)
def project_folder(tmp_path, monkeypatch):
    """Backends take paths relative to the working directory."""
    monkeypatch.chdir(tmp_path)
