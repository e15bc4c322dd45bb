"""Output that cannot be written, and servers that are down."""

import contextlib
import io
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import free_port
from tests.stored import make_store

FULL = "error: cannot write to standard output (No space left on device)"
needs_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@pytest.fixture
def commands(tmp_path):
    make_store(tmp_path, {"m": [{1: [0.5, 0.6]}]})
    tables = [[name, tmp_path] for name in ("status", "select", "trials", "history")]
    return [*tables, ["status", tmp_path, "--format", "json"], ["--version"], ["--help"], ["run", "--help"], ["schema"]]


@needs_full
def test_a_full_disk_is_one_line_and_status_1(commands, command):
    for arguments in commands:
        with Path("/dev/full").open("w") as full, contextlib.redirect_stdout(full):
            ended = command(*arguments)
        assert (ended.code, ended.err.splitlines()[-1].startswith(FULL), ended.err.count("\n") < 3) == (1, True, True)


def test_a_closed_pipe_is_no_fault_and_closed_output_is(commands, command):
    for arguments in commands:
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer, "w") as pipe, contextlib.redirect_stdout(pipe):
            ended = command(*arguments)
        assert (ended.code, "error" in ended.err.lower()) == (0, False)
        with contextlib.redirect_stdout(None):
            ended = command(*arguments)
        assert (ended.code, "standard output (it is closed)" in ended.err) == (1, True)


@needs_full
def test_messages_that_are_lost_change_neither_the_table_nor_the_status(commands, command, tmp_path):
    table = command("select", tmp_path).out
    with Path("/dev/full").open("w") as full:
        for lost in (None, full):
            with contextlib.redirect_stderr(lost):
                assert command("select", tmp_path)[:2] == (0, table)
                assert command("select", "--no-such-flag")[:2] == (2, "")


@pytest.mark.parametrize("flags", [[], ["-u"]])
def test_output_that_is_cut_off_is_never_a_success(tmp_path, flags):
    with (tmp_path / "out").open("w") as out:
        ended = subprocess.run(
            [sys.executable, "-B", *flags, "-m", "study", "--help"],
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
            check=False,
        )
    assert (ended.returncode, ended.stderr.count("\n"), "File too large" in ended.stderr) == (1, 1, True)


def test_text_that_the_terminal_cannot_show_is_escaped(tmp_path, command):
    make_store(tmp_path, {"β": [{1: [0.5, 0.6]}]})
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as out:
        assert command("trials", tmp_path).code == 0
    assert rb"\u03b2" in out.buffer.getvalue()


@pytest.mark.parametrize("form", ["http://{}", "postgresql://me@{}/mlflow"])
def test_a_server_that_is_down_is_one_line(tmp_path, command, form):
    pytest.importorskip("psycopg")
    make_store(tmp_path, {"m": [{1: [0.5, 0.6]}]})
    flag = f"--tracking-uri={form.format(f'127.0.0.1:{free_port()}')}"
    alone = [[name, flag, "--experiment=x"] for name in ("select", "trials", "history", "classes", "report")]
    for arguments in (["sync", tmp_path, flag], ["rerun", "t1", flag, "--experiment=x"], *alone):
        ended = command(*arguments)
        assert (ended.code, ended.err.count("\n"), "that the server is running" in ended.err) == (1, 1, True), ended
