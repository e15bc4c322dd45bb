"""Logistic regression under the mean loss and under the mean of the worst 5% (Leqi et al., the toy example).

The poster does not give its data. These are two overlapping Gaussian classes.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

import criteria

CRITERIA = [criteria.create("mean"), criteria.create("cvar", beta=0.95)]


def fit(criterion: criteria.Criterion, inputs: Tensor, labels: Tensor, steps: int = 600) -> Tensor:
    """Two weights and a bias, by gradient descent. The steps shrink because the worst 5% has a kink at its minimum."""
    weights = torch.zeros(3, requires_grad=True)
    for step_size in torch.logspace(0.5, -3, steps):
        (gradient,) = torch.autograd.grad(criterion(losses_of(weights, inputs, labels)), weights)
        with torch.no_grad():
            weights -= step_size * gradient
    return weights.detach()


def logits_of(weights: Tensor, inputs: Tensor) -> Tensor:
    return inputs @ weights[:2] + weights[2]


def losses_of(weights: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
    return torch.nn.functional.binary_cross_entropy_with_logits(logits_of(weights, inputs), labels, reduction="none")


def main(picture: Path) -> list[Tensor]:
    labels = (torch.arange(1000) % 2).float()
    inputs = torch.randn(1000, 2, generator=torch.Generator().manual_seed(0)) + 2 * labels[:, None] - 1
    plane = torch.stack(torch.meshgrid([torch.linspace(-4.5, 4.5, 100)] * 2, indexing="xy"), dim=-1)

    figure = Figure(figsize=(8, 6), layout="constrained")
    panels = figure.subplots(2, 2, sharex="row", sharey="row", height_ratios=[3, 2])
    all_losses = []
    for (above, below), criterion in zip(panels.T, CRITERIA, strict=True):
        weights = fit(criterion, inputs, labels)
        losses = losses_of(weights, inputs, labels)
        all_losses.append(losses)
        risks = ", ".join(f"{risk.describe()} {risk.value(losses):.3f}" for risk in CRITERIA)
        print(f"trained on the {criterion.describe()}: {risks}, greatest loss {losses.max():.3f}")

        chance = logits_of(weights, plane).sigmoid()
        shades = above.contourf(*plane.unbind(-1), chance, torch.linspace(0, 1, 12), cmap="Greys", alpha=0.6)
        above.plot(*inputs[labels == 1].T, "+", color="#0072B2", markersize=4)
        above.plot(*inputs[labels == 0].T, ".", color="#D55E00", markersize=3)
        above.set(title=f"trained on the {criterion.describe()}", xlim=(-4.5, 4.5), ylim=(-4.5, 4.5))
        below.hist(losses.tolist(), bins=60, range=(0, all_losses[0].max().item()), color="0.4", log=True)
        below.set_xlabel("loss")
    panels[1, 0].set_ylabel("examples")
    figure.colorbar(shades, ax=panels[0], ticks=[0, 0.5, 1], label="predicted probability of +")
    figure.savefig(picture, dpi=90)
    return all_losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default="logistic_regression.png")
    main(parser.parse_args().picture)
