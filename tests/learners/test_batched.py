"""The path `batched`: its arithmetic against plain loops, and its operations counted."""

from dataclasses import replace

import pytest
import torch

from benchmarks.engine import gpu, workloads
from benchmarks.engine.operations import Operations
from study.core.metrics import on_request
from study.core.plan import Goal
from study.core.specification import Component
from study.data.examples import Split
from study.data.resident import Resident
from study.learners.cohorts import checks
from study.learners.cohorts.batched import BatchedStack
from study.learners.cohorts.cohort import Cohort
from study.learners.gradient import GradientLearner
from tests.learners.reference import (
    ADAM,
    METHODS,
    OWN_OVER_GROUPS,
    SEED,
    SGD,
    Plain,
    assert_agrees,
    every_criterion,
    specify,
    trained,
    with_extras,
)

BATCHED = ("folded", "batched")
GOAL = Goal(epochs=2, gradient_norm=True)


def stacked(specifications, data, goal=GOAL, paths=BATCHED, epochs=2):
    trainings = [GradientLearner(each, SEED, data, goal, paths) for each in specifications]
    cohort = Cohort(trainings)
    for _ in range(epochs):
        cohort.train_epoch()
    assert {training.paths for training in trainings} == {paths}
    return trainings, cohort


def numbers(metrics):
    return {name: value for name, value in metrics.items() if value is not None}


def assert_as_alone(trainings, data):
    for training in trainings:
        alone = trained(training.specification, data, paths=(), gradient_norm=True)
        torch.testing.assert_close(training.state(), alone.state(), rtol=1e-3, atol=1e-4)


def test_a_step_of_fifty_mlps_is_at_most_seventy_operations():
    """With narrow hidden layers, which changes the count of no operation."""
    steps = gpu.steps(replace(gpu.SMALL, grid=workloads.GRID))
    assert [counted.names["clone"] for counted in steps.values()] == [0, 0, 0, 1]  # a regression's labels
    for counted in steps.values():
        optimizers = counted.names["_fused_sgd_"] + counted.names["_fused_adam_"]
        assert (optimizers, counted.waits) == (1, [])
        assert 40 < counted.total <= 70


@pytest.mark.parametrize(
    "keys", [{"hidden": [9, 7]}, {"hidden": []}, {"hidden": [9, 7], "single_output": True, "init": "torch"}], ids=str
)
def test_mlps_without_normalisation_train_in_a_stack_as_alone(digits, replayed, keys):
    data = Resident(splits={name: Split(s.x / 16, s.y % 2) for name, s in digits.splits.items()}, outputs=2)
    specifications = [specify(each, Component("plain_mlp", keys)) for each in METHODS[:4]]
    trainings, cohort = stacked(specifications, data, paths=("batched", "graph"))
    assert_as_alone(trainings, data)
    for training, metrics in cohort.evaluate(trainings).items():
        assert numbers(metrics) == pytest.approx(numbers(training.evaluate()), rel=1e-4)


def test_members_of_any_family_and_optimizer_train_as_plain_loops(digits):
    adam, decay = ADAM | {"weight_decay": 0.1}, SGD | {"lr": 0.05, "weight_decay": 0.1}
    others = [
        Component("cvar", {"beta": 0.8, "threshold": "learned"}),
        Component("dro", {"radius": 2, "threshold": "learned"}),
    ]
    others += [Component("cvar", {"beta": 0.83}), Component("dro", {"radius": 2}), Component("softad", {"theta": 0.2})]
    others += [Component("flooding", {"theta": 5}), Component("tilted", {"gamma": -1})]
    cases = [(each, ("sgd", SGD), {}) for each in (*METHODS, *others)]
    cases += [(each, ("sgd", decay), decay) for each in (*others, METHODS[2])]
    cases += [
        (each, ("adamw", adam), {"optimizer": torch.optim.AdamW, "lr": 0.001, "weight_decay": 0.1})
        for each in (*METHODS[1:3], others[0])
    ]
    trainings, cohort = stacked([specify(each, optimizer=optimizer) for each, optimizer, _ in cases], digits)
    evaluated = cohort.evaluate(trainings)
    for training, (*_, settings) in zip(trainings, cases, strict=True):
        plain = Plain(training.specification, digits, **settings).run()
        assert_agrees(training, plain)
        expected = plain.metrics() | {"grad_norm": sum(plain.gradient_norms) / 3}
        assert {name: evaluated[training][name] for name in expected} == pytest.approx(expected, rel=1e-4)
    with Operations() as counted:
        cohort.train_epoch()
    # In each of three steps: one call for each of three settings, and under decay another for the thresholds.
    assert (counted.names["_fused_sgd_"], counted.names["_fused_adamw_"]) == (3 * 3, 3 * 2)


def test_the_group_criteria_share_a_stack(grouped):
    optimizer = ("sgd", SGD | {"lr": 0.02, "weight_decay": 0.1, "schedule": "cosine"})
    cases = [("group_dro", {"step": 0.5, "adjustment": 2}), ("group_dro", {"step": 0.1}), ("mean", {})]
    cases += [(name, {"penalty": p, "warmup": w}) for name in ("vrex", "irm") for p, w in ((30, 1), (0.5, 0))]
    specifications = [with_extras(*each, optimizer=optimizer) for each in cases]
    specifications += [specify(METHODS[1], options={"over": "groups"})]
    assert_as_alone(
        stacked(
            specifications,
            grouped,
        )[0],
        grouped,
    )


@pytest.mark.parametrize("hidden", [[], [7]])
def test_regression_and_other_depths(digits, hidden):
    splits = {name: Split(s.x / 16, s.x.flatten(1)[:, 20:22] / 16) for name, s in digits.splits.items()}
    data, keys = Resident(splits=splits, outputs=2), {"model": Component("mlp", {"hidden": hidden})}
    keys |= {
        "loss": Component("huber"),
        "optimizer": ("sgd", SGD | {"lr": 0.01}),
        "options": {"normalize_labels": True},
    }
    goal = replace(GOAL, requested=tuple(m for m in on_request().values() if m.only_for == "regression"))
    trainings, cohort = stacked([specify(each, **keys) for each in METHODS[:3]], data, goal)
    assert_as_alone(trainings, data)
    for training, metrics in cohort.evaluate(trainings).items():
        assert numbers(metrics) == pytest.approx(numbers(training.evaluate()), rel=1e-4)


@pytest.mark.filterwarnings("error")  # vmap warns where it falls back to a loop
def test_a_stack_is_evaluated_at_once_with_each_members_own_metrics(grouped):
    goal = Goal(epochs=2, requested=tuple(on_request().values()), group_fingerprints={"train": "g"})
    wild = specify(optimizer=("sgd", SGD | {"lr": 1e30}))
    (*trainings, diverged), cohort = stacked([*map(specify, METHODS), wild], grouped, goal)
    with Operations() as counted:
        evaluated = cohort.evaluate([*trainings[1:], diverged])
    assert (evaluated.pop(diverged), list(evaluated)) == (None, trainings[1:])
    assert (counted.names["addmm"], counted.names["argmax"]) == (2, 2)  # once for each pass over the data
    for training, metrics in evaluated.items():
        alone = training.evaluate()
        assert list(metrics) == list(alone)
        assert numbers(metrics) == pytest.approx(numbers(alone), rel=1e-4)
    expected, trainings[1].evaluated = trainings[1].results()["test"], []
    cohort.evaluate(trainings)
    torch.testing.assert_close(trainings[1].results()["test"], expected)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("model", ["mlp", "plain_mlp"])
def test_a_bfloat16_stack_passes_its_check_under_a_criterion_that_picks_one_loss(digits, seed, model):
    specification = specify(
        Component("quantile", {"beta": 0.5}), Component(model, {"hidden": [16, 12]}), precision="bf16"
    )
    members = [GradientLearner(specification, seed, digits, GOAL, BATCHED)]
    checks.verify(BatchedStack(members).step, members)


def test_every_criterion_rides_in_a_stack_whose_step_never_waits_for_the_device(grouped):
    members = [GradientLearner(each, SEED, grouped, GOAL, BATCHED) for each in every_criterion()]
    stack, sample = BatchedStack(members), members[0].source.samples(1)[0]
    with Operations() as counted:
        stack.step(sample)
    assert counted.waits == []
    assert all(member.is_finite() for member in members)


def test_no_criterion_has_a_value_that_a_graph_would_freeze(grouped, replayed):
    """Over two epochs, between which the step size changes and a warm-up ends."""
    optimizer = Component("sgd", SGD | {"lr": 0.01, "weight_decay": 0.1, "schedule": "cosine"})
    cases = [each for each in every_criterion() if each.options.over == "examples"]
    cases += [with_extras(name, {"penalty": 30, "warmup": 1}) for name in ("vrex", "irm")]
    cases = [replace(each, optimizer=optimizer) for each in cases]
    captured, eager = (stacked(cases, grouped, paths=paths)[0] for paths in ((*BATCHED, "graph"), BATCHED))
    assert replayed
    torch.testing.assert_close(*([each.state() for each in side] for side in (captured, eager)), rtol=0, atol=0)


def test_a_users_criterion_over_groups_is_a_graph_that_never_waits(grouped, replayed):
    (training,), cohort = stacked([OWN_OVER_GROUPS], grouped, paths=(*BATCHED, "graph"))
    assert_as_alone([training], grouped)
    del replayed[:]
    with Operations() as counted:
        for _ in range(3):
            cohort.train_epoch()
    # Each epoch's order of examples, and its batches' groups, which are counted on the host.
    assert counted.waits == ["_unique2", "lift_fresh"] and counted.names["lift_fresh"] == 3
    assert 0 < len(replayed) < 3 * 2  # of the full batches, some lack the smallest group
