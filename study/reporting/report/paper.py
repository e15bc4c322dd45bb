"""The hyperparameters that Holland (2024) selected, and whether a task is that paper's experiment."""

import math
from dataclasses import dataclass

from search_spaces import paper
from search_spaces.grids import rounded
from study.core.plan import Plan, Rule, Setting
from study.core.specification import Options, Specification

SOURCE = "Table 1 of Holland, Criterion Collapse and Loss Distribution Control, ICML 2024"
_MODELS = {"cifar10": "resnet34", "cifar100": "resnet34", "fashion_mnist": "mlp", "svhn": "resnet18"}
# Mean and standard deviation, for the data sets in the order above.
_TABLE_1 = {
    ("cvar", "beta"): ((0.14, 0.15), (0.28, 0.13), (0.46, 0.13), (0.20, 0.12)),
    ("dro", "radius"): ((0.02, 0.04), (0.0, 0.0), (0.0, 0.0), (0.17, 0.20)),
    ("flooding", "theta"): ((0.05, 0.06), (0.03, 0.05), (0.01, 0.0), (0.01, 0.0)),
    ("softad", "theta"): ((0.06, 0.05), (0.15, 0.13), (0.01, 0.0), (0.19, 0.19)),
    ("tilted", "gamma"): ((0.0, 0.0), (0.0, 0.0), (0.0, 0.0), (0.0, 0.0)),
}
_EPOCHS, _BATCH_SIZE, _HIDDEN = 250, 200, [1000]
_STEP = {"lr": 0.1, "momentum": 0.9, "schedule": "constant", "factor": 0.1}  # any other key is off at 0
_SUBSET = {"subset"}


@dataclass(frozen=True)
class Published:
    mean: float
    std: float
    differences: list[str]  # how the study departs from the paper's protocol


def published(plan: Plan, task: str, method: str, parameter: str) -> Published | None:
    """None unless the method is the paper's on the paper's task, which may be cut down."""
    settings = [setting for setting in plan.settings if (setting.task, setting.method) == (task, method)]
    first = settings[0].specification
    row = _TABLE_1.get((first.criterion.name, parameter))
    if row is None or not all(_is_papers(setting.specification) for setting in settings):
        return None
    return Published(*row[list(_MODELS).index(first.data.name)], _differences(plan, settings, parameter))


def _is_papers(specification: Specification) -> bool:
    criterion, step = specification.criterion.parameters, specification.optimizer.parameters
    return (
        _MODELS.get(specification.data.name) == specification.model.name
        and not specification.model.parameters.get("pretrained")
        and not specification.data.parameters
        and specification.data.treatment.keys() <= _SUBSET
        and (specification.loss.name, specification.optimizer.name) == ("cross_entropy", "sgd")
        and all(value == _STEP[name] if name in _STEP else not value for name, value in step.items())
        and specification.batch_size == _BATCH_SIZE
        and specification.options in (Options(), Options(deterministic=True))
        and criterion.get("threshold") != "exact"
        and criterion.get("order", 2) == 2
    )


def _differences(plan: Plan, settings: list[Setting], parameter: str) -> list[str]:
    first = settings[0].specification
    seeds = {trial.seed for trial in plan.trials}
    grid, theirs = sorted(setting.values[parameter] for setting in settings), _grid(first.criterion.name, parameter)
    checks = {
        f"{plan.goal.epochs} epochs, not {_EPOCHS}": plan.goal.epochs == _EPOCHS,
        "a subset of the data": not first.data.treatment,
        "other hidden layers": all(
            s.specification.model.parameters.get("hidden", _HIDDEN) == _HIDDEN for s in settings
        ),
        "other seeds": seeds == set(paper.SEEDS),
        "other grids": len(grid) == len(theirs) and all(map(math.isclose, grid, theirs)),
        "another selection rule": plan.rule == Rule(),
    }
    return [difference for difference, agrees in checks.items() if not agrees]


def _grid(criterion: str, parameter: str) -> list[float]:
    written = paper.GRIDS[criterion][parameter]
    if isinstance(written, dict):
        first, last, count = written["linspace"]
        written = [first + (last - first) * step / (count - 1) for step in range(count)]
    return list(rounded(written))
