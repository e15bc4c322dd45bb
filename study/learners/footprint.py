"""The memory that a training needs, and how many of them a GPU has room for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from study.learners.gradient import GradientLearner

_COPIES = 5  # of the state: the original, its gradients, and three more while a fast path is checked
_HEADROOM = 0.7  # the rest is for evaluation, the libraries' workspaces and fragmentation


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    state: int  # weights and optimizer, which is also the size of a checkpoint
    gradients: int
    activations: int  # what one step keeps for its backward pass

    @property
    def step(self) -> int:
        return self.state + self.gradients + 2 * self.activations  # each activation has a gradient

    def how_many_fit(self, free_bytes: float) -> int:
        """At least one, which is then tried even if it seems too large."""
        # A graph keeps a step's memory for itself, beside that of the steps outside it.
        return max(1, int(_HEADROOM * free_bytes / (_COPIES * self.state + 4 * self.activations)))


def measure(training: GradientLearner) -> Footprint:
    """Runs two tiny batches, which change running statistics, so give it a training that will not be used again."""
    sample = training.source.samples(1)[0]
    two, four = (_saved_bytes(training, sample[torch.arange(size) % len(sample)]) for size in (2, 4))
    return Footprint(
        state=sum(tensor.nbytes for tensor in training.state().values()),
        gradients=sum(parameter.nbytes for parameter in training.model.parameters()),
        activations=two + (four - two) * (len(sample) - 2) // 2,
    )


def free_bytes(device: torch.device, share: float) -> float:
    """The bytes that a worker with this share of a GPU may still take."""
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    return min(free, min(1.0, share) * total - torch.cuda.memory_reserved(device))


def _saved_bytes(training: GradientLearner, sample: Tensor) -> int:
    weights = {parameter.untyped_storage().data_ptr() for parameter in training.model.parameters()}
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()  # the tensor itself would make a cycle with its graph

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        training.objective(sample)
    return sum(size for address, size in saved.items() if address not in weights)
