"""Surrounds every use of MLflow: our settings apply inside and nowhere else, and an error becomes one line."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

from study.core.errors import StudyError
from study.host import environment
from study.redaction import one_line, remember
from study.tracking import address

_REFUSED = "Connection refused"
_LEVEL = "MLFLOW_LOGGING_LEVEL"


class _Settings:
    """Counts the blocks that use them, so that threads which overlap still leave the caller's values."""

    def __init__(self) -> None:
        self._lock, self._blocks = threading.Lock(), 0
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """MLflow takes these from the environment alone, at every call."""
        with self._lock:
            if not self._blocks:
                logger = logging.getLogger("mlflow")  # importing MLflow would give it this level
                self._undo.callback(logger.setLevel, logger.level or os.environ.get(_LEVEL, "INFO").upper())
                self._undo.enter_context(environment.changed(address.environment()))
                logger.setLevel(os.environ[_LEVEL].upper())
            self._blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._blocks -= 1
                if not self._blocks:
                    self._undo.close()


settings = _Settings()


@contextlib.contextmanager
def explained(uri: str) -> Iterator[None]:
    """For the errors of MLflow, of its database drivers and of the network."""
    remember(uri)
    try:
        with settings.applied():
            yield
    except StudyError:
        raise
    except Exception as error:
        reason = one_line(getattr(error, "orig", None) or error)  # SQLAlchemy adds the statement and a link
        if _REFUSED in str(error):
            reason = "the connection was refused: check the address, and that the server is running"
        # Without its cause, which a traceback would show with the address in it.
        raise StudyError(f"MLflow at {uri} cannot be used: {reason}") from None
