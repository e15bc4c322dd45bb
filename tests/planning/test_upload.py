"""What a job uploads, and how its copy of the study reads once the user's files are out of sight."""

import os

import numpy as np
import pytest

import study
from search_spaces import StudyFileError, bundle
from study.planning.code import upload
from study.planning.planner import prepare
from study.planning.study_file import open_study
from study.scheduling import shared_files

FUNCTION = """
import glob
from pathlib import Path

import numpy as np

def other():
    return open("unrelated/notes.txt")

def arrays(place="."):
    open(".env").close() if False else None
    x = np.load({path})
    return {{"x": x, "y": x[:, 0] > 0}}
"""


@pytest.fixture
def project(tmp_path):
    """Writes a study whose function loads `path`, which is code."""
    home = tmp_path / "home"
    for name in ("code/beside", "data", "unrelated"):
        (home / name).mkdir(parents=True)
    for name in ("code/beside/x.npy", "data/x.npy", "x.npy"):
        np.save(home / name, np.random.default_rng(0).normal(size=(100, 3)))
    for name in (".env", "unrelated/notes.txt"):
        (home / name).write_text("private")

    def write(path, arguments=""):
        (home / "code/mine.py").write_text(FUNCTION.format(path=path))
        dataset = f"{{name: ./code/mine.py:arrays{arguments}}}"
        (home / "s.yaml").write_text(f"# A note\n\ndataset: {dataset}\nepochs: 1\nmethods: {{mean: {{}}}}\n")
        return home / "s.yaml"

    return write


def sent(file, shared=lambda paths: ()):
    job = file.parents[1] / "job"
    return job / upload.write(open_study(file, None, ())[0], job, shared)


def trials(file):
    return [trial.id for trial in prepare(open_study(file, None, ())[0]).plan.trials]


@pytest.mark.parametrize(
    ("path", "arguments", "data"),
    [
        ('"data/x.npy"', "", "data/x.npy"),
        ('"data/{}.npy".format("x")', "", "data/x.npy"),
        ('glob.glob("*.npy")[0]', "", "x.npy"),
        ('Path(__file__).parent / "beside/x.npy"', "", "code/beside/x.npy"),
        ("place + chr(47) + 'X.NPY'.lower()", ", place: data", "data/x.npy"),
    ],
)
def test_a_data_function_gets_the_files_that_it_names_and_no_others(project, tmp_path, path, arguments, data):
    file = project(path, arguments)
    here, copy = trials(file), sent(file)
    found = {str(each.relative_to(copy.parent)) for each in copy.parent.rglob("*") if each.is_file()}
    assert found == {".submitted.yaml", ".submitted.json", "code/mine.py", data}
    (file.parent / data).unlink()
    assert trials(copy) == here


def test_a_function_whose_files_are_shared_runs_among_them(project):
    file = project('"data" + chr(47) + "X.NPY".lower()')
    copy = sent(file, shared=set)
    assert (list(copy.parent.rglob("*.npy")), trials(copy)) == ([], trials(file))


def test_files_that_can_be_neither_sent_nor_shared_are_refused_at_once(project, monkeypatch):
    monkeypatch.setattr(bundle, "LARGEST_BYTES", 2000)
    with pytest.raises(StudyFileError, match=r"s\.yaml, line 3: .*data/x\.npy, which is too large to send"):
        sent(project('"data/x.npy"'))


def test_an_error_in_a_job_names_the_users_file_and_line(project):
    file = project("'DATA/X.NPY'.lower()")
    with pytest.raises(study.InputError, match=r"(?s)home/s\.yaml, line 3: .*Give the function the folder"):
        study.plan(sent(file), file.parent / "out")


def test_a_copy_at_the_same_path_counts_as_shared_only_if_it_is_as_new(project):
    data = project("").parent / "data"
    before = shared_files._listing(data, 10**6)
    os.utime(data / "x.npy", (0, 0))
    assert shared_files._listing(data, 10**6) != before
