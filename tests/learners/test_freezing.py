"""A frozen recurrent layer, through which cuDNN would pass no gradient."""

import pytest
import torch

from tests.learners.reference import plugin, specify, trained

RECURRENT = """
import torch
from torch import nn

class Watched(nn.GRU):
    def forward(self, x):
        self.seen.add((self.training, x.requires_grad, torch.backends.cudnn.enabled))
        return super().forward(x)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.recurrent, self.last = nn.Linear(8, 6), Watched(6, 6, batch_first=True), nn.Linear(6, 10)
        self.recurrent.seen = set()

    def forward(self, x):
        return self.last(self.recurrent(self.first(x[:, 0]))[0][:, -1])
"""


@pytest.mark.parametrize(
    ("frozen", "seen"),
    [
        (["recurrent"], {(False, True, False), (False, False, True)}),
        (["first", "recurrent"], {(False, False, True)}),
        (["first"], {(True, False, True), (False, False, True)}),
    ],
)
def test_cudnn_is_off_only_while_a_gradient_must_pass_through_evaluation_mode(digits, frozen, seen):
    specification = specify(model="./own.py:Model", plugins=plugin(RECURRENT, "Model"), options={"freeze": frozen})
    training = trained(specification, digits, epochs=1)
    training.evaluate()
    assert training.model.recurrent.seen == seen
    with pytest.raises(RuntimeError, match="input_size"):
        training.model.recurrent(torch.ones(1, 1, 5, requires_grad=True))
    assert torch.backends.cudnn.enabled
