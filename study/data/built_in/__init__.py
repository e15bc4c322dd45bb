"""The data sets that have a name. Each is read from its `root`, and downloaded into it if it is not there."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from study.core.splits import ROWS, TEST, TRAIN
from study.data.built_in import adult, cifar, colored_mnist, compas, downloads, idx, prospect, qsar, simulated, svhn
from study.data.checks import to_examples
from study.data.examples import Array, Examples, Split
from study.data.options import ReadOptions

_DIGITS_TEST_ROWS = 360


def _digits(_: Path | None) -> Examples:
    # From scikit-learn's own file, because importing the package takes as long as the rest of planning.
    file = metadata.distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), delimiter=",")
    whole = Split(rows[:, :-1], rows[:, -1].astype(int), {ROWS: np.arange(len(rows))})
    cut = len(whole) - _DIGITS_TEST_ROWS
    return to_examples({TRAIN: whole.take(slice(cut)), TEST: whole.take(slice(cut, None))}, "digits")


def _fashion_mnist(root: Path | None) -> Examples:
    if root is None and idx.present(downloads.DEBIAN_FASHION_MNIST):
        return idx.read(downloads.DEBIAN_FASHION_MNIST)
    return _idx("FashionMNIST", root)


def _idx(name: str, root: Path | None) -> Examples:
    root = root or downloads.default_root()
    for folder in (root / name / "raw", root / "raw", root):
        if idx.present(folder):
            return idx.read(folder)
    downloads.fetch(name, root, name, lambda folder: _torchvision(name)(folder, download=True))
    return idx.read(root / name / "raw")


def _cifar(name: str, layout: cifar.Cifar, root: Path | None) -> Examples:
    def download(folder: Path) -> None:
        # Only download it: torchvision's class would also unpickle it, which could run code.
        downloads.file(_torchvision(name).url, folder / layout.archive, _torchvision(name).tgz_md5)

    root = root or downloads.default_root()
    if layout.find(root) is None:
        downloads.fetch(name, root, layout.archive, download)
    return layout.read(layout.find(root) or root)


def _svhn(root: Path | None) -> Examples:
    def download(folder: Path) -> None:
        for split in ("train", "test"):
            url, name, checksum = _torchvision("SVHN").split_list[split]
            downloads.file(url, folder / "SVHN" / name, checksum)

    root = root or downloads.default_root()
    if svhn.present(root):
        return svhn.read(root)
    if not svhn.present(root / "SVHN"):
        downloads.fetch("SVHN", root, "SVHN", download)
    return svhn.read(root / "SVHN")


def _prospect(name: str, root: Path | None, _: ReadOptions) -> dict[str, Split[Array]]:
    return prospect.splits(name, root)


def _torchvision(name: str) -> Any:
    from torchvision import datasets

    return getattr(datasets, name)


READERS: dict[str, Callable[[Path | None], Examples]] = {
    "digits": _digits,
    "fashion_mnist": _fashion_mnist,
    "mnist": partial(_idx, "MNIST"),
    "cifar10": partial(_cifar, "CIFAR10", cifar.CIFAR10),
    "cifar100": partial(_cifar, "CIFAR100", cifar.CIFAR100),
    "svhn": _svhn,
}

# Tables, whose columns can be groups. They get the files of any further splits.
TABLES: dict[str, Callable[[Path | None, Mapping[str, Path], ReadOptions], Examples]] = {"adult": adult.read}

Splits = Callable[[Path | None, ReadOptions], dict[str, Split[Array]]]

# Data sets that are made anew for each seed.
BY_SEED: dict[str, Splits] = {
    "colored_mnist": lambda root, options: colored_mnist.splits(_idx("MNIST", root), options.seed or 0),
    "qsar": lambda root, options: qsar.splits(root, options.seed or 0, options.outliers),
    "two_gaussians": lambda _, options: simulated.two_gaussians(options.seed or 0, options.outliers),
    "linear_invariance": lambda _, options: simulated.linear_invariance(options.seed or 0, is_oracle=False),
    "linear_invariance_oracle": lambda _, options: simulated.linear_invariance(options.seed or 0, is_oracle=True),
}

# All that are prepared as in one paper.
OF_PAPERS: dict[str, Splits] = {
    **BY_SEED,
    **{f"prospect_{name}": partial(_prospect, name) for name in prospect.SOURCES},
    "compas": lambda root, _: compas.splits(root),
    "gardner_adult": lambda root, _: adult.as_gardner(root),
    "lahoti_adult": lambda root, _: adult.as_lahoti(root),
}
