"""The commands for a job, when the head does not answer."""

import socket
import subprocess
import sys

from tests.processes import free_port, private_environment

# In a process of its own, because Ray reads its token only once.
PROGRAM = """
import sys
from study.cli import main
from study.scheduling import jobs

jobs._SILENT_SECONDS = 1
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as ended:
        print(ended.code)
"""


def test_a_head_that_is_silent_or_gone_is_a_failure_but_submitting_to_none_is_a_mistake(tmp_path):
    environment = private_environment(tmp_path / "home") | {"RAY_AUTH_TOKEN": "a-test-token"}
    with socket.create_server(("127.0.0.1", 0)) as server:
        silent, gone = (f"--address http://127.0.0.1:{port}" for port in (server.getsockname()[1], free_port()))
        commands = [f"job follow one {silent}", f"job status one {gone}", f"job stop one {gone}", f"submit demo {gone}"]
        words = [sys.executable, "-c", PROGRAM, *commands]
        ended = subprocess.run(words, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ended.stdout.split() == ["1", "1", "1", "2"], ended.stderr
    followed, *asked, submitted = [line for line in ended.stderr.splitlines() if line.startswith("error: ")]
    assert "nothing came in 1 s" in followed and f"study job follow one {silent}" in followed
    assert all("submit the study again" in line for line in asked)
    assert "does not answer" in submitted and "check --address" in submitted
