"""torch's settings, and cards that it cannot use."""

import contextlib
import os
from types import SimpleNamespace

import pytest
import torch

from study.host.environment import changed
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


@pytest.fixture
def node(monkeypatch):
    """A torch with these `cards`, whose kernels raise `error`. Until CUDA starts, it counts `hidden` more cards."""
    node = SimpleNamespace(cards=[("H100", (9, 0))], hidden=0, error=None, tried=[], workspaces=[])

    def ones(*size, device):
        node.tried.append(device.index)
        node.workspaces.append(os.environ.get("CUBLAS_WORKSPACE_CONFIG"))
        if node.error:
            raise RuntimeError(f"CUDA error: {node.error}\nSearch for …")
        return torch.ones(size)

    cuda = SimpleNamespace(
        is_available=lambda: bool(node.cards),
        init=lambda: setattr(node, "hidden", 0),
        device_count=lambda: len(node.cards) + node.hidden,
        get_device_name=lambda index: node.cards[index][0],
        get_device_capability=lambda index: node.cards[index][1],
        get_arch_list=lambda: ["sm_75", "sm_86", "sm_90"],
    )
    node.torch = SimpleNamespace(cuda=cuda, ones=ones, device=torch.device, __version__="2.14")
    monkeypatch.setattr(machine, "torch", node.torch)
    return node


def test_a_card_that_is_too_old_for_the_wheel_is_found_by_running_a_kernel(node):
    node.cards += [("RTX 4090", (8, 9)), ("V100", (7, 0))]
    node.error = "no kernel image is available for execution on the device"
    names, fault = machine.usable_gpus()
    assert (names, node.tried) == (["H100", "RTX 4090"], [2])
    assert f"cannot run a kernel on V100 (CUDA error: {node.error}): install a torch" in fault
    del node.cards[:2]
    assert machine.best_device().type == "cpu"


def test_cards_in_mig_mode_are_counted_after_cuda_has_started(node):
    node.hidden = 3
    assert machine.usable_gpus() == (["H100"], None)


def test_a_cuda_that_cannot_start_is_a_fault_and_no_crash(node):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    node.torch.cuda.init = init
    names, fault = machine.usable_gpus()
    assert (names, "too old): install a torch" in fault) == ([], True)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("out of memory", "its memory is full"),
        ("CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "its memory is full"),
        ("CUDA-capable device(s) is/are busy or unavailable", "exclusive mode"),
        ("uncorrectable ECC error encountered", "what nvidia-smi says"),
    ],
)
def test_a_card_that_another_torch_would_not_help_gets_its_true_cause(node, error, cause):
    node.error = error
    fault = machine.gpu_fault()
    assert error in fault and cause in fault and "install" not in fault


def test_apples_gpu_is_a_fault_only_if_a_gpu_is_asked_for(node, monkeypatch):
    node.cards.clear()
    monkeypatch.setattr(machine, "platform", SimpleNamespace(system=lambda: "Darwin", machine=lambda: "arm64"))
    monkeypatch.setattr(machine, "_is_installed", lambda: False)
    assert machine.usable_gpus() == ([], None)
    fault = machine.usable_gpus(are_asked_for=True)[1]
    assert "Apple's" in fault and "install" not in fault


@pytest.mark.parametrize(("own", "seen"), [(None, ":4096:8"), (":16:8", ":16:8")])
def test_the_first_product_on_a_card_has_a_trainings_workspace(node, own, seen):
    with changed({"CUBLAS_WORKSPACE_CONFIG": own}):
        assert (machine.gpu_fault(), node.workspaces) == (None, [seen])
        assert os.environ.get("CUBLAS_WORKSPACE_CONFIG") == own


@pytest.mark.filterwarnings("error")
def test_no_kernel_is_left_to_a_compiler_while_a_gpu_trains(monkeypatch):
    def is_overridden():
        return "_native" in torch._C._dispatch_dump("aten::bmm")

    if not is_overridden():
        pytest.skip("this torch compiles no kernel for bmm")
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices: contextlib.nullcontext())
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)
    with machine.configured(torch.device("cuda"), 1, "tf32"):
        with machine.configured(torch.device("cuda"), 1, "tf32"):  # as for a parent
            assert not is_overridden()
        assert not is_overridden()
    assert is_overridden()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
@pytest.mark.parametrize(("visible", "is_said"), [("0", True), ("", False)])
def test_a_card_that_torch_does_not_see_is_named_unless_it_was_hidden(tmp_path, monkeypatch, visible, is_said):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(machine, "Path", lambda _: tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    names, fault = machine.usable_gpus()
    assert (names, "finds no GPU that it can use" in (fault or "")) == ([], is_said)
