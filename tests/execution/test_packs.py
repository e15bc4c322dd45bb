"""How missing trainings are cut into packs, for CPUs and for GPUs."""

import math
import random

import pytest
import torch

from benchmarks.studies import synthetic
from study.core.plan import Goal
from study.core.records import Outcome, Record
from study.core.specification import Component
from study.execution import packs
from study.learners.cohorts.cohort import cohort_key
from tests.learners.reference import specify
from tests.stored import SPECIFICATION

CUDA, GOAL = torch.device("cuda"), Goal(epochs=2, gradient_norm=True)


@pytest.mark.parametrize(("count", "slots"), [(1, 8), (7, 2), (240, 2), (1000, 64)])
def test_packs_keep_every_slot_busy_to_the_end(count, slots):
    draw, goal = random.Random(count), Goal(epochs=9)
    costs = sorted((draw.choice([1, 3, 10]) for _ in range(count)), reverse=True)
    items = [
        packs.WorkItem(training=str(i), specification=SPECIFICATION, seed=0, epoch_cost=c, epochs_done=0)
        for i, c in enumerate(costs)
    ]
    cut = packs.cut(items, goal, slots)
    assert [item for pack in cut for item in pack] == items
    assert max(map(len, cut)) <= 16  # or a node that joins later would find nothing left
    ends = [0.0] * slots
    for pack in cut:
        ends[ends.index(min(ends))] += sum(item.cost(goal) for item in pack)
    assert max(ends) - min(ends) <= items[0].cost(goal)


def test_progress_counts_the_epochs_that_were_not_evaluated():
    record = Record(attempt="1", launch="", status="running", started=0, updated=0, history={"epoch": [0]}, reached=3)
    goal = Goal(epochs=10, every=5)
    assert packs.epochs_done(Outcome.of([record], goal), goal) == 4


def paper_items(model):
    return [
        packs.WorkItem(
            training=f"{seed}-{i}",
            specification=specify(Component("tilted", {"gamma": i}), model),
            seed=seed,
            epoch_cost=1,
            epochs_done=0,
        )
        for seed in range(5)
        for i in range(50)
    ]


def test_one_gpu_gets_whole_cohorts():
    stacks, resnets = (packs.cut(paper_items(model), GOAL, 1, gpu=True) for model in (None, "resnet18"))
    assert [(len(pack), len({item.seed for item in pack})) for pack in stacks] == [(50, 1)] * 5
    assert {len(pack) for pack in resnets} == {7, 8}


@pytest.mark.parametrize("slots", [2, 4, 10, 24, 64])
@pytest.mark.parametrize("model", [None, "resnet18", "vgg16"])
def test_several_gpus_end_together(model, slots):
    items, ends = paper_items(model), [0] * slots
    cut = packs.cut(items, GOAL, slots, gpu=True)
    assert [item for pack in cut for item in pack] == items
    for pack in cut:
        assert len({cohort_key(item.specification, item.seed, CUDA) for item in pack}) == 1
        ends[ends.index(min(ends))] += len(pack)
    least = max(1, min(8, 50 // slots)) if model is None else 1  # a smaller stack takes about as long
    assert max(ends) - min(ends) <= least
    assert min(map(len, cut)) >= least // 2


@pytest.mark.parametrize("slots", [4, 32, 64, 128])
def test_the_papers_study_ends_on_many_gpus_as_soon_as_it_can(slots):
    plan, ends = synthetic.plan(), [0] * slots
    costs = {(setting.task, setting.method): 1.0 for setting in plan.settings}
    items = packs.missing(plan, dict.fromkeys(plan.goals, Outcome()), costs)
    cut = packs.cut(items, plan.goal, slots, gpu=True)
    assert [pack[0].turn for pack in cut] == sorted(pack[0].turn for pack in cut)
    for pack in cut:
        ends[ends.index(min(ends))] += len(pack)
    assert (sum(ends), max(ends)) == (1000, math.ceil(1000 / slots))
