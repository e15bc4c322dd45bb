from pathlib import Path

import pytest
import torch
import torchvision

import study
from study.core.errors import InputError
from study.learners import components
from tests.in_process import train
from tests.streaming.studies import TWO_WORKERS, planned, results, source


def reading(freeze=False, as_dict=True, **keys):
    dataset = {"name": "./mine.py:tokens", "as_dict": as_dict}
    return {"dataset": dataset, "model": {"name": "./mine.py:Reader", "freeze": freeze}, **keys}


@pytest.mark.parametrize("as_dict", [False, True])
def test_integers_and_dicts_reach_the_model_as_they_are(write, tmp_path, as_dict):
    train(write(**reading(as_dict=as_dict, epochs=8, optimizer="sam", metrics=["auc"])), tmp_path / "out")
    assert study.load(tmp_path / "out").trials()["test_acc"].tolist() == [1.0]


@pytest.mark.parametrize("freeze", [True, "body"])
def test_freeze_trains_the_head_as_torch_would_and_stores_no_frozen_weight(write, tmp_path, freeze):
    optimizer = {"name": "adamw", "lr": 0.1, "weight_decay": 0.1}
    file = write(**reading(freeze, as_dict=False, optimizer=optimizer, batch_size="full", epochs=3))
    trial_id, _, checkpoint = results(train(file, tmp_path / "out"))
    assert {"model.head.weight", "optimizer.mean.1"} <= checkpoint.keys()
    assert not {"model.body.0.weight", "model.body.1.weight", "optimizer.mean.2"} & checkpoint.keys()

    specification, batches = planned(file).plan.trials[0].specification, source(file)
    torch.manual_seed(0)
    expected = components.model(specification, (3,), 2).eval()
    adam = torch.optim.AdamW(expected.head.parameters(), lr=0.1, weight_decay=0.1)
    for _ in range(3):
        batch = batches.fetch(batches.samples(1)[0])
        adam.zero_grad()
        torch.nn.functional.cross_entropy(expected(batch.inputs), batch.labels).backward()
        adam.step()
    found = study.load(tmp_path / "out").model(trial_id, trust_code=True)
    torch.testing.assert_close(found.state_dict(), expected.state_dict())


def test_a_frozen_model_resumes_but_not_on_other_pretrained_weights(write, tmp_path):
    whole = results(train(write(**reading(True)), tmp_path / "whole"))
    train(write(**reading(True, epochs=1)), tmp_path / "parts")
    file = write(**reading(True, resources=TWO_WORKERS))
    assert results(train(file, tmp_path / "parts")) == whole
    weights = torch.load(tmp_path / "body.pt")
    weights["1.bias"] += 0.01
    torch.save(weights, tmp_path / "body.pt")
    with pytest.raises(InputError, match=r"frozen weights are not those .* body\.1\.bias"):
        study.load(tmp_path / "parts").model(whole[0], trust_code=True)
    # A question that the stored outputs answer needs no weights.
    assert study.evaluate(file, tmp_path / "parts")["test_loss"].item() == pytest.approx(whole[1]["test_loss"][-1])


def test_debug_gives_the_numbers_of_a_frozen_model_on_dicts(write, tmp_path):
    file = write(**reading(True))
    train(file, tmp_path / "out")
    stored = study.load(tmp_path / "out").trials()["val_loss"].item()
    assert study.debug(file, progress=False)["val_loss"].iloc[-1] == stored


@pytest.mark.slow
@pytest.mark.skipif(not Path("/usr/share/games/fortunes/law").exists(), reason="needs Debian's package fortunes")
def test_the_text_example_beats_the_commonest_topic_in_one_epoch():
    pytest.importorskip("transformers")
    file = Path(__file__).parents[2] / "examples" / "text" / "topics.yaml"
    history = study.debug(file, method="cvar", set=["epochs=1"], progress=False)
    assert history["test_acc"].iloc[-1] > 0.7  # the commonest has 21%


def test_a_pretrained_classifier_keeps_all_but_its_head(write, tmp_path, monkeypatch):
    stock = torchvision.models.shufflenet_v2_x0_5().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: stock)
    model = {"name": "shufflenet_v2_x0_5", "pretrained": True, "freeze": True}
    file = write(dataset={"path": "./images", "subset": 20}, model=model, normalize=False, epochs=1)
    trial_id, _, checkpoint = results(train(file, tmp_path / "out"))
    assert [name for name in checkpoint if name.endswith("weight")] == ["model.fc.weight"]
    found = study.load(tmp_path / "out").model(trial_id, trust_code=True).state_dict()
    changed = [name for name in stock if not torch.equal(stock[name], found[name])]
    assert changed == ["conv1.0.weight", "fc.weight", "fc.bias"]  # the first is summed, for grey images


def test_freeze_is_an_axis_and_is_in_no_identity_when_it_is_off(write, tmp_path):
    methods = {"mean": {"model.freeze": [False, True, "body"]}}
    trials = planned(write(**reading(methods=methods))).plan.trials
    assert len({trial.training for trial in trials}) == 3
    assert planned(write(**reading() | {"model": "./mine.py:Reader"})).plan.trials[0].training == trials[0].training
    (tmp_path / "own.py").write_text("from torch import nn\ndef model(freeze):\n    return nn.Linear(64, 10)")
    with pytest.raises(study.InputError, match="as in own_freeze"):
        planned(write(dataset="digits", model={"name": "./own.py:model", "freeze": 0.5}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (reading("bdy"), "no module 'bdy': did you mean 'body'"),
        (reading(["body", "head"]), "leaves no weight to train"),
        (reading("body.2"), "no weight to freeze"),
        (reading(0.5), "must be true, false, or modules' names"),
        (reading(normalize=True), "dicts, and normalize is for one tensor"),
        ({"model": {"name": "resnet18", "freeze": True}}, "add pretrained: true"),
    ],
)
def test_what_cannot_be_frozen_or_scaled_is_refused(write, keys, message):
    with pytest.raises(InputError, match=message):
        study.plan(write(**keys))
