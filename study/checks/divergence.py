"""Tries the first steps of a few trainings. If they blow up, it looks for a step size at which they do not."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import torch
import yaml
from torch import Tensor

from search_spaces import schema
from study.checks import dry_run
from study.core.plan import Trial
from study.core.specification import Specification
from study.core.splits import TRAIN
from study.execution.packs import Prepared
from study.learners.gradient import GradientLearner

_STEPS, _STEPS_TO_CONFIRM, _STEPS_BETWEEN_LOOKS = 20, 60, 5
# A loss that is this many times the first has blown up. Sound trainings on raw pixels reach tens of thousands.
_BLOWN_UP = 1e6
_CALM = 100  # at the step size that is advised, no loss passes this many times the first
_MARGIN = 2  # it must also hold at this many times that step size, for the seeds and settings that are not tried
_STEP_SIZES = [float(f"{digit}e{power}") for power in range(1, -9, -1) for digit in (3, 1)]
# Of the processor, for the whole study. After the first no training is begun, and after the second no step.
_SECONDS_TO_FIND, _MOST_SECONDS_TO_FIND, _SECONDS_TO_CURE = 1.0, 3.0, 20.0
_MOST_PARAMETERS = 2_000_000  # a larger model's step takes too long on a CPU
_OWN_KEYS = {"optimizer", "optimizer.lr", "normalize", "normalize_labels"}


def advice(prepared: Prepared, missing: Collection[str]) -> Iterator[str]:
    """A warning for each task, or method with an optimizer of its own, whose `missing` trials would blow up."""
    places: dict[tuple[str, str | None], list[Trial]] = defaultdict(list)
    for trial in prepared.plan.trials:
        setting = trial.setting
        if _can_be_tried(trial, prepared) and not _draws_step_size(prepared, setting.method):
            places[setting.task, setting.method if setting.values.keys() & _OWN_KEYS else None].append(trial)
    places = {place: trials for place, trials in places.items() if any(trial.id in missing for trial in trials)}
    end = time.thread_time() + _MOST_SECONDS_TO_FIND
    blown = {}
    for place, trials in places.items():
        enough = min(end, time.thread_time() + _SECONDS_TO_FIND / len(places))
        for trial in _extremes([trial for trial in trials if trial.id in missing]):
            if time.thread_time() < enough and not all(x < _BLOWN_UP for x in _growth(prepared, trial, _STEPS, end)):
                blown[place] = trial
                break
    # A method with an optimizer of its own has one step size for all tasks, so it gets one warning.
    together: dict[tuple[str | None, str | None], list[tuple[str, str | None]]] = defaultdict(list)
    for task, method in blown:
        together[None if method else task, method].append((task, method))
    for (_, method), own in together.items():
        # Those that blew up go first, as they rule out most step sizes at once.
        first = [blown[place] for place in own]
        tried = [*first, *(trial for place in own for trial in _extremes(places[place]) if trial is not blown[place])]
        lr = _find_step_size(prepared, tried, time.thread_time() + _SECONDS_TO_CURE / len(together))
        yield _message(prepared, first[0], lr, ", ".join(task for task, _ in own), method)


def _draws_step_size(prepared: Prepared, method: str) -> bool:
    """A good range has steps that are too large, and the advice to fix one method's step would make a search unfair."""
    search = prepared.plan.search
    return search is not None and search.draws > 0 and "optimizer.lr" in search.axes[method]


def _can_be_tried(trial: Trial, prepared: Prepared) -> bool:
    """A user's criterion is not: it may keep a state outside the training, and a crash in it would end the driver."""
    specification = trial.specification
    examples = len(prepared.examples[specification.data.key].splits[TRAIN])
    parameters = prepared.costs[trial.setting.task, trial.setting.method] / examples
    is_built_in = specification.is_default and specification.criterion.name not in specification.plugins
    return is_built_in and parameters <= _MOST_PARAMETERS


def _extremes(trials: Sequence[Trial]) -> list[Trial]:
    """Of each method, the last setting with its largest step size. Then of each, the first."""
    methods: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        methods[trial.setting.method].append(trial)
    ends = [max(each[::-1], key=_lr) for each in methods.values()] + [max(each, key=_lr) for each in methods.values()]
    return list({trial.training: trial for trial in ends}.values())


def _lr(trial: Trial) -> float:
    return float(trial.specification.optimizer.parameters["lr"])


def _find_step_size(prepared: Prepared, trials: Sequence[Trial], deadline: float) -> float | None:
    for lr in (each for each in _STEP_SIZES if each < _lr(trials[0])):
        for trial, margin in itertools.product(trials, (_MARGIN, 1)):
            slower = _with_step_size(trial.specification, margin * min(lr, _lr(trial)))
            growth = _growth(prepared, trial, _STEPS_TO_CONFIRM, deadline, slower)
            is_calm = all(each < _CALM for each in growth)
            if time.thread_time() > deadline:  # it is enough that the one that blew up was cured
                return lr if is_calm and trial is not trials[0] else None
            if not growth or not is_calm:
                break
        else:
            return lr
    return None


def _with_step_size(specification: Specification, lr: float) -> Specification:
    optimizer = specification.optimizer
    return replace(specification, optimizer=replace(optimizer, parameters=optimizer.parameters | {"lr": lr}))


def _growth(
    prepared: Prepared, trial: Trial, steps: int, deadline: float, changed: Specification | None = None
) -> list[float]:
    """The mean loss on the first batch after every few steps, as a multiple of what it was. It ends at a blow-up.

    It is empty if a step raises an error, which the trial itself will report.
    """
    specification, goal = changed or trial.specification, prepared.plan.goal_of(trial)
    found: list[float] = []
    examples = prepared.examples[specification.data.key]
    with dry_run.configured(replace(specification, precision="float32"), trial.seed, examples, goal) as dry:
        try:
            training = dry.default_learner()
            steps, first = min(steps, goal.epochs * training.source.steps), training.source.samples(1)[0]
            start = abs(_mean_loss(training, first))
            for step, sample in enumerate(itertools.islice(_samples(training), steps), 1):
                training.step(sample)
                is_late = time.thread_time() > deadline
                if step % _STEPS_BETWEEN_LOOKS == 0 or step == steps or is_late:
                    # A loss may start near 0 by luck, and then grow a great deal without harm.
                    found.append(_mean_loss(training, first) / max(start, 0.1))
                    if is_late or not found[-1] < _BLOWN_UP:
                        break
        except Exception:
            return []
    return found


def _samples(training: GradientLearner) -> Iterator[Tensor]:
    while True:
        training.begin_epoch()
        yield from training.source.samples(training.epoch)


@torch.no_grad()
def _mean_loss(training: GradientLearner, sample: Tensor) -> float:
    batch = training.batch(sample)
    return training.loss(training.model(batch.inputs), batch.labels).double().mean().item()


def _message(prepared: Prepared, blown: Trial, lr: float | None, task: str, method: str | None) -> str:
    values = "".join(f", {name} = {value}" for name, value in blown.setting.values.items())
    problem = f"trials on {task} may diverge: the loss blew up within {_STEPS} steps of {blown.setting.method}{values}."
    if lr is None:
        return f"{problem} No cure was found. Look for extreme values in the data, or try 'optimizer: adam'"
    if method is not None:
        place, line = f"the method {method}", f"optimizer.lr: {lr:g}"
    elif prepared.has_tasks:
        place, line = f"the task {task}", f"optimizer.lr: {lr:g}"
    else:
        place, line = "the study file", f"optimizer: {_optimizer(blown.specification, lr)}"
    return f"{problem} This step size was tried, and works. Put it in {place}, in place of any other:\n    {line}"


def _optimizer(specification: Specification, lr: float) -> str:
    """The whole section, since the top of a study file takes no dotted keys."""
    name = specification.optimizer.name
    section = schema.OPTIMIZERS[name](**specification.optimizer.parameters)
    keys = {"name": name, "lr": lr} | section.model_dump(exclude_defaults=True, exclude={"name", "lr"})
    return yaml.safe_dump(keys, default_flow_style=True, sort_keys=False, width=1000).strip()
