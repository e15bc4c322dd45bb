import pytest

from tests.algorithms import studies


@pytest.fixture(autouse=True)
def _with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    studies.write_data()
