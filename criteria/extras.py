"""What a criterion may ask for besides the losses. It asks by naming the argument."""

import inspect

from criteria.base import Criterion

OF_A_BATCH = ("groups", "labels", "outputs", "indices", "epoch")  # for `forward`
OF_THE_DATA = ("num_groups", "group_sizes", "class_sizes", "num_examples")  # for the constructor


def named_by(kind: type[Criterion]) -> dict[str, bool]:
    """The extras that `forward` names after the losses, and whether each is required."""
    others = list(inspect.signature(kind.forward).parameters.values())[2:]  # after self and the losses
    return {each.name: each.default is each.empty for each in others if each.name in OF_A_BATCH}


def required_by(criterion: Criterion) -> list[str]:
    """Empty for a criterion that is a function of the losses alone."""
    return [name for name, is_required in named_by(type(criterion)).items() if is_required]


def require_losses_alone(criterion: Criterion, consequence: str) -> None:
    if required := required_by(criterion):
        raise ValueError(
            f"{type(criterion).__name__} needs {' and '.join(required)} besides the losses, so {consequence}"
        )
