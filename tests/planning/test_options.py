"""Models and training options as a study file gives them."""

import numpy as np
import pytest

import criteria
import search_spaces
from search_spaces import paper
from study.core.errors import InputError
from study.planning.planner import prepare

FILE = {"name": "s", "dataset": "digits", "model": {"hidden": 8}, "seeds": 1, "epochs": 2, "methods": {"mean": {}}}


def identity(**changes):
    return prepare(search_spaces.load(FILE | changes)).plan.trials[0].training


def test_an_option_is_in_the_identity_unless_it_has_its_default():
    defaults = {"normalize": False, "crop": 0, "flip": False, "deterministic": False, "evaluate_every": 2}
    assert identity(**defaults, optimizer={"weight_decay": 0, "schedule": "constant", "warmup": 0}) == identity()
    optimizers = ["adam", "adamw", "sam", {"weight_decay": 0.1}, {"warmup": 1}, {"nesterov": True}, {"noise": 1}]
    changes = [{}, {"normalize": True}, {"precision": "bf16"}, {"deterministic": True}, {"model": "linear"}]
    changes += [{"optimizer": each} for each in optimizers]
    assert len({identity(**each) for each in changes}) == len(changes)


@pytest.mark.parametrize(
    ("optimizer", "spans"),
    [({"schedule": "cosine"}, True), ({"schedule": "linear"}, True), ({"schedule": "step", "milestones": 1}, False)],
)
def test_the_epochs_are_in_the_identity_only_of_a_schedule_that_spans_them(optimizer, spans):
    assert (identity(optimizer=optimizer) != identity(optimizer=optimizer, epochs=3)) == spans


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "resnet43"}, "unknown model 'resnet43': did you mean 'resnet"),
        ({"model": "resnet18"}, r"resnet18 takes images .* shape \(64,\)"),
        ({"model": {"name": "resnet18", "pretrained": 2}}, "pretrained.* must be true, false, or the name"),
        ({"optimizer": {"name": "adam", "momentum": 0.9}}, "momentum"),
        ({"optimizer": {"schedule": "step"}}, "needs milestones"),
        ({"optimizer": {"milestones": [3]}}, "add 'schedule: step'"),
        ({"optimizer": {"momentum": 0, "nesterov": True}}, "nesterov.* needs a momentum"),
        ({"normalize": "zscore"}, "normalize.* must be true, false or imagenet"),
        ({"normalize": "ImageNet"}, "is for images"),
        ({"crop": 2}, "crop and flip are for images"),
        ({"crop": True}, "crop.* must be a number"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(changes, message):
    with pytest.raises((InputError, search_spaces.StudyFileError), match=message):
        identity(**changes)


@pytest.mark.parametrize(
    ("model", "message"),
    [("squeezenet1_0", "a trial step failed.*too small"), ({"name": "resnet18", "pretrained": "v9"}, "IMAGENET1K_V1")],
)
def test_a_classifier_that_cannot_run_is_refused_before_anything_starts(tmp_path, model, message):
    x, y = np.zeros((10, 3, 8, 8), np.uint8), np.arange(10) % 2
    np.savez(tmp_path / "tiny.npz", x=x, y=y)
    with pytest.raises(InputError, match=message):
        identity(dataset={"path": str(tmp_path / "tiny.npz")}, model=model)


def test_the_presets_are_the_papers_protocol():
    tasks = {"cifar10": "resnet34", "cifar100": "resnet34", "fashion_mnist": "mlp", "svhn": "resnet18"}

    def outline(space):
        points = [
            (
                p.task,
                p.method,
                {name: round(value, 9) for name, value in p.parameters.items() if name != "threshold"},
                p.recipe.model,
                p.recipe.optimizer,
                p.recipe.steps,
            )
            for p in space.points
        ]
        return points, space.file.seeds, space.file.epochs

    whole = search_spaces.load("paper")
    assert (len(whole.points) * len(paper.SEEDS), {p.task: p.recipe.model.name for p in whole.points}) == (1000, tasks)
    assert {p.parameters.get("threshold") for p in whole.points if p.method in ("cvar", "dro")} == {"learned"}
    assert outline(whole) == outline(search_spaces.load({"name": "s", "tasks": [{"dataset": name} for name in tasks]}))
    for name in ("cifar10", "cifar100", "svhn"):
        assert outline(search_spaces.load(name)) == outline(search_spaces.load({"name": "s", "dataset": name}))


def test_the_posters_preset_scores_each_model_under_the_risks_that_it_trains():
    space = search_spaces.load("risk-functionals")
    trained = [criteria.create(point.criterion, **point.parameters).describe() for point in space.points]
    assert trained[:3] == ["mean", "mean of the worst 5%", "mean of the worst 70%"]
    scored = [dict(written) for written in space.file.risks.values()]
    assert [criteria.create(each.pop("criterion", "human_aligned"), **each).describe() for each in scored] == trained[
        1:
    ]
    assert {(point.recipe.model.name, point.recipe.optimizer.noise) for point in space.points} == {("vgg16", 1)}
