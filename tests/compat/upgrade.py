"""The changelog's lines for the earlier defaults, as changes to a study file."""

import re
from pathlib import Path

import yaml

import study

CHANGELOG = Path(study.__file__).parents[1] / "CHANGELOG.md"  # of the version that is being run


def lines_for(file):
    """Each dotted key that the file lacks. A release without a changelog needs none."""
    if not CHANGELOG.exists():
        return {}
    written = file if isinstance(file, dict) else yaml.safe_load(file.read_text())
    [block] = re.findall(r"```yaml\n(dataset: \{keep_together.*?)```", CHANGELOG.read_text(), re.DOTALL)
    return {key: value for key, value in _dotted(yaml.safe_load(block)).items() if key not in _dotted(written)}


def _dotted(file):
    found = {}
    for section, value in file.items():
        keys = {"name": value} if isinstance(value, str) and section in ("model", "optimizer") else value
        found |= {f"{section}.{key}": keys[key] for key in keys} if isinstance(keys, dict) else {section: value}
    return found
