"""The plugins and data functions of the reference studies. An edit changes their identities, so make none."""

import numpy as np
import torch
from sklearn.datasets import load_diabetes, load_digits

import criteria


def few_digits():
    x, y = load_digits(return_X_y=True)
    return (x[:300], y[:300]), (x[-100:], y[-100:])


def pictures():
    """Digits as 32×32 images with three channels."""
    x, y = load_digits(return_X_y=True)
    x = np.kron(x[:50].reshape(-1, 1, 8, 8), np.ones((4, 4))) * np.array([15, 10, 5]).reshape(3, 1, 1)
    return (x[:40], y[:40]), (x[40:], y[40:50])


def diabetes():
    x, y = load_diabetes(return_X_y=True)
    return 20 * x, y / 100


def network(input_shape, num_classes, width: int = 8):
    layers = torch.nn.Linear(input_shape[0], width), torch.nn.Tanh(), torch.nn.Dropout(0.2)
    return torch.nn.Sequential(*layers, torch.nn.Linear(width, num_classes))


def smoothed(outputs, labels, amount: float = 0.1):
    return torch.nn.functional.cross_entropy(outputs, labels, reduction="none", label_smoothing=amount)


class Smoothed(criteria.Criterion):
    """It has a parameter and a buffer."""

    def __init__(self, share: float = 0.5):
        super().__init__()
        self.share = share
        self.level = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, losses):
        self.steps += 1
        excess = torch.nn.functional.softplus(losses - self.level).mean(-1)
        return (self.level + excess / self.share) / (1 + self.steps / 100)


def grey_pictures():
    return tuple((x[:, :1], y) for x, y in pictures())


def root(share):
    return share.sqrt()
