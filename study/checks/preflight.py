"""One short step of each method, and each metric once, before Ray starts. That finds most faults in a user's code."""

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from study.checks import dry_run, hidden_state, trainers
from study.core.errors import InputError
from study.core.plan import Goal, Rule, Trial
from study.core.specification import Component, Specification
from study.core.splits import GROUPS, TRAIN
from study.data import calls, channels, pixel_scales
from study.data.examples import Examples
from study.data.options import ReadOptions
from study.learners import components, freezing
from study.learners.fast.paths import CHANNELS_LAST, choose
from study.learners.fitting import EstimatorLearner
from study.learners.gradient import GradientLearner
from study.learners.hosting import AlgorithmLearner
from study.learners.learner import Learner
from study.learners.losses import Loss, are_probabilities

_SECONDS_TO_WARN = 30
_SETTINGS_TRIED = 3
_COST_OF_AN_ESTIMATOR = 10_000  # as the parameters of a network, to order the work. Its true cost is unknown
_BOUNDS: dict[str, tuple[float, float]] = {  # by their names in autograd
    "softmax": (0, 1),
    "sigmoid": (0, 1),
    "tanh": (-1, 1),
    "relu": (0, math.inf),
    "softplus": (0, math.inf),
    "exp": (0, math.inf),
}
_MOST_OUT_OF_REACH = 0.05  # the share of a regression's labels that a model may be unable to give
_SCALING = ("MulBackward", "DivBackward", "AddBackward", "SubBackward")
_RESHAPING = ("View", "UnsafeView", "Reshape", "Squeeze", "ToCopy", "Clone", "Slice", "Select", "Alias")
log = logging.getLogger(__name__)


def try_method(trials: Sequence[Trial], goal: Goal, examples: Mapping[str, Examples]) -> float:
    """Tries a trial of each of a method's settings that differ in more than numbers. Returns the cost of an epoch.

    Among settings that differ only in numbers, one that works is enough: the others may be a grid's extremes.
    """
    alike: dict[str, list[Trial]] = {}
    for trial in trials:
        alike.setdefault(_kind(trial.specification), []).append(trial)
    costs = [_try_some(each[:_SETTINGS_TRIED], goal, examples) for each in alike.values()]
    return costs[0]


def _kind(specification: Specification) -> str:
    parts = (
        specification.model,
        specification.loss,
        specification.criterion,
        specification.optimizer,
        specification.trainer,
    )
    own = [
        (part.name, [value for value in part.parameters.values() if isinstance(value, str | bool)])
        for part in parts
        if part and part.name in specification.plugins
    ]
    return repr(
        [own, specification.is_default, specification.options.normalize == "imagenet" and specification.data.key]
    )


def _try_some(trials: Sequence[Trial], goal: Goal, examples: Mapping[str, Examples]) -> float:
    errors = []
    for trial in trials:
        data = examples[trial.specification.data.key]
        try:
            return len(data.splits[TRAIN]) * try_step(trial.specification, trial.seed, data, goal)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def try_step(specification: Specification, seed: int, examples: Examples, goal: Goal) -> int:
    """Returns the learner's number of parameters, or raises an InputError that says what went wrong."""
    with (
        dry_run.explained("a trial step", specification, goal),
        dry_run.configured(specification, seed, examples, goal) as dry,
        _warning_if_slow(list(specification.plugins)),
    ):
        learner = dry.learner()
        if specification.options.normalize == "imagenet":
            _require_bytes(examples)
        if isinstance(learner, EstimatorLearner):
            trainers.try_estimator(learner)
            return _COST_OF_AN_ESTIMATOR
        _require_tensors(learner)
        if isinstance(learner, AlgorithmLearner):
            if specification.plugins and not specification.options.predicts:
                try_step(_plain(specification), seed, examples, goal)
            trainers.try_algorithm(learner, dry)
            return sum(parameter.numel() for parameter in learner.model.parameters())
        if not isinstance(learner, GradientLearner):  # its epoch is all one step, which may take long
            _scores_of_random_outputs(learner)
            return max(1, sum(tensor.numel() for tensor in learner.weights().values()))
        if specification.options.freeze is True and specification.model.name in specification.plugins:
            log.info(
                "%s: freeze trains only the last layer (module %r)",
                specification.model.name,
                freezing.head(learner.model)[0],
            )
        # Built-in parts are known to work, and a large network's step takes seconds on a CPU.
        if specification.plugins or goal.plugins:
            _refuse_convolution_of_rows(learner)
            _check(learner, goal, dry.default_learner)
        elif CHANNELS_LAST in choose(specification, learner.device):
            learner.objective(learner.source.samples(1)[0][:2])  # some classifiers cannot train on small images
    return sum(parameter.numel() for parameter in learner.model.parameters())


def _plain(specification: Specification) -> Specification:
    """Its model, loss and criterion under the default learner, whose checks say more precisely what is wrong."""
    options = replace(specification.options, average=None, uses=())
    optimizer = Component("sgd", {"lr": 0.1, "momentum": 0.0})
    return replace(specification, algorithm=None, parent=None, optimizer=optimizer, options=options)


def check_metrics(
    task: str, specification: Specification, seed: int, examples: Examples, goal: Goal, rule: Rule
) -> list[str]:
    """Refuses a metric that fails, and a rule that would find no score. Says which other columns will be empty."""
    goal = goal.on(specification.data)
    columns = {name: c for name, c in goal.columns.items() if c.split and c.metric.on_request and not c.metric.risk}
    for name in filter(None, (rule.metric, rule.prefer)):
        if name not in goal.columns:
            raise InputError(f"the task {task} lacks the split of {name}, so nothing could be selected: add the split")
    if not columns:
        return []
    with (
        dry_run.explained("a trial evaluation", specification, goal),
        dry_run.configured(specification, seed, examples, goal) as dry,
    ):
        scores = _scores_of_random_outputs(dry.learner())
    empty: dict[str, list[str]] = {}
    for name, column in columns.items():
        if name not in scores or math.isnan(scores[name]):
            why = f"{column.split} has no {GROUPS}" if name not in scores else _why_undefined(column.metric.undefined)
            if name in (rule.metric, rule.prefer):
                raise InputError(f"on the task {task} nothing can be selected by {name}, because {why}")
            if name not in scores or not specification.data.is_divided(str(column.split)):  # pooled, it may not be
                empty.setdefault(why, []).append(name)
    return [f"{', '.join(names)} will be empty, because {why}" for why, names in empty.items()]


def _why_undefined(condition: str) -> str:
    return f"it is undefined {condition}" if condition else "its function gave NaN on these labels and random outputs"


@torch.no_grad()
def _scores_of_random_outputs(learner: Learner) -> dict[str, float]:
    """On the real labels and groups. The outputs have the shape of the learner's own."""
    passes = learner.source.passes()
    if isinstance(learner, EstimatorLearner):  # which would be fitted for them
        example = torch.empty(0, learner.num_outputs)
    else:
        [example] = learner.outputs(lambda _: [next(iter(passes[0].chunks(2)))])
    outputs = [torch.randn(len(each.labels), *example.shape[1:]).abs() for each in passes]
    return {name: score.item() for name, score in learner.scores(passes, outputs).by_column.items()}


def _require_tensors(learner: Learner) -> None:
    for name, value in learner.state().items():
        if not isinstance(value, torch.Tensor):
            raise InputError(
                f"{name} is a {type(value).__name__}, and a checkpoint holds only tensors: make it a buffer"
            )


@contextlib.contextmanager
def _warning_if_slow(plugins: Sequence[str]) -> Iterator[None]:
    """No progress is shown yet, so a plugin that hangs would leave the screen empty."""
    message = "one trial step with %s has not ended after %g s. If it should be quick, press Ctrl-C and check that code"
    timer = threading.Timer(_SECONDS_TO_WARN, log.warning, (message, ", ".join(plugins), _SECONDS_TO_WARN))
    if plugins:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _require_bytes(examples: Examples) -> None:
    """ImageNet's moments are those of pixels from 0 to 255. Smaller pixels would all become the same black."""
    values = pixel_scales.some_of(examples.splits[TRAIN].x)
    lowest, highest = float(values.min()), float(values.max())
    if highest < pixel_scales.LARGEST_SMALL or lowest < -255 or highest > 2 * 255:
        raise InputError(
            f"normalize: imagenet is for pixels from 0 to 255, and these run from {lowest:.3g} to {highest:.3g}: "
            "multiply pixels from 0 to 1 by 255. If they are standardised already, write normalize: false"
        )


def _check(training: GradientLearner, goal: Goal, build: Callable[[], GradientLearner]) -> None:
    parts: dict[str, nn.Module] = {"model": training.model, "criterion": training.criterion}
    if not any(parameter.requires_grad for parameter in training.model.parameters()):
        raise InputError("the model has no parameters to train: keep its layers in attributes, or in an nn.ModuleList")
    for part, module in parts.items():
        _refuse_unregistered_tensors(part, module)
    rows = training.source.samples(1)[0]
    start = hidden_state.Start.of(training)
    with calls.seeded(0), _outputs_checked(training):
        objective = training.objective(rows)
    if not isinstance(objective, torch.Tensor) or objective.ndim != 0:
        given = f"shape {tuple(objective.shape)}" if isinstance(objective, torch.Tensor) else type(objective).__name__
        raise InputError(f"the criterion must reduce a vector of losses to a tensor of one number, but gave {given}")
    if not objective.requires_grad:
        raise InputError("the objective has no gradient: compute it with torch, without .item(), .detach() or numpy")
    objective.backward()
    if not objective.isfinite():
        raise InputError(f"the objective of the first batch is {objective.item()}: look for a log of 0, or an overflow")
    for part, module in parts.items():
        for name, parameter in module.named_parameters():
            if parameter.grad is not None and not parameter.grad.isfinite().all():
                cure = "look for a root or a logarithm at 0, or an overflow"
                raise InputError(f"on the first batch the gradient of the {part}'s {name} is not finite: {cure}")
    for risk in filter(None, (metric.risk for metric in goal.requested)):
        losses = torch.linspace(0, 1, len(rows), dtype=torch.float64)
        components.criterion(risk.criterion, risk.plugins).value(losses).reshape(())  # raises unless it is one number
    hidden_state.refuse(training, start, rows, objective, build)
    _check_in_evaluation(training, rows)


def _refuse_convolution_of_rows(training: GradientLearner) -> None:
    """A user's model may move the channels itself. One that does not would take each row of an image for a channel."""
    data = training.specification.data
    if not channels.may_be_last(data.name, data.input_shape, ReadOptions(**data.parameters)):
        return

    def check(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        if inputs and list(inputs[0].shape[1:]) == data.input_shape:
            raise InputError(channels.refusal("the model's Conv2d", data.input_shape))

    for layer in training.model.modules():
        if type(layer).forward is nn.Conv2d.forward:  # a subclass may move the channels in its own
            layer.register_forward_pre_hook(check)


def _refuse_unregistered_tensors(part: str, module: nn.Module) -> None:
    """The optimizer, checkpoints and .to(device) all miss a tensor that is not registered with the module."""
    registered = {id(parameter) for parameter in module.parameters()}
    for prefix, child in module.named_modules():
        for name, value in vars(child).items():
            if name in ("_parameters", "_buffers", "_modules"):
                continue
            held = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            tensors = [t for item in held for t in (item.parameters() if isinstance(item, nn.Module) else [item])]
            loose = [t for t in tensors if isinstance(t, torch.Tensor) and t.requires_grad and id(t) not in registered]
            # weight_norm and similar wrappers keep a tensor that they compute from registered parameters on each call.
            if loose and not any(own.startswith(f"{name}_") for own, _ in child.named_parameters(recurse=False)):
                raise InputError(
                    f"the {part}'s {f'{prefix}.{name}'.lstrip('.')} needs a gradient but is not registered, "
                    "so it would never be trained, saved or moved to the device: assign nn.Parameter(…) itself, with "
                    "no .to() after it, and keep several in an nn.ParameterList or nn.ModuleList"
                )


@contextlib.contextmanager
def _outputs_checked(training: GradientLearner) -> Iterator[None]:
    """Checks what the model gives meanwhile, before the loss gets it."""
    if training.specification.model.name not in training.specification.plugins:
        yield
        return

    def check(_: nn.Module, __: object, outputs: object) -> None:
        if isinstance(outputs, Tensor) and training.specification.data.regression:
            _check_reach(outputs, training)
        elif isinstance(outputs, Tensor) and outputs.ndim == 2:
            _check_outputs(outputs, training)

    with training.model.register_forward_hook(check):
        yield


def _check_in_evaluation(training: GradientLearner, rows: Tensor) -> None:
    """Some models add the softmax only outside training, which is where they are measured."""
    if training.specification.model.name in training.specification.plugins:
        with _outputs_checked(training):
            with torch.no_grad():
                training.model.eval()(training.batch(rows).inputs)
            # With gradients the last step shows, and no dropout hides it. A model need not allow them in this mode.
            with contextlib.suppress(RuntimeError):
                training.model(training.batch(rows).inputs)


def _check_outputs(outputs: Tensor, training: GradientLearner) -> None:
    classes, width = training.specification.data.outputs, outputs.shape[1]
    if width != classes:
        raise InputError(
            f"the model has {width:,} outputs, and the data has {classes:,} classes: give its last layer num_classes "
            "outputs. The model's function gets num_classes if it has an argument of that name"
        )
    last = "softmax" if len(outputs) > 1 and are_probabilities(outputs) else _name(_last_step(outputs, _RESHAPING))
    if last in ("softmax", "sigmoid") and _applies_softmax(training.loss, classes):
        when = "" if training.model.training else " in evaluation mode"
        raise InputError(
            f"the model ends in a {last}{when}, and the loss applies a softmax to that, so it could never get near "
            f"0: remove the {last}, and return the scores before it"
        )


def _check_reach(outputs: Tensor, training: GradientLearner) -> None:
    """A regression model must be able to give the labels, in the units in which the loss gets them."""
    step, labels = _last_step(outputs, (*_RESHAPING, *_SCALING)), training.source.passes()[0].labels
    if (last := _name(step)) not in _BOUNDS or outputs[0].numel() != labels[0].numel():
        return
    lowest, highest = _BOUNDS[last]
    if step is not _last_step(outputs, _RESHAPING):  # as in 1 + 4 * sigmoid(x)
        before, after = getattr(step, "_saved_result", outputs[:0]).detach().flatten(), outputs.detach().flatten()
        if before.shape != after.shape or len(before) < 3:
            return
        slope = float(after.std() / before.std())
        shift = float(after.mean() - slope * before.mean())
        if not (slope > 0 and torch.allclose(slope * before + shift, after, atol=1e-3 * slope)):
            return
        lowest, highest = (slope * (bound + round(shift / slope, 3)) for bound in (lowest, highest))

    def missed(values: Tensor) -> float:
        return float(((values < lowest - 1e-3) | (values > highest + 1e-3)).float().mean())

    scale = training.scale
    if (share := missed(labels if scale is None else (labels - scale.mean) / scale.std)) > _MOST_OUT_OF_REACH:
        own_units = ". To predict in the labels' own units, write: normalize_labels: false"
        raise InputError(
            f"the model ends in a {last}, so its outputs run from {lowest:.3g} to {highest:.3g}, and {share:.0%} of "
            f"the {'labels' if scale is None else 'standardised labels'} lie outside that: remove the {last}"
            f"{own_units if missed(labels) <= _MOST_OUT_OF_REACH else ''}"
        )


def _last_step(outputs: Tensor, skipped: tuple[str, ...]) -> Node | None:
    """A step is skipped only if it has a single input that is learned."""
    step = outputs.grad_fn
    while step is not None and step.name().startswith(skipped):
        inputs = [each for each, _ in step.next_functions if each is not None]
        step = inputs[0] if len(inputs) == 1 else None
    return step


def _name(step: Node | None) -> str:
    return "" if step is None else step.name().partition("Backward")[0].lower()


def _applies_softmax(loss: Loss, classes: int) -> bool:
    """A softmax ignores a constant that is added to every score. A loss that takes probabilities does not."""
    scores, labels = torch.linspace(0.1, 0.4, 2 * classes).view(2, classes), torch.tensor([0, 1])
    return torch.allclose(loss(scores, labels), loss(scores + 0.5, labels), atol=1e-5)
