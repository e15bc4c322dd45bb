"""A study as a Ray job, which outlives the terminal that submitted it."""

import contextlib
import functools
import importlib.util
import logging
import re
import shlex
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, Self, TypeVar

from study.core.errors import InputError, StudyError
from study.host import environment
from study.redaction import encoded, one_line, redacted, remember
from study.scheduling import runtime_env

_STOP_SECONDS = "90"  # Ray's default of 3 would kill the driver before its trials have saved
_FOLLOW_SECONDS = 1.0
_SILENT_SECONDS = 30.0  # after which a head counts as lost. Ray's client has no time limit
_FROM_A_PROXY = re.compile(r"^(Request failed with status code )?50[234]\b")
Answer = TypeVar("Answer")


class Job:
    """A study that runs on a cluster as a Ray job. Ray's token is taken from `RAY_AUTH_TOKEN`.

    Each method raises `StudyError` if the cluster's head has not answered for 30 s.

    Attributes:
        id: The job's id, which `study.job` takes.
        address: The address of the cluster's dashboard.
    """

    def __init__(self, address: str, id: str) -> None:
        if not remember(address).startswith(("http://", "https://")):
            raise InputError(f"--address {address} is not that of Ray's dashboard: write http://HOST:8265")
        if importlib.util.find_spec("aiohttp_cors") is None:
            raise InputError("Ray Jobs needs more of Ray: install risksweep with its [cluster] extra")
        self.address, self.id, self._was_seen = address, id, False
        try:
            unambiguous = remember(encoded(address))
        except ValueError as error:
            raise InputError(f"--address {address} was not used: {error}") from None
        with self._explained():
            from ray.job_submission import JobSubmissionClient

            self._client = _in_time(lambda: JobSubmissionClient(unambiguous))

    def __repr__(self) -> str:
        return f"<Job {self.id} at {redacted(self.address)}>"

    @classmethod
    def submit(
        cls, address: str, folder: Path, arguments: Sequence[str], store: str, variables: dict[str, str]
    ) -> Self:
        """Runs `study ARGUMENTS` on the cluster, in a copy of `folder`."""
        sent: dict[str, Any] = runtime_env.of_store(store) | {"working_dir": str(folder)}
        sent["env_vars"] |= variables | {"RAY_JOB_STOP_WAIT_TIME_S": _STOP_SECONDS}
        return cls._started(address, f"study-{uuid.uuid4().hex[:10]}", ["study", *arguments], sent)

    @classmethod
    def _started(cls, address: str, id: str, module_and_arguments: Sequence[str], sent: dict[str, Any]) -> Self:
        try:
            job = cls(address, id)
        except _HeadLost as error:
            cure = "check --address, and that the cluster is running"
            raise InputError(f"Ray Jobs at {address} does not answer ({error.cause}): {cure}") from None
        # Without exec, the stop signal would end the shell first, and Ray would think that the job had ended.
        entrypoint = shlex.join(["exec", "python", "-m", *module_and_arguments])
        with job._explained(StudyError):
            submit = functools.partial(
                job._client.submit_job, entrypoint=entrypoint, submission_id=id, runtime_env=sent
            )
            answer = _begun(submit)
            while not wait([answer], _SILENT_SECONDS).done:  # an upload may take any time, while the head answers
                _in_time(job._client.get_version)
            answer.result()
        return job

    def status(self) -> str:
        """One of pending, running, succeeded, failed and stopped."""
        return str(self._asked(self._client.get_job_status).value).lower()

    def follow(self) -> Iterator[str]:
        """Yields the job's output from its start until it ends. Leaving early does not stop the job."""
        shown = 0
        while True:
            ended = self.status() not in ("pending", "running")
            output = self._asked(self._client.get_job_logs)
            if not ended:
                output = output[: output.rfind("\n") + 1]  # half of a secret would not be recognised
            elif (info := self._asked(self._client.get_job_info)).driver_exit_code is None and info.message:
                output += f"{info.message}\n"  # it never started
            if output[shown:]:
                yield redacted(output[shown:])
            shown = max(shown, len(output))
            if ended:
                return
            time.sleep(_FOLLOW_SECONDS)

    def stop(self) -> None:
        """Returns once the trials have saved and the job has ended. Submitting the study again goes on with it."""
        self._asked(self._client.stop_job)
        for _ in self.follow():
            pass

    def _asked(self, call: Callable[[str], Answer]) -> Answer:
        """Once the job has been seen, a short outage of the network is waited out."""
        deadline = time.monotonic() + _SILENT_SECONDS
        while True:
            try:
                with self._explained():
                    answer = _in_time(lambda: call(self.id))
            except _HeadLost:
                if not self._was_seen or time.monotonic() >= deadline:
                    raise
                time.sleep(_FOLLOW_SECONDS)
            else:
                self._was_seen = True
                return answer

    @contextlib.contextmanager
    def _explained(self, kind: type[StudyError] = InputError) -> Iterator[None]:
        logging.disable(max(before := logging.root.manager.disable, logging.INFO))
        try:
            # Ray's client lets these variables overrule the address that it is given.
            with environment.changed({"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None} | runtime_env.to_join()):
                yield
        except Exception as error:
            if _is_outage(error):
                raise _HeadLost(self, one_line(error, 100)) from None
            cure = "check --address, RAY_AUTH_TOKEN and the job's id"
            if "status code 404" in str(error):
                cure = "check the job's id. A head that was started again has no earlier job: submit again to go on"
            problem = f"Ray Jobs at {self.address} cannot be used ({one_line(error)}): {cure}"
            raise (StudyError if self._was_seen else kind)(problem) from None
        finally:
            logging.disable(before)


class _HeadLost(StudyError):
    def __init__(self, job: Job, cause: str) -> None:
        follow = shlex.join(["study", "job", "follow", job.id, "--address", redacted(job.address)])
        super().__init__(
            f"Ray's head at {job.address} does not answer ({cause}). If only the way to it is down, the study is still "
            f"running: try '{follow}' later. If the head itself is down, start the cluster again, and submit the study "
            "again to go on from its checkpoints"
        )
        self.cause = cause


def output_of(address: str, module: str, arguments: Sequence[str]) -> str:
    """Runs a module of this package on the cluster's head, as a job that is then deleted. Empty if the head is lost."""
    job = Job._started(address, f"check-{uuid.uuid4().hex[:10]}", [module, *arguments], runtime_env.of_store(""))
    output = ""
    with contextlib.suppress(StudyError):
        output = "".join(job.follow())
        job._asked(job._client.delete_job)
    return output


def _is_outage(error: Exception) -> bool:
    """Also as a proxy in front of the head tells of it."""
    import requests
    from ray.exceptions import RayError

    if isinstance(error, RayError):  # the one for a wrong token is a ConnectionError too
        return False
    kinds = (ConnectionError, TimeoutError, requests.ConnectionError, requests.exceptions.ChunkedEncodingError)
    return isinstance(error, kinds) or bool(_FROM_A_PROXY.search(str(error)))


def _in_time(call: Callable[[], Answer]) -> Answer:
    if not wait([answer := _begun(call)], _SILENT_SECONDS).done:
        raise TimeoutError(f"nothing came in {_SILENT_SECONDS:g} s")
    return answer.result()


def _begun(call: Callable[[], Answer]) -> Future[Answer]:
    """In a daemon thread, because a pool would keep this process from ending while a call hangs."""
    answer: Future[Answer] = Future()

    def run() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return answer
