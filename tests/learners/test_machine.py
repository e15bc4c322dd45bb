"""torch's settings, and cards that it cannot use."""

import os
from types import SimpleNamespace

import pytest
import torch

from study.learners import machine

BACKENDS = torch.backends


def switches():
    newer = (BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn)
    return [backend.fp32_precision for backend in newer]


@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.parametrize("callers", ["older", "newer"])
def test_both_of_torchs_switches_for_tf32_can_be_read_and_the_callers_come_back(allowed, callers):
    if callers == "older":
        torch.set_float32_matmul_precision("medium")
    else:
        BACKENDS.cuda.matmul.fp32_precision = BACKENDS.cudnn.conv.fp32_precision = "tf32"
    before = switches()
    with machine.tf32(allowed):
        assert torch.get_float32_matmul_precision() == ("high" if allowed else "highest")
        assert (BACKENDS.cuda.matmul.allow_tf32, BACKENDS.cudnn.allow_tf32) == (allowed, allowed)
        assert [each == "tf32" for each in switches()] == [allowed] * 4
    assert switches() == before
    assert callers == "newer" or torch.get_float32_matmul_precision() == "medium"


def test_the_variable_for_cublas_does_not_outlast_the_training(monkeypatch):
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)  # it imports the compiler
    with machine._determinism(True):
        assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
    assert "CUBLAS_WORKSPACE_CONFIG" not in os.environ


def test_a_card_that_is_too_old_for_the_wheel_is_found_by_running_a_kernel(monkeypatch):
    cards, tried = [("H100", (9, 0)), ("RTX 4090", (8, 9)), ("V100", (7, 0))], []

    def ones(*_, device):
        tried.append(device.index)
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for …")

    cuda = SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: len(cards),
        get_device_name=lambda index: cards[index][0],
        get_device_capability=lambda index: cards[index][1],
        get_arch_list=lambda: ["sm_75", "sm_86", "sm_90"],
    )
    monkeypatch.setattr(
        machine, "torch", SimpleNamespace(cuda=cuda, ones=ones, device=torch.device, __version__="2.14")
    )
    names, fault = machine.usable_gpus()
    assert (names, tried) == (["H100", "RTX 4090"], [2])
    assert "cannot run a kernel on V100 (CUDA error: no kernel image is available for execution on the device)" in fault
    del cards[:2]
    assert machine.best_device().type == "cpu"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
@pytest.mark.parametrize(("visible", "is_said"), [("0", True), ("", False)])
def test_a_card_that_torch_does_not_see_is_named_unless_it_was_hidden(tmp_path, monkeypatch, visible, is_said):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(machine, "Path", lambda _: tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    names, fault = machine.usable_gpus()
    assert (names, "finds no GPU that it can use" in (fault or "")) == ([], is_said)
