"""The same study as a competent user writes it: Ray Tune with reused actors, a DataLoader and Ray's MLflow callback.

It borrows what is not being compared: the study file, the data, the criteria, and a Ray that stays on loopback.
For a file with `search.halving` it takes Ray's ASHA scheduler, with the same rungs.
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray import tune
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import criteria
import search_spaces
from study.data import readers
from study.data.examples import Examples
from study.scheduling import private_ray
from study.tracking import address


def train(config: dict[str, Any], data: Examples, hidden: int, epochs: int, subset: int | None) -> None:
    tensors = {
        name: (torch.tensor(split.x, dtype=torch.float32).flatten(1), torch.tensor(split.y))
        for name, split in data.splits.items()
    }
    x, y = tensors["train"]
    order = torch.from_numpy(np.random.default_rng(config["seed"]).permutation(len(x)))[:subset]
    rows = order.tensor_split([len(order) * 4 // 5])
    splits = {name: TensorDataset(x[part], y[part]) for name, part in zip(("train", "val"), rows, strict=True)}
    splits["test"] = TensorDataset(*tensors["test"])
    torch.manual_seed(config["seed"])
    model = nn.Sequential(
        nn.Linear(x.shape[1], hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, 10)
    )
    method, parameters = config["setting"]
    criterion = criteria.create(method, **parameters)
    optimizer = torch.optim.SGD([*model.parameters(), *criterion.parameters()], lr=0.1, momentum=0.9)
    for epoch in range(epochs + 1):
        model.train()
        for inputs, labels in DataLoader(splits["train"], batch_size=200, shuffle=True) if epoch else ():
            optimizer.zero_grad()
            criterion(nn.functional.cross_entropy(model(inputs), labels, reduction="none")).backward()
            optimizer.step()
        tune.report(evaluate(model, splits) | {"epoch": epoch})


@torch.no_grad()
def evaluate(model: nn.Module, splits: dict[str, TensorDataset]) -> dict[str, float]:
    model.eval()
    metrics = {"norm": nn.utils.parameters_to_vector(model.parameters()).norm().item()}
    for name, split in splits.items():
        loss = hits = 0.0
        for inputs, labels in DataLoader(split, batch_size=1000):
            outputs = model(inputs)
            loss += nn.functional.cross_entropy(outputs, labels, reduction="sum").item()
            hits += (outputs.argmax(1) == labels).sum().item()
        metrics |= {f"{name}_loss": loss / len(split), f"{name}_acc": hits / len(split)}
    return metrics


def main(folder: Path, preset: str, changes: list[str]) -> None:
    os.environ.update(address.environment() | {"RAY_AIR_NEW_OUTPUT": "0"})
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    space = search_spaces.load(preset, changes)
    recipe = space.points[0].recipe
    data = readers.read(str(recipe.dataset.name), None)
    subset = int(recipe.dataset.subset) if recipe.dataset.subset else None
    fixed = {"hidden": recipe.value("model.hidden")[0], "epochs": space.file.epochs, "subset": subset}
    scheduler = None
    if halving := space.file.search and space.file.search.halving:
        scheduler = tune.schedulers.ASHAScheduler(
            time_attr="epoch",
            metric="val_acc",
            mode="max",
            max_t=space.file.epochs,
            grace_period=halving.first_epochs,
            reduction_factor=halving.factor,
        )
    with private_ray.started(data.nbytes):
        results = tune.Tuner(
            tune.with_parameters(train, data=data, **fixed),
            param_space={
                "setting": tune.grid_search([(point.criterion, point.parameters) for point in space.points]),
                "seed": tune.grid_search(space.file.seeds),
            },
            tune_config=tune.TuneConfig(reuse_actors=True, scheduler=scheduler),
            run_config=tune.RunConfig(
                storage_path=str(folder),
                callbacks=[MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name=space.name)],
                verbose=0,
            ),
        ).fit()
    if results.errors:
        raise results.errors[0]
    table = results.get_dataframe().assign(method=lambda table: [setting[0] for setting in table["config/setting"]])
    best = table.loc[table.groupby(["method", "config/seed"])["val_acc"].idxmax()]
    print(best.groupby("method")[["test_loss", "test_acc", "norm"]].agg(["mean", "std"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
