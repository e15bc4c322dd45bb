"""The released commits, and their files from git."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# By commit, the oldest first, the fast paths that came after the release.
RELEASES = dict(line.partition(" ")[::2] for line in (HERE / "releases.txt").read_text().splitlines())
FIRST, *_, LATEST = RELEASES


def checkout(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True, check=False)
    if archive.returncode:
        sys.exit(
            f"the release {commit} is not in this folder's git history, so nothing was compared: run this in a full "
            "clone, or after 'git fetch --unshallow'"
        )
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
