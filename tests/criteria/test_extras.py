"""Criteria that see more than the losses, outside a study."""

import pytest
import torch

import criteria
from criteria.families.groups import OverGroups
from criteria.testing import check_criterion
from tests.criteria.cases import SETTINGS, WITH_EXTRAS, doubles, each

LOSSES = doubles([0.31, 2.9, 1.17, 0.05, 4.2, 1.83, 0.77, 0.4, 0.9, 3.1])
GROUPS = torch.tensor([0, 0, 2, 2, 2, 3, 5, 5, 6, 7])  # of nine, so three are absent


class Largest(criteria.Criterion):
    def forward(self, losses):
        return losses.topk(2).values.mean(-1) + losses.std(-1)


def gradients(objective, losses, criterion):
    return objective.detach(), *torch.autograd.grad(objective, [losses, *criterion.parameters()])


@each([*SETTINGS, ("own", {}), ("doro", {"epsilon": 0.3})])
def test_over_groups_is_the_criterion_of_the_means_of_the_groups_that_are_there(name, parameters):
    criterion = (Largest() if name == "own" else criteria.create(name, **parameters)).double()
    losses = LOSSES.clone().requires_grad_()
    plain = criterion(torch.stack([losses[group == GROUPS].mean() for group in GROUPS.unique()]))
    found = OverGroups(criterion, num_groups=9)(losses, GROUPS)
    expected = gradients(plain, losses, criterion)
    torch.testing.assert_close(gradients(found, losses, criterion), expected, rtol=1e-6, atol=1e-6)


@each(list(dict(SETTINGS).items()))
def test_over_groups_reads_nothing_back_from_the_device(name, parameters):
    criterion = OverGroups(criteria.create(name, **parameters), num_groups=9).to("meta")
    losses = LOSSES.to("meta").requires_grad_()
    criterion(losses, GROUPS.to("meta")).backward()
    assert losses.grad.shape == LOSSES.shape


def test_doro_drops_the_floor_of_epsilon_times_the_batch():
    losses = torch.arange(100.0)
    assert criteria.create("doro", epsilon=0.29, beta=0)(losses) == losses[:71].mean()
    assert criteria.create("doro", epsilon=0.299, beta=0)(losses) == losses[:71].mean()
    assert criteria.create("doro", epsilon=0.295, beta=0).value(losses.double()) == pytest.approx((2415 + 35) / 70.5)


def test_group_dro_survives_huge_losses_and_gives_an_empty_group_no_weight():
    criterion = criteria.create("group_dro", step=1, group_sizes=[5, 0, 5])
    assert criterion(torch.tensor([1e6, 1.0]), groups=torch.tensor([0, 2])) == 1e6
    criterion(torch.tensor([0.0, 2e6]), groups=torch.tensor([0, 2]))
    assert criterion.q.tolist() == [0, 0, 1]


@each(WITH_EXTRAS)
def test_collapse_and_assessment_say_that_they_do_not_apply(name, parameters):
    criterion = criteria.create(name, **parameters)
    with pytest.raises(ValueError, match="besides the losses, so the collapse check does not apply"):
        criteria.check_collapse(criterion)
    with pytest.raises(ValueError, match="besides the losses, so it has no value"):
        criteria.assess(LOSSES, criterion)


class DividesByZero(criteria.Criterion):
    def forward(self, losses, groups):
        members = torch.nn.functional.one_hot(groups, 2).to(losses.dtype)
        return (losses @ members / members.sum(0)).max()


class Forgets(criteria.Criterion):
    steps = 0

    def forward(self, losses, epoch):
        self.steps += 1
        return losses.mean() * self.steps


class Waits(criteria.Criterion):
    def forward(self, losses, groups):
        return torch.stack([losses[groups == group].mean() for group in groups.unique()]).max()


class Scribbles(criteria.Criterion):
    def forward(self, losses, indices):
        return (losses * indices.add_(1)).mean()


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (DividesByZero, "finite results: .* only one group"),
        (Forgets, "state: .* would not resume"),
        (Waits, "device: "),
        (Scribbles, "side effects: forward changed indices"),
    ],
)
def test_the_contract_check_finds_each_fault(kind, fault):
    with pytest.raises(AssertionError, match=fault):
        check_criterion(kind())


@pytest.mark.parametrize("name", ["vrex", "irm"])
def test_the_contract_check_supplies_the_number_of_groups(name):
    criterion = criteria.create(name, penalty=10)
    check_criterion(criterion)
    assert criterion.num_groups is None
