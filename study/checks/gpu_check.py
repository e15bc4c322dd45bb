"""Finds, without a GPU, the methods that would be slow on one, and users' code that mixes CPU and GPU tensors.

Such code passes the trial step, which is on a CPU. Here the forward pass is repeated on torch's fake tensors, which
have a shape and a device but no values. So it ends without a verdict at a line that reads a value, such as `.item()`.
"""

import contextlib
import logging
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from criteria import Criterion
from study import plugins
from study.checks import dry_run
from study.core.plan import Goal, Plan, Trial
from study.core.specification import Plugin, Specification
from study.data.examples import Examples
from study.execution.packs import Prepared
from study.learners import components, losses

_MIXED = ("same device", "Device Propagation")  # in the words of torch 2.14, and of 2.11
_CHOOSES_A_DEVICE = re.compile(r"is_available|device_count|accelerator|^\s*global ", re.MULTILINE)
_CURE = "make it with device=losses.device or the like, or keep it with register_buffer"


def slow_methods(plan: Plan, missing: Collection[str]) -> Iterator[str]:
    """A sentence for each reason why some of the `missing` trials can be in no stack and no CUDA graph."""
    methods: dict[str, dict[str, None]] = {}
    for trial in plan.trials:
        if trial.id in missing and (reason := _why_slow(trial.specification)):
            methods.setdefault(reason, {})[trial.setting.method] = None
    for reason, names in methods.items():
        yield f"The trials of {', '.join(names)} train one at a time on a GPU, without stacks or CUDA graphs: {reason}."


def _why_slow(specification: Specification) -> str | None:
    if specification.estimator is not None:
        return "an estimator is fitted on the CPU, and the card waits meanwhile"
    if specification.trainer is not None:
        return "an algorithm runs its own Python in every step"
    if not specification.is_default:
        return "those take only the built-in optimizers, and no average of the weights"
    return "their data is read batch by batch" if specification.data.streamed else None


def faults(prepared: Prepared, missing: Collection[str]) -> Iterator[str]:
    """One for each line that would fail on a GPU. Of each method, the first of the `missing` trials is tried."""
    first: dict[tuple[str, str], Trial] = {}
    for trial in (each for each in prepared.plan.trials if each.id in missing):
        first.setdefault((trial.setting.task, trial.setting.method), trial)
    lines = set()
    for (task, method), trial in first.items():
        specification, goal = trial.specification, prepared.plan.goal_of(trial)
        own = [plugin for name, plugin in specification.plugins.items() if name not in specification.data.plugins]
        own += [plugin for metric in goal.requested if metric.risk for plugin in metric.plugins.values()]
        if not own or not specification.is_default or any(map(_may_differ_on_a_worker, own)):
            continue
        for error in _mixed_devices(trial, goal, prepared.examples[specification.data.key]):
            if (line := plugins.explain(error, own).partition(str(error))[2]) not in lines:
                lines.add(line)
                yield f"{task}, {method} would fail on a GPU, as it uses a tensor that is on the CPU: {_CURE}{line}"


def _may_differ_on_a_worker(plugin: Plugin) -> bool:
    """Code that looks for a GPU, or that keeps a tensor from its first call, may have it on the GPU there."""
    sources = plugin.files.files.values() if plugin.files else ()
    return any(map(_CHOOSES_A_DEVICE.search, sources))


def _mixed_devices(trial: Trial, goal: Goal, examples: Examples) -> list[Exception]:
    with dry_run.configured(trial.specification, trial.seed, examples, goal) as dry:
        try:
            training = dry.default_learner(paths=())
            batch, loss = training.batch(training.source.samples(1)[0]), losses.build(trial.specification)
        except Exception:  # a method is accepted if only some of its settings fail, and their workers report those
            return []
        extras = training.extras.of(batch, torch.empty(0))
        risks = [components.criterion(m.risk.criterion, m.risk.plugins) for m in goal.requested if m.risk]

        def step() -> None:
            inputs, labels, given = _on_gpu((batch.inputs, batch.labels, dict(extras)))
            if _moves_itself(training.model):
                outputs = _on_gpu(torch.empty(len(labels), training.num_outputs))
            else:
                with _moved(training.model):
                    outputs = training.model(inputs)
            if _moves_itself(training.criterion):
                loss(outputs, labels)
                return
            with _moved(training.criterion):
                training.criterion(
                    loss(outputs, labels), **given | ({"outputs": outputs} if "outputs" in given else {})
                )

        def measure(risk: Criterion) -> None:
            with _moved(risk):
                risk.value(_on_gpu(torch.empty(len(batch.labels), dtype=torch.float64)))

        return list(filter(None, [_tried(step), *(_tried(measure, risk) for risk in risks if not _moves_itself(risk))]))


def _tried(work: Callable[..., None], *arguments: Any) -> Exception | None:
    from torch._subclasses.fake_tensor import FakeTensorMode  # imported here, as its first use takes seconds

    logger = logging.getLogger(FakeTensorMode.__module__)  # it logs a traceback for each error
    was_disabled, logger.disabled = logger.disabled, True
    try:
        # Where torch sees a card, its fake tensors take a real context on it, which holds memory until the study ends.
        with (
            mock.patch("torch.cuda.is_available", lambda: False),
            torch.no_grad(),
            FakeTensorMode(allow_non_fake_inputs=True),
        ):
            work(*arguments)
    except Exception as error:
        if any(words in str(error) for words in _MIXED):
            return error
    finally:
        logger.disabled = was_disabled
    return None


def _on_gpu(tree: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda"), tree)


def _moves_itself(module: nn.Module) -> bool:
    """Whether code from outside torch takes part in its `.to("cuda")`, and so may move any tensor."""
    methods = (getattr(layer, name) for layer in module.modules() for name in ("to", "_apply"))
    return any(not getattr(method, "__module__", "").startswith("torch.") for method in methods)


@contextlib.contextmanager
def _moved(module: nn.Module) -> Iterator[None]:
    """As by `.to("cuda")`, which moves parameters and buffers alone. It is undone, as a plugin may reuse a layer."""
    with contextlib.ExitStack() as stack:
        in_place = _Replaced({parameter: _on_gpu(parameter) for parameter in module.parameters()})
        for tensors in (each for layer in module.modules() for each in (layer._parameters, layer._buffers)):
            stack.enter_context(mock.patch.dict(tensors, _on_gpu(tensors)))
        with in_place:
            yield


class _Replaced(TorchFunctionMode):
    """A parameter is moved in place, so it is on the GPU also for a list, a dict or a closure that holds it."""

    def __init__(self, moved: dict[nn.Parameter, Tensor]) -> None:
        super().__init__()
        self._moved = {id(parameter): tensor for parameter, tensor in moved.items()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Tensor, lambda each: self._moved.get(id(each), each), (args, kwargs or {}))
        return func(*args, **kwargs)
