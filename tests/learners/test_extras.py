"""Trainings whose criterion sees more than the losses, against plain loops that are written from the definitions."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from study.core.plan import Goal
from study.core.specification import Component
from study.learners.cohorts.cohort import Cohort
from study.learners.gradient import GradientLearner
from tests.learners.reference import SEED, SGD, Plain, assert_identical, cross_entropy, plugin, specify, trained

DECAY = 0.01
GROUPS = 4


def means(losses, groups):
    return torch.stack([losses[groups == group].mean() for group in groups.unique()])


def group_dro(loop, outputs, labels, groups):
    losses = cross_entropy(outputs, labels)
    by_group = torch.stack([losses[groups == g].sum() / max(1, (groups == g).sum()) for g in range(GROUPS)])
    loop.q = loop.q * torch.exp(0.5 * (by_group.detach() + 2 / loop.group_sizes.sqrt()))
    loop.q = loop.q / loop.q.sum()
    return loop.q @ by_group, 1


def penalized(loop, risks, penalty):
    weight = 1 if loop.epoch == 1 else 30
    return risks.mean() + weight * penalty, weight


def vrex(loop, outputs, labels, groups):
    risks = means(cross_entropy(outputs, labels), groups)
    return penalized(loop, risks, risks.var(correction=0))


def irm(loop, outputs, labels, groups):
    factor = torch.ones((), requires_grad=True)
    risks = means(cross_entropy(outputs * factor, labels), groups)
    slopes = torch.stack([torch.autograd.grad(risk, factor, create_graph=True)[0] for risk in risks])
    return penalized(loop, risks, slopes.square().mean())


def doro(loop, outputs, labels, groups):
    rest = cross_entropy(outputs, labels).sort(descending=True).values[len(labels) // 10 :]
    return min(theta + (rest - theta).relu().mean() / 0.35 for theta in rest), 1


def focal(loop, outputs, labels, groups):
    p = outputs.softmax(1)[range(len(labels)), labels]
    return (-((1 - p) ** 2) * p.log()).mean(), 1


def gce(loop, outputs, labels, groups):
    return ((1 - outputs.softmax(1)[range(len(labels)), labels] ** 0.7) / 0.7).mean(), 1


def logit_adjusted(loop, outputs, labels, groups):
    return functional.cross_entropy(outputs + 2 * loop.class_sizes.log(), labels), 1


def tilted_groups(loop, outputs, labels, groups):
    return means(cross_entropy(outputs, labels), groups).mul(2).exp().mean().log() / 2, 1


PENALTY = {"penalty": 30, "warmup": 1}
CASES = {
    group_dro: ("group_dro", {"step": 0.5, "adjustment": 2}, {"extras": ["groups", "group_sizes"]}),
    vrex: ("vrex", PENALTY, {"extras": ["groups", "epoch", "num_groups"]}),
    irm: ("irm", PENALTY, {"extras": ["groups", "outputs", "epoch", "num_groups"]}),
    doro: ("doro", {"epsilon": 0.1, "beta": 0.65}, {}),
    focal: ("focal", {}, {}),
    gce: ("gce", {}, {}),
    logit_adjusted: ("logit_adjusted", {"tau": 2}, {"extras": ["outputs", "labels", "class_sizes"]}),
    tilted_groups: ("tilted", {"gamma": 2}, {"over": "groups"}),
}
each_case = pytest.mark.parametrize("definition", CASES, ids=lambda function: function.__name__)


def specification_of(definition, optimizer="sgd", **settings):
    name, parameters, options = CASES[definition]
    settings = SGD | {"lr": 0.02, "weight_decay": DECAY} | settings
    return specify(Component(name, parameters), optimizer=(optimizer, settings), options=options)


class Defined(Plain):
    """The penalty of weight decay is written into the objective, which the definition may then divide."""

    def __init__(self, definition, data):
        super().__init__(specify(Component("mean")), data, lr=0.02, momentum=0.9)
        self.definition, self.split, self.q = definition, data.splits["train"], torch.ones(GROUPS) / GROUPS
        self.group_sizes = self.split.extras["groups"][self.train].bincount()
        self.class_sizes = self.split.y[self.train].bincount()

    def step(self, rows):
        batch = self.split.take(torch.from_numpy(rows))
        objective, divisor = self.definition(self, self.model(batch.x.float()), batch.y, batch.extras["groups"])
        self.optimizer.zero_grad()
        ((objective + DECAY / 2 * sum(w.square().sum() for w in self.model.parameters())) / divisor).backward()
        self.optimizer.step()


@each_case
@pytest.mark.parametrize("paths", [(), ("direct",), ("batched", "graph")], ids="+".join)
def test_it_equals_a_plain_loop_on_every_path(grouped, replayed, definition, paths):
    specification = specification_of(definition)
    training = GradientLearner(specification, SEED, grouped, Goal(epochs=2), paths)
    cohort = Cohort([training])
    cohort.train_epoch()
    cohort.train_epoch()
    assert training.paths == paths
    torch.testing.assert_close(
        training.model.state_dict(), Defined(definition, grouped).run().model.state_dict(), rtol=1e-4, atol=1e-4
    )


def test_some_batch_lacks_a_group(grouped):
    source = grouped.source(specification_of(vrex), SEED)
    batches = [source.fetch(sample) for epoch in (1, 2) for sample in source.samples(epoch)]
    assert {len(batch.extras["groups"].unique()) for batch in batches} == {GROUPS - 1, GROUPS}


@each_case
def test_its_state_resumes_bit_for_bit(grouped, definition):
    specification = specification_of(definition, "sam", rho=0.05)
    resumed = GradientLearner(specification, SEED, grouped, Goal(epochs=2))
    resumed.restore(trained(specification, grouped, epochs=1).state(), epoch=1)
    resumed.train_epoch()
    assert_identical(resumed, trained(specification, grouped))


RECORDER = """
import torch, criteria
class Recorder(criteria.Criterion):
    def __init__(self, num_examples, num_groups, group_sizes, class_sizes):
        super().__init__()
        self.sizes = num_groups, group_sizes, class_sizes
        self.register_buffer("seen", torch.zeros(num_examples, 3, dtype=torch.int64))
    def forward(self, losses, indices, labels, groups, epoch, outputs):
        assert torch.allclose(losses, torch.nn.functional.cross_entropy(outputs, labels, reduction="none"))
        self.seen[indices] += torch.stack([labels, groups, epoch.expand_as(labels)], 1)
        return losses.mean()
"""


def test_a_plugin_gets_every_extra_that_it_names(grouped):
    extras = [
        "indices",
        "labels",
        "groups",
        "epoch",
        "outputs",
        "num_examples",
        "num_groups",
        "group_sizes",
        "class_sizes",
    ]
    own = specify(Component("./own.py:Recorder"), plugins=plugin(RECORDER, "Recorder"), options={"extras": extras})
    criterion = trained(own, grouped).criterion
    train = grouped.splits["train"].take(torch.from_numpy(np.sort(Plain(specify(), grouped).train)))
    labels, groups = train.y, train.extras["groups"]
    assert criterion.seen.equal(torch.stack([2 * labels, 2 * groups, torch.full_like(labels, 1 + 2)], 1))
    torch.testing.assert_close(criterion.sizes, (GROUPS, groups.bincount(), labels.bincount()))


@pytest.mark.parametrize("balance", ["groups", "classes"])
def test_balance_draws_each_equally_often_and_only_from_the_training_split(grouped, balance):
    source = grouped.source(specify(options={"balance": balance}, batch_size="full"), SEED)
    batches = [source.fetch(sample) for epoch in range(200) for sample in source.samples(epoch)]
    drawn = torch.cat([batch.labels if balance == "classes" else batch.extras["groups"] for batch in batches])
    assert (len(batches), len(drawn)) == (200, 200 * 120)
    assert (drawn.bincount() / len(drawn)).tolist() == pytest.approx(
        [1 / len(drawn.unique())] * len(drawn.unique()), abs=0.01
    )
    assert set(torch.cat([batch.indices for batch in batches]).tolist()) == set(Plain(specify(), grouped).train)
