"""The built-in data sets, on small files in their real formats. Downloads go to a server on loopback."""

import functools
import gzip
import hashlib
import http.server
import io
import os
import pickle
import struct
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from torchvision import datasets

import search_spaces
from study.core.errors import InputError
from study.data import readers
from study.data.built_in import adult, colored_mnist, qsar
from study.data.examples import Examples, Split
from study.data.options import ReadOptions
from study.planning.planner import prepare
from tests import adult_files

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 3, 32, 32), dtype=np.uint8)
LABELS = np.arange(24) % 10


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


class Python2Pickler(pickle._Pickler):
    """CIFAR was pickled by Python 2, whose strings are bytes, and by a NumPy that had numpy.core."""

    def save_string(self, text):
        raw = text.encode() if isinstance(text, str) else text
        self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)

    dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def pickled(value):
    Python2Pickler(stream := io.BytesIO(), protocol=2).dump(value)
    return stream.getvalue().replace(b"numpy._core", b"numpy.core")


def write_cifar(root, kind):
    folder, key = root / kind.base_folder, "labels" if kind is datasets.CIFAR10 else "fine_labels"
    folder.mkdir(parents=True)
    rows = [*np.split(np.arange(20), len(kind.train_list)), np.arange(20, 24)]
    for (name, _), part in zip(kind.train_list + kind.test_list, rows, strict=True):
        batch = {"data": PIXELS[part].reshape(-1, 3072), key: LABELS[part].tolist(), "coarse_labels": [0] * len(part)}
        (folder / name).write_bytes(pickled(batch))
    (folder / kind.meta["filename"]).write_bytes(pickled({kind.meta["key"]: list("abcdefghij")}))
    with tarfile.open(root / kind.filename, "w:gz") as archive:
        archive.add(folder, kind.base_folder)


def write_svhn(root):
    for split, rows in (("train", slice(20)), ("test", slice(20, 24))):
        labels = np.where(LABELS[rows] == 0, 10, LABELS[rows]).astype(np.uint8)[:, None]
        scipy.io.savemat(root / f"{split}_32x32.mat", {"X": PIXELS[rows].transpose(2, 3, 1, 0), "y": labels})


def write_mnist(root):
    for split, rows in (("train", slice(20)), ("t10k", slice(20, 24))):
        for name, array in (("images-idx3", PIXELS[rows, 0, :28, :28]), ("labels-idx1", LABELS[rows].astype("u1"))):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (root / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """Serves all four data sets, and points torchvision at them, so that no test can reach a real address."""
    folder, asked = tmp_path / "mirror", []
    (
        write_cifar(folder, datasets.CIFAR10),
        write_cifar(folder, datasets.CIFAR100),
        write_svhn(folder),
        write_mnist(folder),
    )

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
    server.folder, server.asked, server.url = folder, asked, f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for kind in (datasets.CIFAR10, datasets.CIFAR100):
        monkeypatch.setattr(kind, "url", server.url + kind.filename)
        monkeypatch.setattr(kind, "tgz_md5", md5(folder / kind.filename))
    for kind in (datasets.MNIST, datasets.FashionMNIST):
        monkeypatch.setattr(kind, "mirrors", [server.url])
        monkeypatch.setattr(kind, "resources", [(name, md5(folder / name)) for name, _ in kind.resources])
    names = {split: f"{split}_32x32.mat" for split in ("train", "test")}
    splits = {split: [server.url + name, name, md5(folder / name)] for split, name in names.items()}
    monkeypatch.setattr(datasets.SVHN, "split_list", splits)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "svhn", "mnist", "fashion_mnist"])
def test_a_data_set_is_downloaded_once_and_read_channels_first(name, mirror, tmp_path):
    examples = readers.read(name, tmp_path / "cache")
    pixels = PIXELS[:, :1, :28, :28] if "mnist" in name else PIXELS
    assert examples.splits["train"].x.dtype == np.uint8
    assert np.array_equal(examples.splits["train"].x, pixels[:20]) and np.array_equal(
        examples.splits["test"].x, pixels[20:]
    )
    assert np.array_equal(examples.splits["train"].y, LABELS[:20]) and np.array_equal(
        examples.splits["test"].y, LABELS[20:]
    )
    mirror.asked.clear()
    for root in (tmp_path / "cache", mirror.folder):  # the second holds the files as a user would put them
        assert readers.read(name, root).fingerprint() == examples.fingerprint()
    assert not mirror.asked


@pytest.mark.filterwarnings("ignore:.*(numpy.core|align)")
def test_torchvision_reads_the_same_from_those_files(mirror, monkeypatch):
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    for name in ("CIFAR10", "CIFAR100", "SVHN"):
        theirs, ours = getattr(datasets, name)(mirror.folder), readers.read(name.lower(), mirror.folder)
        assert np.array_equal([np.asarray(image).transpose(2, 0, 1) for image, _ in theirs], ours.splits["train"].x)
        assert [label for _, label in theirs] == ours.splits["train"].y.tolist()


def test_qsar_is_downloaded_and_has_outliers_only_outside_its_test_split(mirror, tmp_path, monkeypatch):
    x, y = np.arange(100, dtype=np.uint8)[:, None], -100.0 - np.arange(100)[:, None]
    scipy.io.savemat(
        mirror.folder / "qsar.mat", {"X_train": x[:70], "X_test": x[70:], "y_train": y[:70], "y_test": y[70:]}
    )
    monkeypatch.setattr(qsar, "_URL", mirror.url + "qsar.mat")
    monkeypatch.setattr(qsar, "_MD5", md5(mirror.folder / "qsar.mat"))
    file = {"dataset": {"name": "qsar", "root": str(tmp_path / "cache"), "outliers": 0.4}, "model": "linear"}
    prepared = prepare(search_spaces.load(file | {"seeds": 2, "methods": {"mean": {}}}))
    first, second = prepared.examples.values()
    assert first.fingerprint() != second.fingerprint()
    assert sorted(np.concatenate([split.x for split in first.splits.values()]).ravel()) == list(range(100))
    redrawn = {name: (len(split), np.sum(split.y != -100.0 - split.x)) for name, split in first.splits.items()}
    assert redrawn == {"train": (80, 32), "val": (10, 4), "test": (10, 0)}
    assert readers.find_again(prepared.plan.trials[1].specification.data).fingerprint() == second.fingerprint()


def test_adult_is_downloaded_or_found_packed_and_its_preset_has_four_groups(mirror, tmp_path, monkeypatch):
    adult_files.write(mirror.folder, (200, 100))
    files = {"train": ("adult.data", 200), "test": ("adult.test", 100)}
    monkeypatch.setattr(adult, "_URL", mirror.url)
    monkeypatch.setattr(adult, "_FILES", {s: (name, md5(mirror.folder / name), n) for s, (name, n) in files.items()})
    root = tmp_path / "cache"
    prepared = prepare(search_spaces.load("adult", [f"dataset.root={root}"]))
    (examples,) = prepared.examples.values()
    rows = [line.rstrip(".").split(", ") for line in (root / "adult.test").read_text().splitlines()[1:-1]]
    found = [examples.groups[group] for group in examples.splits["test"].extras["groups"]]
    assert found == [f"sex={row[9]}, income={row[14]}" for row in rows] and len(examples.groups) == 4

    mirror.asked.clear()
    text = (root / "adult.data").read_bytes()
    (root / "adult.data").unlink()
    (root / "adult.data.gz").write_bytes(gzip.compress(text))
    assert readers.find_again(prepared.plan.trials[0].specification.data).fingerprint() == examples.fingerprint()
    assert not mirror.asked
    (root / "adult.data").write_bytes(b"".join(text.splitlines(keepends=True)[:150]))
    with pytest.raises(InputError, match="has 150 rows, and should have 200"):
        readers.read("adult", root)


def test_colored_mnist_has_the_papers_shares_of_wrong_labels_and_colours():
    digits = np.arange(24_000) % 10
    images = Split(np.broadcast_to(digits[:, None, None, None] + 1, (24_000, 1, 4, 4)).astype(np.uint8), digits)
    splits = colored_mnist.splits(Examples(splits={"train": images, "test": images}, classes=()), seed=0)
    found = {}
    for name, split in splits.items():
        pixels = split.x[:, :, 0, 0]
        assert (split.x.shape[1:], set(pixels.min(1))) == ((2, 2, 2), {0})
        assert np.mean(split.y != (np.round(pixels.max(1) * 255) - 1 < 5)) == pytest.approx(0.25, abs=0.02)
        for group in set(split.extras["groups"]):
            rows = split.extras["groups"] == group
            found[name, group[-3:]] = rows.sum(), round(np.mean(pixels[rows].argmax(1) != split.y[rows]), 1)
    assert found == {
        **{("train", f"{share:.0%}"): (10_000, share) for share in (0.1, 0.2)},
        **{("val", f"{share:.0%}"): (12_000, share) for share in (0.1, 0.2)},
        ("test", "90%"): (4_000, 0.9),
    }


def test_a_pickle_cannot_run_code(mirror, tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (mirror.folder / "cifar-10-batches-py/data_batch_2").write_bytes(pickle.dumps({"data": Folder()}))
    with pytest.raises(InputError, match=r"data_batch_2 .* asks to run \w+\.mkdir"):
        readers.read("cifar10", mirror.folder)
    assert not (tmp_path / "ran").exists()


def test_eight_workers_and_a_cold_cache_then_a_cut_off_archive(mirror, tmp_path):
    root, kind, together = tmp_path / "cache", datasets.CIFAR10, threading.Barrier(8)

    def read(_):
        together.wait()
        return readers.read("cifar10", root).fingerprint()

    with ThreadPoolExecutor(8) as pool:  # each opens the lock file for itself, as a process would
        assert list(pool.map(read, range(8))) == [readers.read("cifar10", mirror.folder).fingerprint()] * 8
    requests = len(mirror.asked)
    readers.read("cifar10", tmp_path / "alone")
    assert len(mirror.asked) == 2 * requests  # eight together asked for as much as one alone
    assert [path.name for path in root.iterdir() if path.suffix != ".lock"] == [kind.filename]

    os.truncate(root / kind.filename, 30_000)
    with pytest.raises(InputError, match=f"{kind.filename} is cut off"):
        readers.read("cifar10", root)


@pytest.mark.parametrize(
    ("name", "file"),
    [("cifar100", "cifar-100-python.tar.gz"), ("svhn", "test_32x32.mat"), ("mnist", "t10k-images-idx3-ubyte.gz")],
)
def test_a_cut_off_download_leaves_nothing_and_the_next_succeeds(name, file, mirror, tmp_path):
    whole = (mirror.folder / file).read_bytes()
    (mirror.folder / file).write_bytes(whole[:1000])
    with pytest.raises(InputError, match=r"could not be downloaded.*dataset\.root"):
        readers.read(name, tmp_path / "cache")
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".lock"]
    if name != "cifar100":
        with pytest.raises(InputError, match=f"{file} is cut off"):
            readers.read(name, mirror.folder)
    (mirror.folder / file).write_bytes(whole)
    assert len(readers.read(name, tmp_path / "cache").splits["train"].x) == 20


def test_padding_centres_each_image_in_zeros(mirror):
    padded = readers.read("mnist", mirror.folder, ReadOptions(pad=32))
    assert padded.input_shape == (1, 32, 32)
    assert np.array_equal(padded.splits["test"].x[:, :, 2:30, 2:30], PIXELS[20:, :1, :28, :28])
    assert padded.splits["test"].x.sum() == PIXELS[20:, :1, :28, :28].sum()
    with pytest.raises(InputError, match="at least 28"):
        readers.read("mnist", mirror.folder, ReadOptions(pad=4))


def test_the_fingerprints_that_stored_studies_rest_on():
    assert readers.read("digits", None).fingerprint() == "51e12fdc907842ccf218bc8328e6a433"
    if Path("/usr/share/datasets/fashion-mnist").is_dir():
        assert readers.read("fashion_mnist", None).fingerprint() == "8fc6d2a7bebd5c97cbe6f1edff7351af"
