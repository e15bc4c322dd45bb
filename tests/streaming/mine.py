"""A user's Datasets and models, which the tests copy beside their study files."""

import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import Dataset, StackDataset, Subset, TensorDataset

__files__ = []  # so that only the checksums of the frozen weights notice an edit to body.pt


class Files(Dataset):
    """Images in a folder for each class, by relative paths. The augmentation draws from all three generators."""

    def __init__(self, folder, noise=0.0):
        self.paths, self.noise = sorted(Path(folder).glob("*/*.png")), noise

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        x = torch.tensor(np.asarray(Image.open(path)))[None] / 255
        if self.noise:
            x = x + self.noise * (torch.randn(x.shape) + random.random() - np.random.rand())
        return x, f"digit {path.parent.name}", int(path.stem) % 2


def files(noise=0.1, measured=True, further=False):
    found = {"train": Files("images/train", noise), "test": Files("images/test")}
    found |= {"train_eval": Files("images/train")} if measured else {}
    return found | ({"test_few": Subset(found["test"], range(20))} if further else {})


def network(input_shape, num_classes):
    width = int(np.prod(input_shape))
    return nn.Sequential(
        nn.Flatten(), nn.Linear(width, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, num_classes)
    )


def tokens(as_dict=False):
    """The class is the last token's parity, which float32 would round away."""
    ids = 2**40 + torch.randint(8, (100, 3))
    labels = ids[:, -1] % 2
    return StackDataset(StackDataset(ids=ids, mask=ids > 0), labels) if as_dict else TensorDataset(ids, labels)


class Reader(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.body = nn.Sequential(nn.Embedding(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.5))
        self.head = nn.Linear(16, num_classes)
        self.body.load_state_dict(torch.load(Path(__file__).with_name("body.pt")))

    def forward(self, x):
        ids = x["ids"].masked_fill_(~x["mask"], 0) if isinstance(x, dict) else x
        return self.head(self.body(ids[:, -1].sub_(2**40)))
