"""Finding the mpiexec that belongs to an MPI library, and speaking its dialect."""

import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from socket import gethostname

from gdrdemo.base.errors import GdrError
from gdrdemo.mpi.launch.hostfile import Host
from gdrdemo.mpi.launch.landing import is_this_machine
from gdrdemo.mpi.library import Library

_OPEN_MPI_NAMES = ("mpiexec.openmpi", "mpirun.openmpi", "mpiexec", "mpirun")
_HYDRA_NAMES = ("mpiexec.hydra", "mpiexec.mpich", "mpiexec", "mpirun")
_OPEN_MPI_BANNER = re.compile(r"\((?:Open MPI|OpenRTE)\) (\d+)")
_HYDRA_BANNER = re.compile(r"HYDRA|Intel\(R\) MPI")
# Hydra hands the whole environment to other hosts, Open MPI only what is named.
_FORWARDED = re.compile(
    r"PATH|LD_LIBRARY_PATH|LD_PRELOAD|SYSFS_PATH|COLUMNS|NO_COLOR|FORCE_COLOR|TERM|LANG|LC_ALL"
    r"|(?:PYTHON|GDRDEMO_|CUDA_|NCCL_|UCX_|FI_|MLX5_|RDMAV_|MPI4PY_)\w*"
)
_STALE = re.compile(r"PMI_\w+|PMIX_(?!MCA_)\w+")  # Left by the srun step that a shell runs in.
_QUIET = {"OMPI_MCA_orte_execute_quiet": "1"}
_UNBOUND = {"I_MPI_PIN": "0", "MV2_ENABLE_AFFINITY": "0", "MVP_ENABLE_AFFINITY": "0"}
_ALLOCATION = ("SLURM_JOBID", "SLURM_JOB_ID")  # Open MPI 4 reads the first, and PRRTE either.
_SCHEDULERS = {*_ALLOCATION, "PBS_JOBID", "LSB_JOBID"}
# A machine that is listed under two names gets two of Open MPI 4's daemons. They would map one file for its
# topology and crash, before gdrdemo can say what is wrong. Without the file, ranks get the topology as XML.
_NO_SHARED_TOPOLOGY = {"OMPI_MCA_rtc_hwloc_vmhole": "none"}
_ON_ONE_NODE = {
    # Looking for network hardware takes a second, and warns of a NIC that may be the one under test.
    "OMPI_MCA_mtl": "^ofi,psm,psm2",
    "OMPI_MCA_btl": "^ofi,openib,uct,usnic",
}


@dataclass(frozen=True)
class Launcher:
    path: Path
    is_open_mpi: bool
    version: tuple[int, ...] = ()

    def environment(self, inherited: Mapping[str, str], on_one_node: bool) -> dict[str, str]:
        environment = {name: value for name, value in inherited.items() if not _STALE.fullmatch(name)}
        defaults = dict(_QUIET if self.is_open_mpi else _UNBOUND)
        if "SLURM_STEP_ID" in environment:  # Or the launcher's own srun would wait for this shell's CPUs.
            defaults["SLURM_OVERLAP"] = "1"
        if self.is_open_mpi and _has_only_loopback() and "OMPI_MCA_oob_tcp_if_exclude" not in environment:
            defaults["OMPI_MCA_oob_tcp_if_include"] = "lo"  # Open MPI 4 drops it if it has two addresses.
        if self.is_open_mpi and not on_one_node and self.version < (5,):
            defaults |= _NO_SHARED_TOPOLOGY
        if self.is_open_mpi and on_one_node:
            defaults |= _ON_ONE_NODE
            for name in _ALLOCATION:  # Or it would use the allocation, not this machine.
                environment.pop(name, None)
        return defaults | environment

    def command(self, ranks: int) -> list[str]:
        """What goes before a program to run it as so many ranks on this machine."""
        words = [str(self.path), "-n", str(ranks)]
        if self.is_open_mpi:
            return [*words, *_open_mpi_flags(), "--host", f"localhost:{ranks}"]
        return [*words, "-launcher", "fork", "-hosts", "localhost"]

    def command_on_hosts(
        self, program: Sequence[str], hosts: Sequence[Host], folder: Path, environment: Mapping[str, str]
    ) -> list[str]:
        """Run a program with its ranks in the order of the hosts. The hostfiles go in `folder`."""

        def part(flag: str, some: Sequence[Host], lines: Iterable[str]) -> list[str]:
            hostfile = folder / f"hosts-{hosts.index(some[0])}"
            hostfile.write_text("".join(lines))
            return ["-n", str(sum(host.slots for host in some)), flag, str(hostfile)]

        if not self.is_open_mpi:  # Intel MPI's -f would ignore the counts.
            lines = (f"{host.name}:{host.slots}\n" for host in hosts)
            return [str(self.path), *part("-machinefile", hosts, lines), *program]
        words = [str(self.path), *_open_mpi_flags(), "--map-by"]
        forwarded = [word for name in environment if _FORWARDED.fullmatch(name) for word in ("-x", name)]
        if environment.keys() & _SCHEDULERS:
            # Mapping by slot would take the scheduler's counts. `seq` wants a line a rank, and no aliases.
            lines = (f"{gethostname() if _is_here(host) else host.name}\n" * host.slots for host in hosts)
            return [*words, "seq", *part("--hostfile", hosts, lines), *forwarded, *program]
        words.append("slot")
        for some in self._split_at_this_machine(hosts):
            lines = (f"{host.name} slots={host.slots}\n" for host in some)
            words += [*part("--hostfile", some, lines), *forwarded, *program, ":"]
        return words[:-1]

    def _split_at_this_machine(self, hosts: Sequence[Host]) -> list[Sequence[Host]]:
        """Open MPI 4 moves this machine to the top of a hostfile, so it has to begin one."""
        if self.version >= (5,):
            return [hosts]
        cuts = [0, *(index for index, host in enumerate(hosts) if index and _is_here(host)), len(hosts)]
        return [hosts[start:end] for start, end in itertools.pairwise(cuts)]


def _is_here(host: Host) -> bool:
    return bool(is_this_machine(host.machine))


def _open_mpi_flags() -> list[str]:
    """Ranks are left unbound: each has several threads, and moves to its GPU's NUMA node."""
    return ["--oversubscribe", "--bind-to", "none", *["--allow-run-as-root"] * (os.geteuid() == 0)]


def _has_only_loopback() -> bool:
    try:
        return len(Path("/proc/net/route").read_bytes().splitlines()) <= 1  # The first line is a heading.
    except OSError:
        return False


def _candidates(library: Library) -> Iterator[Path]:
    names = _OPEN_MPI_NAMES if library.is_open_mpi else _HYDRA_NAMES
    beside = [str(parent / "bin") for parent in library.path.parents][:4] if library.path else []
    for folder in (*beside, *os.get_exec_path()):
        for name in names:
            if found := shutil.which(name, path=folder):
                yield Path(found)


def _belongs_to(path: Path, library: Library) -> bool:
    try:
        answer = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    banner = (answer.stdout + answer.stderr).decode(errors="replace")
    if not library.is_open_mpi:
        return bool(_HYDRA_BANNER.search(banner))
    major = _OPEN_MPI_BANNER.search(banner)
    return major is not None and int(major[1]) == library.version[0]


def find_launcher(library: Library) -> Launcher:
    for path in _candidates(library):
        if _belongs_to(path, library):
            return Launcher(path, library.is_open_mpi, library.version)
    raise GdrError(
        f"found no mpiexec for {library}, beside it or on PATH. Install or load that MPI's programs, "
        "or start gdrdemo with the site's launcher, as in `srun -n 2 gdrdemo ...`"
    )
