"""Whether this process can train on the machine's GPUs. `torch.cuda.is_available()` alone does not say."""

import os
from pathlib import Path

import torch

from study.redaction import one_line

_CURE = "install a torch for CUDA that suits the card and its NVIDIA driver"


def fault(index: int = 0) -> str | None:
    """Runs a product on the card, and says why if that fails."""
    if not torch.cuda.is_available():
        build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
        return f"torch {torch.__version__}, built {build}, finds no GPU that it can use: {_CURE}"
    try:
        ones = torch.ones(2, 2, device=torch.device("cuda", index))
        (ones @ ones).sum().item()
    except RuntimeError as error:
        name, reason = torch.cuda.get_device_name(index), one_line(str(error).strip().partition("\n")[0])
        return f"torch {torch.__version__} cannot run a kernel on {name} ({reason}): {_CURE}"
    return None


def usable() -> tuple[list[str], str | None]:
    """The names of the cards up to the first that cannot be used, and why that one cannot.

    A card that torch has kernels for is not tried here, because its worker does that. Trying takes half a gigabyte of
    its memory for as long as this process lives, and locks the workers out of a card that is in exclusive mode.
    """
    if not torch.cuda.is_available():
        return [], fault() if _is_installed() else None
    names: list[str] = []
    for index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(index)
        has_kernels = any(f"sm_{major}{older}" in torch.cuda.get_arch_list() for older in range(minor + 1))
        if not has_kernels and (found := fault(index)):
            return names, found
        names.append(torch.cuda.get_device_name(index))
    return names, None


def _is_installed() -> bool:
    """Whether the machine has a card that was not hidden on purpose."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(Path("/dev").glob("nvidia[0-9]*"))
