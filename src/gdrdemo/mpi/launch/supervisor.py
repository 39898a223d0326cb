"""Starting the ranks of a command that was run without a launcher."""

import contextlib
import ctypes
import math
import os
import re
import resource
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from gdrdemo.base.errors import GdrError
from gdrdemo.mpi.environment import FAILED_MARK, SELF_LAUNCHED, STARTED_MARK, started_as_rank
from gdrdemo.mpi.launch.hostfile import Host, place, read_hostfile
from gdrdemo.mpi.launch.landing import asked_hosts_environment
from gdrdemo.mpi.launch.launchers import find_launcher
from gdrdemo.mpi.library import loaded_library
from gdrdemo.mpi.processes import STOPPED, ProcessStatus, descendants, status_of, still_runs
from gdrdemo.mpi.runtime import start_patience

_STOP_GRACE_S = 4.0
_TICK_S = 0.05
_FILES_FOR_THE_LAUNCHER, _FILES_FOR_EACH_RANK = 64, 8  # Generous: pipes, sockets and plug-ins.
_PR_SET_PDEATHSIG = 1
_SESSION_DIRECTORY = ("OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base")
_OWN_STATUSES = (0, 1, 2, 3)
# Our marks, and what no setting silences in Open MPI 5: a stray NUL, and its notice of an exit status.
_NOT_FOR_THE_USER = re.compile(
    rf"[{STARTED_MARK}{FAILED_MARK}]\n?|\x00".encode()
    + rb"|(?s:-{70,}\n\w+ detected that one or more.*?-{70,}\n)"
)
_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def under_launcher() -> bool:
    """Whether mpirun or srun started this process as a rank. A shell inside an allocation is none."""
    return started_as_rank() is not None


def launch(arguments: Sequence[str], ranks: int | None, hostfile: str | Path | None, timeout: float) -> int:
    """Run `gdrdemo ARGUMENTS` as a job and give its exit status. No count of ranks fills every slot."""
    hosts = None if hostfile is None else place(read_hostfile(hostfile), ranks)
    return launch_program([sys.executable, "-m", "gdrdemo", *arguments], hosts or ranks or 2, timeout)


def launch_program(
    program: Sequence[str], where: Sequence[Host] | int, timeout: float, base: Mapping[str, str] = os.environ
) -> int:
    """Run a program that joins a job, on these hosts or as so many ranks on this machine."""
    _require_working_directory()
    launcher = find_launcher(loaded_library())
    on_one_node = isinstance(where, int)
    environment = _terminal_hints() | launcher.environment(base, on_one_node) | {SELF_LAUNCHED: "1"}
    with tempfile.TemporaryDirectory(prefix="gdrdemo-") as folder:
        if isinstance(where, int):
            ranks, command = where, [*launcher.command(where), *program]
            # Open MPI's session directory then goes with ours, even when mpiexec is killed.
            environment = dict.fromkeys(_SESSION_DIRECTORY, folder) | environment
        else:
            environment |= asked_hosts_environment(where)
            ranks = sum(host.slots for host in where)
            command = launcher.command_on_hosts(program, where, Path(folder), environment)
        with _noting_signals() as signals:
            supervisor = _Supervisor(command, environment, signals)
            return supervisor.run(timeout, start_patience(timeout, ranks), _start_advice(ranks, on_one_node))


def _require_working_directory() -> None:
    try:
        os.getcwd()
    except OSError:
        raise GdrError("the current directory has been deleted, so no rank can start in it") from None


def _start_advice(ranks: int, on_one_node: bool) -> str:
    """What to check if no rank starts."""
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if open_files < _FILES_FOR_THE_LAUNCHER + (_FILES_FOR_EACH_RANK * ranks if on_one_node else 0):
        return f"Only {open_files} files may be open at once: raise `ulimit -n`"
    if on_one_node:
        return "They run on this machine, where MPI needs a writable TMPDIR and the loopback interface up"
    if allocation := os.environ.get("SLURM_JOB_NODELIST"):
        return f"Inside this Slurm allocation the hostfile can name only its nodes, {allocation}"
    return (
        f"Every host needs ssh without a password, the same MPI, and gdrdemo in {sys.executable}. "
        "The hostfile must not list one machine under two names"
    )


def _terminal_hints() -> dict[str, str]:
    """Ranks write through the launcher, and cannot see the terminal for themselves."""
    if not (os.isatty(1) and os.isatty(2)):
        return {}
    return {"COLUMNS": str(shutil.get_terminal_size().columns), "FORCE_COLOR": "1"}


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    noted: list[int] = []
    heeded = [number for number in _STOPPING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, lambda number, _: noted.append(number)) for number in heeded}
    try:
        yield noted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Supervisor:
    """Passes the launcher's standard error on, and ends a launcher that would wait for ever."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], signals: list[int]) -> None:
        prctl = ctypes.CDLL(None).prctl
        # In a session of its own it gets Ctrl-C once, from here: twice makes Open MPI skip its clean-up.
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM.value),
        )
        self._name = Path(command[0]).name
        self._signals = signals
        self._started = self._explained = False
        self._deadline = math.inf
        self._stopped_s = 0.0
        self._descendants: set[ProcessStatus] = set()

    def run(self, timeout: float, patience: float, advice: str) -> int:
        self._deadline = time.monotonic() + patience
        with self._process:
            try:
                while self._goes_on(timeout):
                    self._relay(_TICK_S)
                gave_up = self._process.poll() is None
            finally:
                self._stop()
        if self._signals:
            return 128 + self._signals[0]
        if self._stopped_s > timeout:
            raise GdrError(
                f"{self._name} was stopped by a signal or a debugger for over {timeout:g} s, "
                "so the job was ended"
            )
        if gave_up and not self._started and not self._explained:
            raise GdrError(
                f"{self._name} started no rank within {patience:g} s. {advice}. "
                "If it is only slow, raise --timeout"
            )
        return 1 if gave_up else self._status(self._process.returncode, advice)

    def _goes_on(self, timeout: float) -> bool:
        # Ticks are counted, not clock time: Slurm suspends this process along with the launcher.
        status = status_of(self._process.pid)
        self._stopped_s = self._stopped_s + _TICK_S if status and status.state in STOPPED else 0.0
        in_time = time.monotonic() < self._deadline and self._stopped_s <= timeout
        return self._process.poll() is None and not self._signals and in_time

    def _status(self, status: int, advice: str) -> int:
        if status == 0 or (self._explained and status in _OWN_STATUSES):
            return status
        if self._explained:
            return 1
        if not self._started and status != -signal.SIGKILL:
            raise GdrError(f"{self._name} could not start the ranks (status {status}). {advice}")
        if status < 0:
            raise GdrError(f"{self._name} itself was ended by signal {-status}, and the job with it")
        if status in _OWN_STATUSES:
            return status
        raise GdrError(f"a rank was killed or crashed, and {self._name} ended the job with status {status}")

    def _relay(self, seconds: float) -> bool:
        assert self._process.stderr is not None
        if not select.select([self._process.stderr], [], [], seconds)[0]:
            return False
        text = os.read(self._process.stderr.fileno(), 65536)
        if not text:
            time.sleep(seconds / 10)
        if STARTED_MARK.encode() in text and not self._started:
            self._started, self._deadline = True, math.inf
            self._descendants.update(
                descendants(self._process.pid)
            )  # A killed launcher no longer lists them.
        if FAILED_MARK.encode() in text:
            self._deadline = min(self._deadline, time.monotonic() + _STOP_GRACE_S)
        self._explained |= b"gdrdemo: " in text
        with contextlib.suppress(OSError):  # A closed terminal must not keep the job from being stopped.
            os.write(2, _NOT_FOR_THE_USER.sub(b"", text))
        return bool(text)

    def _wait(self, busy: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _STOP_GRACE_S
        while busy() and time.monotonic() < deadline:
            self._relay(_TICK_S)

    def _stop(self) -> None:
        if self._process.poll() is None:
            self._descendants.update(descendants(self._process.pid))
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)
        self._wait(lambda: self._process.poll() is None)
        self._process.kill()
        if self._process.wait() < 0 and self._started:  # It ended nothing, and cleaned nothing up.
            self._signal_descendants(signal.SIGTERM)
            self._wait(lambda: any(map(still_runs, self._descendants)))
        # Launchers leave behind an ssh that is still connecting.
        self._signal_descendants(signal.SIGKILL, only_children=True)
        deadline = time.monotonic() + 1
        while self._relay(0) and time.monotonic() < deadline:
            pass

    def _signal_descendants(self, number: int, only_children: bool = False) -> None:
        for process in filter(still_runs, self._descendants):
            if process.parent == self._process.pid or not only_children:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(process.pid, number)
