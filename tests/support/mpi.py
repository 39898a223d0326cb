"""Running a command, a script or gdrdemo as several ranks on this machine."""

import os
import subprocess
import sys
import textwrap

from gdrdemo.mpi.launch.launchers import Launcher

# Asked in a child, so that the test process never loads an MPI library.
_FIND = (
    "from gdrdemo.mpi import library; from gdrdemo.mpi.launch import launchers;"
    "found = launchers.find_launcher(library.loaded_library());"
    "print(int(found.is_open_mpi), found.version[0], found.path)"
)
_found = []
_jobs = []
GDRDEMO = (sys.executable, "-m", "gdrdemo")
# For a script that stands in for ssh: it leaves the remote command in "$@".
DROP_SSH_TARGET = 'while [ "${1#-}" != "$1" ]; do shift; done; shift'


def launcher():
    if not _found:
        answer = subprocess.check_output([sys.executable, "-c", _FIND], text=True)
        is_open_mpi, major, path = answer.split(maxsplit=2)
        _found.append(Launcher(path.strip(), is_open_mpi == "1", (int(major),)))
    return _found[0]


def start_ranks(ranks, command, env=None, cwd=None):
    """Start mpirun. `env` adds to this process's environment; a list gives each rank additions of its own."""
    shared = {} if isinstance(env, list) else env or {}
    environment = launcher().environment({**os.environ, **shared}, on_one_node=True)
    words = launcher().command(ranks)
    command = [str(word) for word in command]
    if isinstance(env, list):
        assert len(env) == ranks
        del words[1:3]  # The count goes with each part instead.
        for own in env:
            words += ["-n", "1", "env", *(f"{name}={value}" for name, value in own.items()), *command, ":"]
        words.pop()
    else:
        words += command
    return start_job(words, env=environment, cwd=cwd)


def start_job(words, **settings):
    """Start a launcher, or a command that starts one. It ends with the test at the latest."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    _jobs.append(subprocess.Popen(words, text=True, **pipes, **settings))
    return _jobs[-1]


def end_jobs():
    """What a failed test left running would spin beside the later ones. Its output joins the report."""
    while _jobs:
        if (job := _jobs.pop()).poll() is None:
            job.terminate()
            print(finish(job, timeout=15))


def finish(process, timeout=120):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()
        raise AssertionError(f"still running after {timeout} s: {process.communicate(timeout=15)}") from None
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_ranks(ranks, command, env=None, cwd=None, timeout=120):
    return finish(start_ranks(ranks, command, env, cwd), timeout)


def run_gdrdemo(ranks, *arguments, **settings):
    return run_ranks(ranks, [*GDRDEMO, *arguments], **settings)


def run_script(ranks, source, **settings):
    return run_ranks(ranks, [sys.executable, "-c", textwrap.dedent(source)], **settings)
