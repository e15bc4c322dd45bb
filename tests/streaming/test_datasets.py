import multiprocessing
import pickle
import random
import runpy
from collections import defaultdict
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import study
from study.checks.estimate import estimate
from study.core.errors import InputError
from study.data import readers
from study.data.streaming import scan, seeding
from tests.in_process import train
from tests.streaming.studies import TWO_WORKERS, planned, results, source

ITEMS = """
import time
import numpy as np, torch
from PIL import Image
from torch.utils.data import *

class Items(Dataset):
    def __init__(self, item=lambda i: (torch.full((2,), i / 7), i % 2), size=40):
        self.item, self.size, self.targets = item, size, [i % 2 for i in range(size)]
    def __len__(self):
        return self.size
    def __getitem__(self, i):
        return self.item(i)

class Lines(Items):
    file = None
    def __getitem__(self, i):
        self.file = self.file or open("lines", "rb", buffering=0)
        self.file.seek(i)
        time.sleep(0.001)
        return torch.tensor([float(self.file.read(1)[0])]), i % 2

one, own = torch.ones(2), np.random.default_rng(0)
def load():
    return """


@pytest.fixture
def returning(write, tmp_path):
    def study_file(result, dataset=(), **keys):
        (tmp_path / "items.py").write_text(ITEMS + result)
        return write(**{"dataset": {"name": "./items.py:load", **dict(dataset)}, "model": "linear"} | keys)

    return study_file


def test_workers_and_resuming_change_no_bit(write, tmp_path):
    keys = {"optimizer": "sam", "normalize": True, "flip": True, "balance": "groups"}
    whole = results(train(write(**keys), tmp_path / "whole"))
    train(write(**keys, epochs=1), tmp_path / "parts")
    assert results(train(write(**keys, resources=TWO_WORKERS), tmp_path / "parts")) == whole
    assert study.load(tmp_path / "parts").rerun(whole[0], trust_code=True).identical
    assert not multiprocessing.active_children()


def test_groups_and_further_splits_have_the_metrics_of_the_users_own_loop(write, tmp_path):
    dataset = {"name": "./mine.py:files", "further": True, "splits": {"test_dark": "./dark.py:dark"}}
    (tmp_path / "dark.py").write_text("def dark(x):\n    return x / 2")
    file = write(dataset=dataset, metrics=["worst_group_loss"], methods={"group_dro": {}})
    train(file, tmp_path / "out")
    done = study.load(tmp_path / "out")
    [row] = done.trials().to_dict("records")
    with chdir(tmp_path):
        inputs, labels, groups = next(
            iter(torch.utils.data.DataLoader(runpy.run_path("mine.py")["files"]()["test"], 99))
        )
    model, labels = done.model(row["trial_id"], trust_code=True), torch.tensor([int(label[-1]) for label in labels])
    losses, dark = (torch.nn.functional.cross_entropy(model(x), labels, reduction="none") for x in (inputs, inputs / 2))
    assert row["test_loss"] == pytest.approx(losses.mean().item())
    assert row["test_few_loss"] == pytest.approx(losses[:20].mean().item())
    assert row["test_dark_loss"] == pytest.approx(dark.mean().item())
    assert row["test_worst_group_loss"] == pytest.approx(max(losses[groups == g].mean().item() for g in (0, 1)))
    assert study.evaluate(file, tmp_path / "out")["test_few_loss"].tolist() == [row["test_few_loss"]]


def test_augmentation_follows_the_seed_the_epoch_and_the_example(returning):
    def draws(seed=0, epoch=1, **keys):
        items = "Items(lambda i: (torch.tensor([i + %d, torch.rand(()), np.random.rand()]), i %% 2))"
        splits = f"dict(train={items % 0}, val={items % 40}, test={items % 80})"
        file = returning(splits, {"random_test": True}, **keys)
        batches, found = source(file, seed), defaultdict(list)
        for sample in batches.samples(epoch):
            for index, *drawn in batches.fetch(sample).inputs.tolist():
                found[index] += drawn
        return found

    first = draws()
    assert draws(batch_size=4) == first
    every = [value for each in (first, draws(seed=1), draws(epoch=2)) for drawn in each.values() for value in drawn]
    assert len(set(every)) == 3 * 40 * 2
    balanced = draws(balance="classes")
    assert max(map(len, balanced.values())) > 2
    assert all(drawn[:2] == first[index] and len(set(drawn)) == len(drawn) for index, drawn in balanced.items())


def test_a_generator_that_one_rare_item_draws_from_is_seeded_too():
    def read(index):
        return (random.random(), torch.rand(()).item()) if index == 7 else None

    used, before = set(), random.getstate()
    assert seeding.each_seeded(read, [1, 2], [5, 6], used) == [None, None]
    assert not used
    expected = random.Random(9).random(), torch.rand((), generator=torch.Generator().manual_seed(9)).item()
    assert seeding.each_seeded(read, [6, 7], [8, 9], used) == [None, expected]
    assert (len(used), random.getstate()) == (2, before)


def test_train_eval_is_measured_in_place_of_the_augmented_items(write, caplog):
    def measured(**arguments):
        batches = source(write(dataset={"name": "./mine.py:files", "random_test": True, **arguments}))
        return torch.cat(list(batches.passes()[0].chunks(1000)))

    assert torch.equal(measured(), measured(noise=0.0, measured=False))
    assert "fixed draw" not in caplog.text
    assert not torch.equal(measured(measured=False), measured())
    assert "train are random, so they will be measured on one fixed draw" in caplog.text


def test_the_fingerprint_sees_items_and_augmentation_but_not_what_is_only_measured(write, tmp_path):
    def identity(**arguments):
        return planned(write(dataset={"name": "./mine.py:files", **arguments})).plan.trials[0].training

    first = identity()
    assert identity(further=True) == first
    assert identity(noise=0.11) != first
    with Image.open(path := max(tmp_path.glob("images/train/*/*.png"))) as image:
        image.putpixel((0, 0), 1)
        image.save(path)
    assert identity() != first


@pytest.mark.parametrize(("label", "read"), [("i % 2", 2), ("1 - i % 2", 40)])
def test_a_large_dataset_is_sampled_on_request_if_its_targets_are_its_labels(returning, monkeypatch, label, read):
    monkeypatch.setattr(scan, "_MOST_READ_WHOLE", 30)
    monkeypatch.setattr(scan, "_SAMPLED", 2)
    items = f"Subset(Items(lambda i: (one * i, {label}), 50), range(1, 41))"
    prepared = planned(returning(f"{items}, Items()", {"sampled_fingerprint": True}))
    [examples], data = prepared.examples.values(), prepared.plan.trials[0].specification.data
    assert np.count_nonzero(examples.stream.digests) == read
    assert examples.splits["train"].y.tolist() == [eval(label) for i in range(1, 41)]
    assert readers.find_again(data).fingerprint() == data.fingerprint


def test_an_edit_to_any_item_of_a_large_dataset_is_seen(returning, monkeypatch):
    monkeypatch.setattr(scan, "_MOST_READ_WHOLE", 30)
    monkeypatch.setattr(scan, "_SAMPLED", 2)
    files = (returning(f"Items(lambda i: (one * i + (i == {edited}), i % 2))") for edited in (None, 17))
    assert len({planned(file).plan.trials[0].training for file in files}) == 2


NOISY = "Items(lambda i: (one * i + torch.rand(2), i % 2))"
FAR = "Items(lambda i: (one * (i + 50), i % 2))"


@pytest.mark.parametrize(
    ("result", "message", "cured"),
    [
        (NOISY, "train are augmented at random", f"dict(train={NOISY}, train_eval=Items())"),
        (f"dict(train={NOISY}, val=Items())", "'train_eval': plain", None),
        (f"{NOISY}, Items()", "'train_eval': plain", None),
        (f"dict(train={NOISY}, val={FAR}, test=Items())", "'train_eval': plain", None),
        (f"Items() + {NOISY}, {FAR}", "'train_eval': plain", None),
        (f"dict(train=Items(), val={NOISY}, test={FAR})", "take the augmentation out of val", None),
        (f"dict(train=Items(), test={FAR}, test_late={NOISY})", "take the augmentation out of test_late", None),
        (f"random_split({NOISY}, [30, 10])", "take the augmentation out of test", None),
        (f"dict(train={NOISY}, train_eval={NOISY})", "take the augmentation out of train_eval", None),
        ("Items(lambda i: (one * i + (torch.rand(()) < 0.01), i % 2), 500)", "train are augmented", None),
    ],
)
def test_no_split_is_measured_augmented_unasked(returning, result, message, cured):
    with pytest.raises(InputError, match=f"{message}.*random_test: true"):
        planned(returning(result))
    data = planned(returning(result, {"random_test": True})).plan.trials[0].specification.data
    del data.parameters["random_test"]  # as an earlier release stored it
    assert readers.find_again(data).fingerprint() == data.fingerprint
    if cured:
        [examples] = planned(returning(cured)).examples.values()
        test = examples.splits["test"].x
        assert torch.equal(test.read(test.items).inputs[:, 0], torch.tensor(test.items / 7).float())


def test_an_augmented_study_of_an_earlier_release_reruns_exports_and_goes_on(returning, tmp_path, monkeypatch):
    with monkeypatch.context() as release:
        read = scan.read
        release.setattr(scan, "read", lambda *given: read(*given[:3], replace(given[3], random_test=True)))
        trial = train(returning(f"{NOISY}, {FAR}"), tmp_path / "out").plan().trials[0]
    assert study.load(tmp_path / "out").rerun(trial.id, trust_code=True).identical
    study.load(tmp_path / "out").export(trial.id, tmp_path / "model", trust_code=True)
    assert planned(returning(f"{NOISY}, {FAR}", {"random_test": True})).plan.trials[0].training == trial.training


@pytest.mark.parametrize("seeds", [None, np.arange(150)], ids=["measured", "trained"])
@pytest.mark.parametrize("change", [np.fliplr, lambda pixels: pixels ^ (np.arange(64) == 9).reshape(8, 8)])
def test_an_item_that_is_mirrored_or_barely_changed_during_a_run_is_named(write, tmp_path, seeds, change):
    [examples] = planned(write(dataset={"name": "./mine.py:files", "noise": 0.0, "measured": False})).examples.values()
    examples.stream.read(np.arange(150), seeds)
    path = sorted(tmp_path.glob("images/train/*/*.png"))[3]
    with Image.open(path) as image:
        Image.fromarray(change(np.asarray(image))).save(path)
    with pytest.raises(InputError, match="item 3 of train is not what it was"):
        examples.stream.read(np.arange(150), seeds)


def test_regression_trains_on_the_label_that_the_augmentation_gives(returning):
    file = returning("Items(lambda i: ((x := torch.rand(2)), 2 * x[0]))", {"regression": True, "random_test": True})
    batch = (batches := source(file)).fetch(batches.samples(1)[0])
    assert torch.equal(batch.labels, 2 * batch.inputs[:, :1])


def test_workers_do_not_share_a_file_that_the_dataset_opens_at_its_first_item(returning, tmp_path):
    (tmp_path / "lines").write_bytes(bytes(range(40)))
    results(train(returning("Lines()", resources=TWO_WORKERS, batch_size=4, epochs=1), tmp_path / "out"))


@pytest.mark.parametrize("resources", [{}, TWO_WORKERS])
def test_an_unreadable_item_is_named(write, tmp_path, resources):
    sorted(tmp_path.glob("images/test/*/*.png"))[17].write_text("cut off")
    with pytest.raises(InputError, match=r"item 17 of test cannot be read: Unident.*\n.*mine.py, line \d+: x = torch"):
        planned(write(resources=resources))


def test_another_process_calls_the_function_again_and_notices_other_data(write, tmp_path):
    [examples] = planned(write()).examples.values()
    sent, items = pickle.dumps(examples), np.arange(150)
    assert torch.equal(pickle.loads(sent).stream.read(items).inputs, examples.stream.read(items).inputs)
    paths = sorted(tmp_path.glob("images/train/*/*.png"))
    paths[3].write_bytes(paths[4].read_bytes())
    with pytest.raises(InputError, match="item 3 of train_eval is not what it was"):
        pickle.loads(sent).stream.read(items)
    paths[3].unlink()
    with pytest.raises(InputError, match=r"sizes .*149.* here, and gave .*150"):
        pickle.loads(sent).stream.read(items)


def test_the_estimate_counts_the_reading(returning, monkeypatch):
    monkeypatch.setattr("study.checks.estimate._SECONDS_MEASURED", 0.001)
    prepared = planned(returning("Items(lambda i: (time.sleep(0.001) or one * i, i % 2), 20)", epochs=10_000))
    seconds = estimate(prepared, [prepared.plan.trials[0].id]).seconds
    assert seconds > 10_000 * (12 + 20) * 0.001


@pytest.mark.parametrize(
    ("result", "keys", "message"),
    [
        ("DataLoader(Items())", {}, "return its .dataset"),
        ("ChainDataset([])", {}, "cannot be read by index"),
        ("Items(), Items(), Items()", {}, "returned 3 values"),
        ("dict(train=Items(), valid=Items())", {}, "cannot be called 'valid'"),
        ("dict(train=Items(), x_test=one)", {}, "a Tensor for x_test, beside a Dataset"),
        ("dict(test=Items())", {}, "no Dataset called train"),
        ("Items(), Items(size=0)", {}, "Dataset for test is empty"),
        ("Items(lambda i: dict(x=one, y=0))", {}, r"item 0 of train is a dict: return \(x, y\)"),
        ("Items(lambda i: (Image.new('L', (2, 2)), 0))", {}, "ToTensor"),
        ("Items(lambda i: (torch.ones(2 + (i == 5)), 0))", {}, r"item 5 of train is float32 of shape \(3,\)"),
        ("Items(lambda i: (one / (i - 9), i % 2))", {}, "item 9 of train holds NaN"),
        ("Items(lambda i: (one, i % 2 or 'a'))", {}, "labels that cannot be used"),
        ("Items(lambda i: (one, i / 2))", {}, "add regression: true"),
        ("Items(lambda i: (one, i % 2, 0)[: 2 + i % 2])", {}, "only 20 of the 40 items of train have a group"),
        ("Items(lambda i: (own.random(2), i % 2))", {}, "differs each time"),
        ("Items(lambda i: (one, np.random.randint(2)))", {}, "an augmentation must keep an item's class"),
        ("dict(train=Items(), train_eval=Items(size=30))", {}, "train has 40 items and train_eval 30"),
        ("dict(train=Items(), train_eval=Items(lambda i: (one, 0)))", {}, "item 1 of train has the label 1, and in"),
        (
            "dict(train=Items(), train_eval=Subset(Items(), [*range(2, 40), 0, 1]))",
            {},
            "at another place in train_eval",
        ),
        ("Items(lambda i: (dict(a=one), i % 2))", {}, "dicts, and the model linear takes one tensor"),
        ("Items(lambda i: (torch.ones(3, 4, 4), i % 2))", {"normalize": "imagenet"}, "is for bytes"),
        ("Items(lambda i: (torch.ones(3, 4, 4), i % 2))", {"dataset": {"pad": 6}}, "pad does not apply"),
        ("Items()", {"resources": {"loader_workers": 2}}, "write cpu: 3"),
    ],
)
def test_what_cannot_stream_is_refused_with_its_cure(returning, result, keys, message):
    with pytest.raises(InputError, match=message):
        study.plan(returning(result, **keys))
