"""Models of a user's Datasets, and a user's models that take only inputs like the real ones."""

import runpy

import numpy as np
import pytest
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from torch.utils.data import default_collate

from tests.export.answers import losses, posted

OWN = """
import torch
from torch import nn
from torch.utils.data import StackDataset, Subset

def items(kind: str):
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(2, 9, (100, 3), generator=generator)
    x = {
        "dict": StackDataset(ids=ids, mask=ids > 3, weight=torch.rand(100, generator=generator)),
        "large": ids + 2**40,  # float32 would make them all equal
        "bytes": ids.to(torch.uint8),
        "floats": ids / 10,
    }[kind]
    whole = StackDataset(x, ids[:, 0] % 2)
    return Subset(whole, range(60)), Subset(whole, range(60, 100))

class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 4), nn.Linear(12, 2)

    def forward(self, x):
        if isinstance(x, dict):
            return self.head(self.words(x["ids"].masked_fill_(~x["mask"], 0)).flatten(1)) * x["weight"][:, None]
        return self.head(self.words(x - 2**40).flatten(1))

class Logits(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)

    def forward(self, x):
        return super().forward(x.logit())

def chances():
    return nn.Sequential(nn.Linear(3, 2), nn.Softmax(1))

def log_loss(outputs, labels):
    return nn.functional.nll_loss(outputs.log(), labels, reduction="none")
"""


@pytest.fixture
def exported(tmp_path, trained):
    """The loaded model, the test split's inputs and labels, and the losses that the study stored for them."""

    def export(kind, **keys):
        (file := tmp_path / "own.py").write_text(OWN)
        done, row = trained(tmp_path, {"name": "./own.py:items", "kind": kind}, **keys)
        x, y = default_collate(list(runpy.run_path(file)["items"](kind)[1]))
        file.unlink()
        model = pyfunc.load_model(done.export(row["trial_id"], tmp_path / "model", trust_code=True).uri)
        x = {name: each.numpy() for name, each in x.items()} if isinstance(x, dict) else x.numpy()
        return model, x, y.tolist(), pytest.approx(*done.test_losses().values(), abs=1e-5)

    return export


def test_a_frozen_model_takes_a_dict_of_arrays_in_their_own_types(exported):
    model, x, y, stored = exported("dict", model={"name": "./own.py:Reader", "freeze": True})
    assert losses(model.predict(x), y) == stored
    assert losses(posted(model, {"inputs": {name: each.tolist() for name, each in x.items()}}), y) == stored
    for wrong, message in [
        ({"ids": x["ids"], "mask": x["mask"]}, r"missing inputs \['weight'\]"),
        (x | {"mask": x["mask"][:1]}, "40 in ids, 1 in mask"),
        (x | {"weight": x["weight"] * np.float32("nan")}, r"weight\[0\] holds NaN"),
    ]:
        with pytest.raises(MlflowException, match=message):
            model.predict(wrong)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("large", {"model": "./own.py:Reader"}), ("floats", {"model": "./own.py:Logits"}), ("bytes", {"normalize": True})],
)
def test_one_array_reaches_the_model_as_in_training(exported, caplog, kind, keys):
    """On the made-up input, `Reader` raises an error, and `Logits` gives no finite number."""
    model, x, y, stored = exported(kind, **keys)
    assert losses(model.predict(x), y) == stored
    assert ("is not checked" in caplog.text) == (kind != "bytes")


def test_probabilities_for_a_users_own_loss_get_no_second_softmax(exported):
    model, x, y, stored = exported("floats", model="./own.py:chances", loss="./own.py:log_loss")
    assert losses(model.predict(x), y) == stored
