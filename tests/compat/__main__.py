"""Holds the working tree to each release in releases.txt. Both run on this machine, so they must agree bit for bit."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from study.tracking import address
from tests.compat.differences import differences
from tests.compat.releases import FIRST, HERE, LATEST, RELEASES, ROOT, checkout

INTENDED = [line for line in (HERE / "intended.txt").read_text().splitlines() if not line.startswith("#")]
_MOST_SHOWN = 12


def probe(tree, action, stores, later_paths):
    # A new training is held to the release's only on the release's paths. A rerun must find them by itself.
    skipped = "" if action == "reopen" else later_paths
    with tempfile.TemporaryDirectory() as folder:
        ended = subprocess.run(
            [sys.executable, HERE / "probe.py", action, stores, "answer.json"],
            cwd=folder,
            env=os.environ | address.environment() | {"PYTHONPATH": str(tree), "RISKSWEEP_SKIP_PATHS": skipped},
            capture_output=True,
            text=True,
            check=False,
        )
        if ended.returncode:
            sys.exit(f"FAILED: '{action}' with the code in {tree}\n{ended.stderr[-3000:]}")
        return json.loads(Path(folder, "answer.json").read_text())


def compare(commit, scratch):
    """Yields the name of each check and what differs."""
    release = checkout(commit, scratch / "release")
    theirs, ours, copy = scratch / "theirs", scratch / "ours", scratch / "copy"

    def both(action, their_stores, our_stores):
        with ThreadPoolExecutor() as pool:
            sides = (release, their_stores, ""), (ROOT, our_stores, RELEASES[commit])
            return list(pool.map(lambda side: probe(side[0], action, *side[1:]), sides))

    yield "identities, trainings and tables", differences(*both("train", theirs, ours))
    yield "names, arguments, flags and keys", differences(*both("describe", theirs, ours))
    shutil.copytree(theirs, copy)
    before, after = both("reopen", theirs, copy)
    whole = {name: {"missing": 0, "reruns that differ": []} for name in before}
    whole = {name: each | {"export": {"written": True}} for name, each in whole.items()}
    yield "its store, opened, rerun and planned", [*differences(before, after), *differences(whole, after)]
    yield "its store, extended", differences(*both("extend", theirs, copy))
    if commit == LATEST:
        before, after = both("presets", theirs, ours)
        lacking = ", ".join(before["without data"])
        yield f"the presets{lacking and f', but for {lacking}, whose data is not here'}", differences(before, after)


def write_golden(commit, scratch):
    # On the first release's paths, since the later ones depend on the processor.
    later = " ".join(path for path in RELEASES[FIRST].split() if path not in RELEASES[commit].split())
    found = probe(checkout(commit, scratch / "release"), "references", scratch / "stores", later)
    lines = [
        {"study": name, "trial": label}
        | {key: trial[key] for key in ("id", "status", "paths")}
        | {"history": _rounded(trial["history"])}
        for name, trials in found.items()
        for label, trial in trials.items()
    ]
    (HERE / "golden.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def _rounded(history):
    return {name: [value and float(f"{value:.7g}") for value in values] for name, values in history.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.compat", description=__doc__)
    parser.add_argument("--write-golden", action="store_true", help="write golden.jsonl with the latest release")
    parser.add_argument("releases", nargs="*", default=list(RELEASES), help="some of those in releases.txt")
    if (given := parser.parse_args()).write_golden:
        with tempfile.TemporaryDirectory() as scratch:
            return write_golden(LATEST, Path(scratch))
    failed = False
    for commit in given.releases:
        with tempfile.TemporaryDirectory() as scratch:
            for check, found in compare(commit, Path(scratch)):
                found = [line for line in found if not any(re.search(each, line) for each in INTENDED)]
                print(f"{commit}: {check}: {f'FAILED in {len(found)} places' if found else 'the same'}", flush=True)
                print("".join(f"  {line}\n" for line in found[:_MOST_SHOWN]), end="", flush=True)
                failed |= bool(found)
    sys.exit(failed)


main()
