import pytest
import torch
from PIL import Image

from study.core.errors import InputError
from study.data import memory
from study.learners.cohorts.cohort import cohort_key
from study.store.store import Store
from study.store.watcher import Watcher
from tests.in_process import run_worker, train
from tests.streaming.studies import TWO_WORKERS, planned, results


def test_a_folder_too_large_for_memory_streams_with_the_same_identity_and_numbers(write, tmp_path, monkeypatch):
    cut = min(tmp_path.glob("images/train/3/*.png"))
    cut.write_bytes(cut.read_bytes()[:60])
    splits = {"test_noise": {"corruption": "noise", "severity": 2}}
    dataset = {"path": "./images", "pad": 10, "group": "class", "label_noise": 0.1, "subset": 100, "splits": splits}
    keys = {"dataset": dataset, "model": "mlp", "normalize": True, "crop": 1}
    in_memory = train(write(**keys), tmp_path / "in_memory")
    monkeypatch.setattr(memory, "_total_memory", lambda: 3 * 190 * 100 - 1)
    monkeypatch.setattr("study.data.corruptions.require_room", lambda *_: None)  # paths outweigh such small images
    streamed = train(write(**keys, resources=TWO_WORKERS), tmp_path / "streamed")
    assert results(streamed) == results(in_memory)
    assert [store.plan().trials[0].specification.data.streamed for store in (in_memory, streamed)] == [False, True]


def test_a_stream_is_in_no_stack_or_graph_on_a_gpu(write):
    for stream in (False, True):
        [trial] = planned(write(dataset={"path": "./images", "stream": stream}, model="mlp")).plan.trials
        assert (cohort_key(trial.specification, 0, torch.device("cuda")) is None) == stream


def test_an_image_that_goes_missing_is_named(write, tmp_path):
    [examples] = planned(write(dataset={"path": "./images", "stream": True})).examples.values()
    (path := sorted(tmp_path.glob("images/train/*/*.png"))[5]).unlink()
    with pytest.raises(InputError, match=f"image 5, {path}, cannot be read"):
        examples.stream.read(examples.stream.items)


def test_an_image_that_changes_during_a_run_fails_the_trial(write, tmp_path):
    prepared = planned(write(dataset={"path": "./images", "stream": True}, model="linear"))
    with Image.open(path := sorted(tmp_path.glob("images/train/*/*.png"))[5]) as image:
        image.putpixel((0, 0), 1)
        image.save(path)
    (store := Store(tmp_path / "out")).create()
    run_worker(prepared, store)
    [outcome] = Watcher(store, prepared.plan).outcomes().values()
    assert outcome.status == "failed"
    assert f"{path}, is not what it was when the study was planned" in outcome.record.error
