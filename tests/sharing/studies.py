"""A study whose files say who made it, and a search of a pack that shares no code with the product's."""

import gzip
import io
import zipfile

import yaml

from tests import clinics

USER, HOST, KEY = "zoltanna", "brightwater", "sk-Zx81Qw7Er6Ty5Ui4Op3As2"
MINE = '''"""By zoltanna, on brightwater."""
import json
from pathlib import Path

import criteria
import torch
from helper import scaled

POWER = json.loads((Path(__file__).parent / "settings.json").read_text())["power"]  # first in {folder}/old


class Mine(criteria.Criterion):
    def __init__(self, strength: float = 1.0, api_key: str = "", offsets: str = ""):
        super().__init__()
        self.strength = strength + float(Path(offsets).read_text())

    def forward(self, losses):
        return scaled(losses**POWER, self.strength).mean()


class Broken(criteria.Criterion):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, losses):
        self.steps += 1
        if self.steps == 15:  # after the trial step
            raise OSError(f"{{__file__}} is in the way")
        return losses.mean()
'''


def write(home):
    """Its data, a plugin and a plugin's file lie outside its folder. Returns the study file."""
    project, vault, library = (home / name for name in ("secret-project", "hospital-vault", "lab-library"))
    for folder in (project, vault, library):
        folder.mkdir(parents=True)
    clinics.patients().to_csv(vault / "patients.csv.gz", index=False)
    clinics.patients(60, seed=1).to_csv(vault / "later.csv", index=False)
    (vault / "offsets.txt").write_text("0.25")
    (project / "mine.py").write_text(MINE.format(folder=project))
    (project / "helper.py").write_text("def scaled(losses, strength):\n    return losses * strength\n")
    (project / "settings.json").write_text('{"power": 2}')
    (project / "diary.txt").write_text("not for reviewers")
    (library / "metric.py").write_text("def margin(outputs, labels):\n    return outputs[:, 1].mean()\n")
    mine = {"criterion": "./mine.py:Mine", "strength": [0.5, 2], "api_key": KEY, "offsets": str(vault / "offsets.txt")}
    keys = {
        "dataset": {"path": str(vault / "patients.csv.gz"), "test": "../hospital-vault/later.csv", "group": "sex"},
        **{"model": "linear", "optimizer": {"name": "adam", "lr": 0.05}, "epochs": 3, "batch_size": 32, "seeds": 2},
        "metrics": [{"name": "margin", "function": f"{library}/metric.py:margin", "better": "higher"}],
        "select": {"metric": "val_loss", "epoch": "best"},
        "methods": {
            "mean": {},
            "mine": mine,
            "jtt": {"first_epochs": 1, "upweight": 3},
            "logistic": clinics.LOGISTIC,
            "broken": {"criterion": "./mine.py:Broken"},
        },
    }
    (project / "clinic.yaml").write_text(f"# Ask {USER} about it.\n{yaml.safe_dump(keys, sort_keys=False)}")
    return project / "clinic.yaml"


def all_bytes(content):
    """With what it holds compressed, at any depth."""
    inner = b""
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            inner = b"\n".join(all_bytes(archive.read(name)) for name in archive.namelist())
    elif content.startswith(b"\x1f\x8b"):
        inner = all_bytes(gzip.decompress(content))
    return content + inner


def found_in(pack, words):
    searched = all_bytes(pack.read_bytes()).replace(b"\0", b"").lower()
    return [word for word in map(str, words) if word.lower().encode() in searched]
