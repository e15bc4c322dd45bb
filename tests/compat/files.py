"""Writes one small data set in each form that every release reads, and a file of losses."""

import numpy as np
import pandas as pd
from PIL import Image


def write(folder):
    """Returns each form's `dataset` section."""
    generator = np.random.RandomState(0)
    table = pd.DataFrame(
        {
            "height": generator.normal(170, 10, 60).round(1),
            "children": generator.randint(0, 4, 60),
            "colour": generator.choice(["red", "green", "blé"], 60),
            "smokes": generator.rand(60) < 0.3,
            "label": generator.choice(["no", "yes"], 60),
        }
    )
    table.to_csv(folder / "commas.csv", index=False)
    table.to_csv(folder / "semicolons.csv", index=False, sep=";", decimal=",")
    table.to_csv(folder / "utf16.tsv", index=False, sep="\t", encoding="utf-16")
    table.to_parquet(folder / "table.parquet", index=False)
    table[:40].to_csv(folder / "train.csv", index=False)
    table[40:].to_csv(folder / "test.csv", index=False)

    images, labels = generator.randint(0, 256, (20, 3, 8, 8)).astype(np.uint8), np.arange(20) % 2
    np.savez(folder / "whole.npz", x=images, y=labels)
    np.savez(folder / "split.npz", x_train=images[:14], y_train=labels[:14], x_test=images[14:], y_test=labels[14:])
    for index, image in enumerate(images):
        path = folder / "images" / ("train" if index < 14 else "test") / f"class{labels[index]}" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(path)

    pd.DataFrame(generator.rand(30, 2), columns=["first", "second"]).to_csv(folder / "losses.csv", index=False)

    files = ("commas.csv", "semicolons.csv", "utf16.tsv", "table.parquet", "whole.npz", "split.npz", "images")
    return {name: {"path": str(folder / name)} for name in files} | {
        "two files": {"path": str(folder / "train.csv"), "test": str(folder / "test.csv")},
        "regression": {"path": str(folder / "commas.csv"), "label": "height", "regression": True, "ignore": ["label"]},
    }
