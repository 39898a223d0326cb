"""A rank dies while its peer's GPU waits for it."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from gdrdemo.base.waiting import wait_until
from support import standin
from support.mpi import GDRDEMO, finish, start_job


def process_of_rank(parent, rank):
    for children in Path(f"/proc/{parent}/task").glob("*/children"):
        for process in children.read_text().split():
            variables = Path(f"/proc/{process}/environ").read_bytes().split(b"\0")
            if {b"OMPI_COMM_WORLD_RANK=%d" % rank, b"PMI_RANK=%d" % rank} & set(variables):
                return int(process)
            if found := process_of_rank(process, rank):
                return found
    return None


@pytest.mark.parametrize(
    ("initiator", "real"),
    [("stream", False), *(pytest.param(each, True, marks=pytest.mark.gpu) for each in ("stream", "kernel"))],
)
def test_the_job_ends_and_the_next_run_works(initiator, real, tmp_path):
    saved = tmp_path / "run.json"
    flags = f"pingpong --initiator {initiator} --link shm --route bounce,host --sizes 8 --timeout 10 --json"

    def start(iterations):
        environment = os.environ | ({} if real else standin.environment("tesla"))
        return start_job([*GDRDEMO, *flags.split(), saved, "--iters", str(iterations)], env=environment)

    job = start(10**9)
    wait_until(lambda: saved.exists() or job.poll() is not None, 60)
    if not saved.exists():
        job.terminate()  # Its kernel would spin beside the other tests.
        pytest.fail(f"no verdict was saved: {finish(job, timeout=15)}")
    time.sleep(1.5)  # The verdict is saved just before the timed rounds begin.
    survivor = process_of_rank(job.pid, 0)
    os.kill(process_of_rank(job.pid, 1), signal.SIGKILL)
    done = finish(job, timeout=10)
    [message] = done.stderr.splitlines()
    assert done.returncode == 1 and message.startswith("gdrdemo: ")
    assert wait_until(lambda: not Path(f"/proc/{survivor}/fd/0").exists(), 10)

    assert finish(start(8)).returncode == 0
    assert [row["verified"] for row in json.loads(saved.read_text())["results"]] == [True]
