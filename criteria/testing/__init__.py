"""A contract test for criteria: call `check_criterion` in the tests of your own criterion."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from criteria import extras
from criteria.base import Criterion
from criteria.families.groups import GroupPenalty
from criteria.testing import with_extras, with_losses

__all__ = ["check_criterion"]

_Check = Callable[..., Iterator[str]]


def check_criterion(
    criterion: Criterion, *, bound: float = 5.0, seed: int = 0, num_groups: int = 2, num_classes: int | None = None
) -> None:
    """Raise an `AssertionError` that lists every fault of `criterion`, and how to fix each.

    It checks shapes and dtypes, gradients, NaN, example weights, that no value is copied from the GPU to the CPU, that
    parameters are registered, and each property that the criterion declares. A criterion whose `forward` names extras,
    such as `groups`, is checked on batches of eight examples with cross-entropy losses: also that it copes with a
    batch that lacks a group, and that its state resumes. The checks sample losses, so passing is evidence and not
    proof. They run on copies, on the CPU, and do not change the global random state.

    Args:
        criterion: An instance, with the parameters that you mean to use.
        bound: Losses are drawn from [0, bound].
        seed: The seed of the random losses.
        num_groups: `groups` are drawn below this number.
        num_classes: The width of `outputs`. The default is the first from 2 to 1,000 that the criterion accepts.

    Example:
        >>> import criteria
        >>> check_criterion(criteria.create("cvar", beta=0.9))
        >>> check_criterion(criteria.create("group_dro", group_sizes=[90, 10]))
    """
    if not isinstance(criterion, Criterion):
        raise TypeError(f"check_criterion takes an instance of a subclass of criteria.Criterion, not {criterion!r}")
    if isinstance(criterion, GroupPenalty) and criterion.num_groups is None:
        criterion = copy.deepcopy(criterion)
        criterion.num_groups = num_groups  # as a study does
    if extras.named_by(type(criterion)):
        sizes = with_extras.Sizes(num_groups, num_classes or with_extras.accepted_width(criterion, num_groups))
        run = partial(_run_checks, with_extras.CHECKS, sizes)
    else:
        run = partial(_run_checks, with_losses.CHECKS, bound)
    # An unregistered tensor cannot be copied or moved, so nothing else can be checked while there is one.
    faults = list(_unregistered(criterion)) or list(run(criterion, seed))
    if faults:
        lines = [f"{type(criterion).__name__} breaks the contract of a criterion:", *(f"- {f}" for f in faults)]
        raise AssertionError("\n".join(lines))


def _unregistered(criterion: Criterion) -> Iterator[str]:
    for module in criterion.modules():
        for name, attribute in vars(module).items():
            members = attribute if isinstance(attribute, list | tuple) else [attribute]
            if any(isinstance(member, Tensor) and member.requires_grad for member in members):
                yield (
                    f"parameters: {name} is not registered, so no optimizer updates it. "
                    "Assign an nn.Parameter or nn.ParameterList, with no .to() after it"
                )


def _run_checks(checks: Sequence[_Check], setting: object, criterion: Criterion, seed: int) -> Iterator[str]:
    """The first fault that each check finds, under the check's name."""
    for check in checks:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            try:
                fault = next(check(copy.deepcopy(criterion).to("cpu", torch.float64), setting), None)
            except Exception as error:
                fault = f"raised {type(error).__name__}: {error}"
        if fault:
            yield f"{check.__name__.strip('_').replace('_', ' ')}: {fault}"
            if check is checks[0]:
                return  # it fails on one plain batch, and every other check would repeat that
