import shutil

import pytest

import study
from study.tracking import sync
from tests.reporting.stores import FORMAT_1


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A copy of the stored study, with its report. MLflow takes seconds to start, and has tests of its own."""
    folder = shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("small") / "store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sync, "sync", lambda *_, **__: "")
        study.load(folder).report()
    return folder


@pytest.fixture
def without_mlflow(monkeypatch):
    monkeypatch.setattr(sync, "sync", lambda *_, **__: "")
