"""The process that copies a running study to MLflow, and the driver's handle on it.

In a process of its own, MLflow can be slow, down or hung without blocking the driver, and it starts up while the
study is planned. It also outlives a driver that is killed, long enough to close that driver's runs.

The driver sends a line of JSON, and then the word `finish`. If the input ends without that word, the writer closes
the open runs and exits. It sends an empty line whenever it makes progress, and a line of JSON for each warning.
"""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from study.store.store import Store
from study.tracking import address

NEW_DATABASE = "--new-database"
_SILENCE_SECONDS = 90.0
log = logging.getLogger(__name__)


Process = subprocess.Popen[str]


@contextlib.contextmanager
def started_early(store: Store, tracking_uri: str | None) -> Iterator[Process]:
    """A process for a `Writer`, which gets ready while the study is planned. Until then it changes nothing."""
    is_new = tracking_uri is None and store.files.folder is not None and not (store.files.folder / "mlflow.db").exists()
    with _start([NEW_DATABASE] if is_new else []) as process:
        try:
            yield process
        finally:
            process.terminate()  # one that had a `Writer` has ended already


def _start(arguments: list[str]) -> Process:
    return subprocess.Popen(
        [sys.executable, "-m", "study.tracking.writer_process", *arguments],
        cwd=Path(__file__).parents[2],  # so that it finds this package, and no study.py of the user's
        env=os.environ | address.environment() | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,  # Ctrl-C is for the driver
    )


class Writer:
    """Leaving the `with` block waits until MLflow is up to date. After an exception, only until runs are closed."""

    def __init__(self, store: Store, uri: str, sync_command: str, early: Process | None = None) -> None:
        self._request = json.dumps({"store": store.location, "uri": uri})  # not as arguments, which any user can see
        self._sync_command, self._early = sync_command, early
        self._heard = time.monotonic()

    def __enter__(self) -> Self:
        self._process = self._early or _start([])
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self._send(self._request)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._process.stdin is not None
        if kind is None:
            self._send("finish")
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        asked = self._heard = time.monotonic()
        try:
            while self._listener.is_alive() and time.monotonic() - self._heard < _SILENCE_SECONDS:
                self._listener.join(1)
                if asked and time.monotonic() - asked > 15:
                    log.info("Waiting for MLflow to catch up. Every result is already in the study's folder.")
                    asked = 0
        finally:
            if self._listener.is_alive():
                self._process.kill()
            if self._process.wait() != 0 or kind is not None:
                log.warning("MLflow may lack some results. To bring it up to date: %s", self._sync_command)

    def _send(self, line: str) -> None:
        with contextlib.suppress(OSError):  # a writer that has died is reported at the end
            print(line, file=self._process.stdin, flush=True)

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._heard = time.monotonic()
                if line.startswith('"'):
                    log.warning("%s", json.loads(line))
