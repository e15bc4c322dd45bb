"""A user's code with Hugging Face's libraries. Nothing is downloaded."""

import numpy as np
import torch
from datasets import ClassLabel, Dataset, DatasetDict


def reviews(rows, seed, hidden=False):
    """The first token gives the class. The names of the classes are not in sorted order."""
    rng = np.random.default_rng(seed)
    labels, tokens = np.arange(rows) % 2, rng.integers(3, 30, (rows, 8))
    tokens[:, 0] = 1 + labels
    columns = {
        "text": [f"review {seed} {n}" for n in range(rows)],
        "idx": np.arange(rows),
        "author": 100 * seed + np.arange(rows) // 4,
        "site": rng.choice(["blog", "shop"], rows),
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "label": np.full(rows, -1) if hidden else labels,
    }
    return Dataset.from_dict(columns).cast_column("label", ClassLabel(names=["positive", "negative"]))


def texts(hidden: bool = False):
    return DatasetDict(train=reviews(64, 0), validation=reviews(16, 1), test=reviews(16, 2, hidden))


def pictures(transformed: bool = False):
    from PIL import Image

    pixels = np.random.default_rng(0).integers(0, 255, (40, 8, 8, 3), np.uint8)
    found = Dataset.from_dict({"image": list(map(Image.fromarray, pixels)), "kind": ["cat", "dog"] * 20})
    found = found.class_encode_column("kind")

    def processed(batch):
        return batch | {
            "pixel_values": [torch.tensor(np.array(each)).permute(2, 0, 1) / 255 for each in batch["image"]]
        }

    return found.with_transform(processed) if transformed else found


def people():
    rng = np.random.default_rng(0)
    columns = {"age": rng.normal(40, 9, 80), "job": rng.choice(["cook", "nurse", "pilot"], 80), "paid": [0, 1] * 40}
    found = Dataset.from_dict(columns).cast_column("paid", ClassLabel(names=["little", "much"]))
    return found.train_test_split(20, seed=0)
