"""Downloads a data set through torchvision. A lock lets one process do it, and a failure leaves no partial file."""

import contextlib
import http.client
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from study.core.errors import InputError

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
log = logging.getLogger(__name__)


def default_root() -> Path:
    """Where data sets go when the study file gives no `root`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RISKSWEEP_DATA") or cache / "risksweep").expanduser().absolute()


def file(url: str, path: Path, md5: str | None = None) -> None:
    from torchvision.datasets.utils import download_url

    download_url(url, path.parent, path.name, md5)


def fetch(name: str, root: Path, entry: str, download: Callable[[Path], object]) -> None:
    """Makes `root / entry` exist. `download` must create `entry` in the folder that it is given."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{entry}.lock"):
            if (root / entry).exists():
                return
            log.info("Downloading %s to %s", name, root)
            with tempfile.TemporaryDirectory(dir=root, prefix=".download-") as scratch:
                with contextlib.redirect_stdout(sys.stderr):  # standard output is for tables
                    download(Path(scratch))
                (Path(scratch) / entry).rename(root / entry)
    except (OSError, RuntimeError, EOFError, http.client.HTTPException) as error:
        reason = " ".join(str(error).split())
        cure = "check the network, or set dataset.root to a folder that holds its files"
        raise InputError(f"{name} is not in {root}, and could not be downloaded ({reason}): {cure}") from None
