"""Real ranks under the installed MPI."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gdrdemo.base.waiting import wait_until
from support.mpi import DROP_SSH_TARGET, finish, launcher, run_script, start_job

AS_A_COMMAND = """
import ctypes, os, sys, time
from gdrdemo.mpi.world import join
from gdrdemo.base.errors import GdrError, PeerLost, UsageError
try:
{}
except GdrError as error:
    sys.stderr.write(f"gdrdemo: {{error}}\\n")
    sys.exit(error.exit_status)
"""
LAUNCH = """
from gdrdemo.mpi.launch import supervisor as launch
from gdrdemo.mpi.launch.hostfile import Host
{setup}
sys.exit(launch.launch_program([sys.executable, "-c", sys.argv[1]], {where}, {timeout}))
"""
ENDLESS = """
with join(30) as job:
    os.write(1, f"{os.getpid()}\\n".encode())
    while True:
        job.allgather(time.sleep(0.05))
"""


def command(body):
    return AS_A_COMMAND.format(textwrap.indent(textwrap.dedent(body), "    "))


def start_alone(body, where="2", setup="", env=None, timeout=30):
    launch = LAUNCH.format(where=where, setup=setup, timeout=timeout)
    words = [sys.executable, "-c", command(launch), command(body)]
    return start_job(words, env={**os.environ, **(env or {})})


def messages(done):
    return [line for line in done.stderr.splitlines() if line.startswith("gdrdemo: ")]


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_three_ranks_talk():
    body = """
    with join(30) as job:
        assert (job.size, job.local_rank, job.local_size, job.nodes) == (3, job.rank, 3, (0, 0, 0))
        assert job.oversubscribed == (len(os.sched_getaffinity(0)) < 3)
        assert job.allgather({"rank": job.rank}) == [{"rank": 0}, {"rank": 1}, {"rank": 2}]
        with join(5) as inner:
            assert inner is job
        assert job.agree(lambda: job.rank) == job.rank
        if job.rank:
            peer = 3 - job.rank
            pair = job.pair(peer)
            assert (pair.ranks, pair.side, pair.same_node) == ((1, 2), job.rank - 1, True)
            assert pair.swap(bytes([job.rank]) * 5_000_000) == bytes([peer]) * 5_000_000
            if job.rank == 1:
                pair.abandon("no memory")
            else:
                while not pair.peer_spoke():
                    time.sleep(0.01)
                try:
                    raise AssertionError(pair.swap("left behind"))
                except PeerLost as lost:
                    assert str(lost) == "no memory"
            assert job.pair(peer).swap(job.rank) == peer
    with join(1) as job:  # One rank works for longer than the timeout; the others wait asleep.
        job.consult(None, list, timeout=30)
        cpu = time.process_time()
        for _ in range(20 * (job.rank == 2)):
            time.sleep(0.1)
            job.alive()
        job.allgather(None)
        assert time.process_time() - cpu < 0.5
    print("done")
    """
    done = run_script(3, command(body))
    assert (done.returncode, done.stdout.count("done")) == (0, 3), done.stderr


def test_a_guest_leaves_the_process_alone_and_raises_on_every_rank():
    body = """
    import signal
    from mpi4py import MPI
    def fail_on_one():
        if MPI.COMM_WORLD.rank == 1:
            raise UsageError("no such GPU")
    for step in (lambda job: job.agree(fail_on_one), lambda job: (fail_on_one(), job.allgather(0))):
        try:
            with join(30, MPI.COMM_WORLD) as job:
                assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
                assert MPI.COMM_WORLD.Compare(job.comm) == MPI.CONGRUENT
                step(job)
        except UsageError as error:
            print(error)
    assert MPI.COMM_WORLD.allreduce(1) == 2
    """
    done = run_script(2, command(body))
    assert (done.returncode, done.stdout.count("no such GPU")) == (0, 4), done.stderr


def test_a_wrong_rank_count_is_explained_once_with_status_2():
    done = run_script(3, command("with join(30) as job: job.require_size('pingpong', 2, 2)"))
    assert done.returncode == 2
    [message] = messages(done)
    assert message.startswith("gdrdemo: pingpong needs 2 ranks and was started with 3")


def test_one_ranks_error_is_all_that_a_self_launched_job_prints():
    body = """
    with join(100) as job:
        if job.rank == 1:
            raise UsageError("no such GPU")
        job.pair(1).swap(None)
    """
    done = finish(start_alone(body))
    assert (done.returncode, done.stderr) == (2, f"gdrdemo: rank 1 on {os.uname().nodename}: no such GPU\n")


def test_a_hung_rank_is_named():
    body = """
    with join(0.5) as job:
        if job.rank == 1:
            ctypes.PyDLL(None).sleep(100)
        job.allgather(None)
    """
    done = finish(start_alone(body))
    assert done.returncode == 1
    assert "did not answer rank 0 within 0.5 s" in messages(done)[0]


@pytest.mark.parametrize(
    ("target", "number", "status"),
    [("rank", signal.SIGKILL, 1), ("parent", signal.SIGINT, 130), ("parent", signal.SIGKILL, -9)],
)
def test_a_signal_leaves_no_process(target, number, status):
    parent = start_alone(ENDLESS)
    ranks = [int(parent.stdout.readline()) for _ in range(2)]
    guards = [pid for rank in ranks for pid in Path(f"/proc/{rank}/task/{rank}/children").read_text().split()]
    os.kill(ranks[1] if target == "rank" else parent.pid, number)
    done = finish(parent)
    assert done.returncode == status
    assert len(messages(done)) == (target == "rank")
    assert len(guards) == 2
    assert wait_until(lambda: not any(map(running, ranks + guards)), 20)


def shared_memory_of(pid):
    return set(re.findall(r"/dev/shm/\S+$", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE))


@pytest.mark.parametrize(
    ("number", "cause"),
    [(signal.SIGSTOP, "was stopped by a signal"), (signal.SIGKILL, "itself was ended by signal 9")],
)
def test_a_stopped_or_killed_launcher_is_named_and_leaves_nothing(tmp_path, number, cause):
    setup = "launch.start_patience = lambda *_: 60"
    parent = start_alone(ENDLESS, setup=setup, env={"TMPDIR": str(tmp_path)}, timeout=1)
    ranks = [int(parent.stdout.readline()) for _ in range(2)]
    files = shared_memory_of(ranks[0]) | shared_memory_of(ranks[1])
    os.kill(int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text()), number)
    done = finish(parent)
    assert done.returncode == 1
    [message] = messages(done)
    assert cause in message
    assert wait_until(lambda: not any(map(running, ranks)) and not any(map(os.path.exists, files)), 20)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))", "raise `ulimit -n`"),
        (
            "import tempfile; os.chdir(tempfile.mkdtemp()); os.rmdir(os.getcwd())",
            "directory has been deleted",
        ),
    ],
)
def test_a_local_failure_is_not_blamed_on_ssh(setup, cause):
    done = finish(start_alone(ENDLESS, setup=setup))
    assert done.returncode == 1
    [message] = messages(done)
    assert cause in message
    assert "ssh" not in message


def test_a_launcher_that_does_not_match_is_explained():
    environment = os.environ | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}
    words = [sys.executable, "-c", command("with join(30): pass")]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=100)
    assert done.returncode != 0
    [message] = messages(done)
    assert "srun --mpi=pmix" in message


def test_a_missing_library_names_the_extra():
    words = [sys.executable, "-c", command("sys.modules['mpi4py.MPI'] = None\nwith join(30): pass")]
    done = subprocess.run(words, capture_output=True, text=True, timeout=100)
    assert done.returncode == 1
    assert "`mpich` extra" in done.stderr


def with_ssh(tmp_path, script):
    """The environment in which a script stands in for ssh."""
    ssh = tmp_path / "ssh"
    ssh.write_text(f"#!/bin/sh\n{script}\n")
    ssh.chmod(0o755)
    if launcher().is_open_mpi:
        return {"OMPI_MCA_plm_rsh_agent": str(ssh), "PRTE_MCA_plm_ssh_agent": str(ssh)}
    return {"HYDRA_LAUNCHER": "ssh", "HYDRA_LAUNCHER_EXEC": str(ssh)}


TWO_HOSTS = "[Host('localhost'), Host('127.0.0.2')]"


def test_another_host_gets_the_library_path(tmp_path):
    fresh_login = f'{DROP_SSH_TARGET}; exec env -i PATH="$PATH" HOME="$HOME" sh -c "$*"'
    environment = with_ssh(tmp_path, f"touch {tmp_path}/used; {fresh_login}") | {
        "LD_LIBRARY_PATH": "/nowhere"
    }
    body = """
    with join(30) as job:
        assert job.allgather("/nowhere" in os.environ["LD_LIBRARY_PATH"]) == [True, True]
    """
    done = finish(start_alone(body, TWO_HOSTS, env=environment))
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "used").exists()


def test_open_mpi_4_s_daemons_keep_no_topology_file(tmp_path):
    """Two on one machine crash in that file, though only if they start at the same moment."""
    if not (launcher().is_open_mpi and launcher().version < (5,)):
        pytest.skip("needs Open MPI 4")
    environment = with_ssh(tmp_path, f'{DROP_SSH_TARGET}; exec sh -c "$*"')
    body = """
    from pathlib import Path
    with join(30):
        sessions = Path(os.environ["OMPI_MCA_orte_jobfam_session_dir"])
        assert any(sessions.iterdir()) and not (sessions / "hwloc.sm").exists()
    """
    done = finish(start_alone(body, TWO_HOSTS, env=environment))
    assert done.returncode == 0, done.stderr


def test_a_host_that_never_answers_ends_the_launch(tmp_path):
    environment = with_ssh(tmp_path, f"echo $$ > {tmp_path}/pid; exec sleep 100")
    setup = "launch.start_patience = lambda *_: 1; launch._STOP_GRACE_S = 1"
    done = finish(start_alone(ENDLESS, "[Host('127.0.0.2', 2)]", setup, environment), timeout=60)
    assert done.returncode == 1
    assert "started no rank within 1 s" in done.stderr and "one machine under two names" in done.stderr
    assert wait_until(lambda: not running(int((tmp_path / "pid").read_text())), 5)
