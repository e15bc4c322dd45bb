"""The batch source over resident tensors."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from study.core.specification import Data
from study.data import own
from study.data.examples import Split
from study.data.options import ReadOptions
from study.data.resident import Resident
from tests.stored import SPECIFICATION

ROWS = torch.arange(100)
DATA = Resident(
    splits={
        "train": Split(ROWS[:, None], ROWS % 10, {"groups": ROWS % 3}),
        "test": Split(ROWS[:7, None], ROWS[:7]),
        "test_more": Split(ROWS[:5, None], ROWS[:5]),
    },
    outputs=10,
)


def source(batch_size=32, **conditions):
    data = Data(name="rows", fingerprint="", treatment=conditions)
    return DATA.source(replace(SPECIFICATION, data=data, batch_size=batch_size), seed=1)


@pytest.mark.parametrize("conditions", [{}, {"subset": 50}])
def test_labels_extras_and_indices_belong_to_their_inputs_in_every_epoch(conditions):
    seen, batches = [], source(**conditions)
    for epoch in (1, 2):
        seen.append({})
        for batch in map(batches.fetch, batches.samples(epoch)):
            rows = batch.inputs[:, 0].long()
            assert batch.labels.equal(rows % 10) and batch.extras["groups"].equal(rows % 3)
            seen[-1].update(zip(batch.indices.tolist(), rows.tolist(), strict=True))
    assert seen[0] == seen[1] and list(seen[0]) != list(seen[1])
    assert len(seen[0]) == batches.training_size


@pytest.mark.parametrize(("batch_size", "sizes"), [(40, [40, 40]), (78, [78, 2]), (79, [79]), (200, [80])])
def test_only_a_last_batch_of_one_is_left_out(batch_size, sizes):
    assert (list(map(len, source(batch_size).samples(1))), source(batch_size).steps) == (sizes, len(sizes))


def test_the_passes_cover_every_split_once():
    sizes = [
        (name, len(e.labels if rows is None else rows)) for e in source().passes() for name, rows in e.splits.items()
    ]
    assert sizes == [("train", 80), ("val", 20), ("test", 7), ("test_more", 5)]


@pytest.mark.parametrize("conditions", [{}, {"subset": 50}, {"imbalance": 4}])
@pytest.mark.parametrize("given", [(), ("val",), ("val", "test")])
def test_each_example_is_measured_with_its_row_which_no_batch_fetches(conditions, given):
    numbers = np.arange(200)
    arrays = {name: Split(numbers[:, None], numbers % 2) for name in ("train", *given)}
    data = Resident.of(own.examples(arrays, "rows", ReadOptions(keep_together=False)), torch.device("cpu"))
    batches = data.source(replace(SPECIFICATION, data=Data(name="rows", fingerprint="", treatment=conditions)), seed=1)
    for each in batches.passes():
        assert each.extras["rows"].dtype == torch.int64
        assert each.extras["rows"].tolist() == torch.cat(list(each.chunks(1000)))[:, 0].tolist()
    assert not batches.fetch(batches.samples(1)[0]).extras
