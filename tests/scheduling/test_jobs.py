"""The commands for a job, when the head does not answer."""

import socket

import pytest

from study.scheduling import jobs
from tests.processes import free_port


@pytest.mark.parametrize("verb", ["status", "follow", "stop"])
@pytest.mark.parametrize("is_listening", [True, False])
def test_a_head_that_is_silent_or_gone_is_a_failure_and_no_mistake(command, monkeypatch, verb, is_listening):
    monkeypatch.setattr(jobs, "_SILENT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1] if is_listening else free_port()}"
        ended = command("job", verb, "study-1", "--address", address)
    assert (ended.code, f"study job follow study-1 --address {address}" in ended.err) == (1, True), ended.err


def test_submitting_to_an_address_without_a_head_is_a_mistake(command, tmp_path):
    ended = command("submit", "demo", "--dir", tmp_path, "--address", f"http://127.0.0.1:{free_port()}")
    assert (ended.code, "check --address" in ended.err) == (2, True), ended.err
