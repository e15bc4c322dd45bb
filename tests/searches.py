"""A small search, and the tables by which two searches are compared."""

import study

SPACE = {"optimizer.lr": {"loguniform": [0.01, 1]}}
SEARCH = {"space": SPACE, "draws": 8, "adaptive": 3, "round": 2, "confirm": 2}
FILE = {
    "name": "search",
    "dataset": {"name": "digits", "subset": 200},
    "model": "linear",
    "seeds": 2,
    "epochs": 2,
    "methods": {"mean": {}, "cvar": {"beta": {"uniform": [0, 0.9]}}},
    "search": SEARCH,
}


def searching(file=FILE, **keys):
    return file | {"search": {name: value for name, value in (file["search"] | keys).items() if value is not None}}


def tables(location=None, **tracked):
    """As text with every digit."""
    done = study.load(location, **tracked)
    chosen = done.select()
    frames = [done.trials(), done.history(), chosen.summary, chosen.hyperparameters, chosen.choices]
    return [frame.to_csv() for frame in frames]
