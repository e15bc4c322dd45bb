"""A study as a Ray job, which outlives the terminal that submitted it."""

import contextlib
import importlib.util
import logging
import shlex
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from study.core.errors import InputError, StudyError
from study.host import environment
from study.redaction import encoded, one_line, redacted, remember
from study.scheduling import runtime_env

_STOP_SECONDS = "90"  # Ray's default of 3 would kill the driver before its trials have saved
_FOLLOW_SECONDS = 1.0


class Job:
    """A study that runs on a cluster as a Ray job. Ray's token is taken from `RAY_AUTH_TOKEN`.

    Attributes:
        id: The job's id, which `study.job` takes.
        address: The address of the cluster's dashboard.
    """

    def __init__(self, address: str, id: str) -> None:
        if not remember(address).startswith(("http://", "https://")):
            raise InputError(f"--address {address} is not that of Ray's dashboard: write http://HOST:8265")
        if importlib.util.find_spec("aiohttp_cors") is None:
            raise InputError("Ray Jobs needs more of Ray: install risksweep with its [cluster] extra")
        self.address, self.id = address, id
        try:
            unambiguous = remember(encoded(address))
        except ValueError as error:
            raise InputError(f"--address {address} was not used: {error}") from None
        with self._explained(InputError):
            from ray.job_submission import JobSubmissionClient

            self._client = JobSubmissionClient(unambiguous)

    def __repr__(self) -> str:
        return f"<Job {self.id} at {redacted(self.address)}>"

    @classmethod
    def submit(
        cls, address: str, folder: Path, arguments: Sequence[str], store: str, variables: dict[str, str]
    ) -> Self:
        """Runs `study ARGUMENTS` on the cluster, in a copy of `folder`."""
        job = cls(address, f"study-{uuid.uuid4().hex[:10]}")
        environment: dict[str, Any] = runtime_env.of_store(store) | {"working_dir": str(folder)}
        environment["env_vars"] |= variables | {"RAY_JOB_STOP_WAIT_TIME_S": _STOP_SECONDS}
        # Without exec, the stop signal would end the shell first, and Ray would think that the job had ended.
        entrypoint = shlex.join(["exec", "python", "-m", "study", *arguments])
        with job._explained(StudyError):
            job._client.submit_job(entrypoint=entrypoint, submission_id=job.id, runtime_env=environment)
        return job

    def status(self) -> str:
        """One of pending, running, succeeded, failed and stopped."""
        with self._explained(InputError):
            return str(self._client.get_job_status(self.id).value).lower()

    def follow(self) -> Iterator[str]:
        """Yields the job's output from its start until it ends. Leaving early does not stop the job."""
        shown = 0
        while True:
            ended = self.status() not in ("pending", "running")
            with self._explained(StudyError):
                output = self._client.get_job_logs(self.id)
                if ended and (info := self._client.get_job_info(self.id)).driver_exit_code is None and info.message:
                    output += f"{info.message}\n"  # it never started
            if output[shown:]:
                yield redacted(output[shown:])
            shown = len(output)
            if ended:
                return
            time.sleep(_FOLLOW_SECONDS)

    def stop(self) -> None:
        """Returns once the trials have saved and the job has ended. Submitting the study again goes on with it."""
        with self._explained(InputError):
            self._client.stop_job(self.id)
        for _ in self.follow():
            pass

    @contextlib.contextmanager
    def _explained(self, kind: type[StudyError]) -> Iterator[None]:
        logging.disable(max(before := logging.root.manager.disable, logging.INFO))
        try:
            # Ray's client lets these variables overrule the address that it is given.
            with environment.changed({"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None} | runtime_env.to_join()):
                yield
        except Exception as error:
            cure = "check --address, RAY_AUTH_TOKEN and the job's id"
            raise kind(f"Ray Jobs at {self.address} cannot be used ({one_line(error)}): {cure}") from None
        finally:
            logging.disable(before)
