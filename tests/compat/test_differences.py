"""What `make compat` counts as a break."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.compat.differences import differences

RELEASE = {"run": {"--dir": {"default": None}}, "loss": [1.0, 0.5]}


def test_an_addition_is_allowed():
    assert list(differences(RELEASE, RELEASE | {"run": RELEASE["run"] | {"--new": True}, "more": 1})) == []


def test_a_removal_and_one_changed_bit_are_named():
    now = {"run": {}, "loss": [1.0, math.nextafter(0.5, 1)]}
    assert list(differences(RELEASE, now)) == ["run > --dir is gone", "loss was 0.5 and is 0.5000000000000001"]


def test_columns_keep_their_order_and_notes_their_words():
    release = {"(order)": ["a", "b"], "note": ["'tied'", "''"]}
    assert list(differences(release, {"(order)": ["a", "new", "b"], "note": ["'tied; more'", "'new'"]})) == []
    assert len(list(differences(release, {"(order)": ["b", "a"], "note": ["''", "''"]}))) == 2


def test_without_git_history_it_says_so_and_fails(tmp_path):
    shutil.copytree(Path(__file__).parent, tmp_path / "tests" / "compat")
    environment = os.environ | {"GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}
    command = [sys.executable, "-m", "tests.compat"]
    ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert (ended.returncode, "is not in this folder's git history" in ended.stderr) == (1, True)
