"""Each MPI under its own launcher, under srun and through --hostfile, and where its ranks really land."""

import dataclasses
import sys
from pathlib import Path

import pytest

from cluster.hosts import wait_for
from gdrdemo.mpi.environment import STARTED_MARK
from support.cluster import PINGPONG, QUICK, hosts_of_run
from support.mpi import DROP_SSH_TARGET
from support.stacks import from_conda, from_pypi, mpi4py_built_for

PROGRAMS = Path(sys.executable).parent
BOTH = ["node1", "node2"]
NAME = "from gdrdemo.mpi.library import *; found = loaded_library(); print(found.vendor, *found.version[:2])"
SWEEP = f"gdrdemo sweep {QUICK} --pairs ring --json run.json"


def as_a_module(prefix):
    """What `module load` would set."""
    path = f"{PROGRAMS}:{prefix}/bin:/usr/sbin:/usr/bin"
    return {"PATH": path, "LD_LIBRARY_PATH": f"{prefix}/lib"}


def intel_mpi():
    """The wheel has no libfabric, and takes the one that came with Debian's Open MPI."""
    return as_a_module(from_pypi("impi-rt")) | {"FI_PROVIDER": "tcp"}


def mvapich():
    prefix = from_conda("mvapich=4.1")
    return as_a_module(prefix) | {"PYTHONPATH": str(mpi4py_built_for(prefix))}


MPIS = {
    "system": dict,
    "openmpi5": lambda: as_a_module(from_conda("openmpi=5")),
    "mpich": lambda: as_a_module(from_conda("mpich=5")),
    "intel": intel_mpi,
    "mvapich": mvapich,
}
_names = {}


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.full_matrix] * (name != "system")) for name in MPIS]
)
def mpi(request, cluster, cell):
    """Call it with what runs. It gives the cluster with that MPI loaded, and the MPI's name."""
    loaded = dataclasses.replace(cluster, env=MPIS[request.param]())
    if request.param not in _names:
        done = loaded.run(f"python -c '{NAME}'")
        assert done.returncode == 0, done.stderr
        _names[request.param] = "{} {}.{}".format(*done.stdout.rsplit(maxsplit=2))

    def load(what):
        cell(_names[request.param], what)
        return loaded, _names[request.param]

    return load


def hostfile(cluster, *lines):
    (cluster.folder / "hosts").write_text("".join(f"{line}\n" for line in lines))
    return "--hostfile hosts"


def test_its_own_launcher(mpi):
    cluster, name = mpi("its own `mpiexec`")
    flags = "--host node1,node2" if name.startswith("Open MPI") else "-hosts node1,node2 -ppn 1"
    assert hosts_of_run(cluster, f"mpiexec -n 2 {flags} {PROGRAMS}/{PINGPONG}") == BOTH


def test_srun(mpi):
    cluster, name = mpi("`srun`")
    plugin = "pmix" if name.startswith("Open MPI") else "pmi2"
    assert hosts_of_run(cluster, f"srun -N 2 --mpi={plugin} {PINGPONG}") == BOTH


def test_no_launcher_stays_on_this_machine_inside_an_allocation(mpi):
    cluster, _ = mpi("no launcher")
    assert hosts_of_run(cluster, f"salloc -N 2 {PINGPONG}") == ["login", "login"]


def test_a_hostfile_with_aliases_and_this_machine_second(mpi):
    cluster, _ = mpi("`--hostfile`")
    flag = hostfile(cluster, "node2-ib slots=2", "login.cluster.test", "root@198.51.100.11")
    assert hosts_of_run(cluster, f"{SWEEP} {flag}") == ["node2", "node2", "login", "node1"]


def test_a_hostfile_overrides_the_allocation_s_counts(mpi):
    cluster, _ = mpi("`--hostfile` in an allocation")
    flag = hostfile(cluster, "node1:8", "node2:8")
    assert hosts_of_run(cluster, f"salloc -N 2 --ntasks-per-node 4 {PINGPONG} {flag}") == BOTH


def test_ranks_on_the_wrong_host_are_an_error(mpi):
    cluster, _ = mpi("misplaced ranks are refused")
    ssh = cluster.folder / "ssh"
    # A folder each, as Open MPI 4's daemon wipes the session folder that another may just be making.
    to_node1 = 'exec /usr/bin/ssh node1 "export TMPDIR=$(mktemp -d -p /run);" "$@"'
    ssh.write_text(f"#!/bin/sh\n{DROP_SSH_TARGET}; {to_node1}\n")
    ssh.chmod(0o755)
    agents = (
        "OMPI_MCA_plm_rsh_agent",
        "PRTE_MCA_plm_ssh_agent",
        "HYDRA_LAUNCHER_EXEC",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC",
    )
    settings = " ".join(f"{agent}={ssh}" for agent in agents)
    done = cluster.run(f"OMPI_MCA_btl=self,tcp {settings} {PINGPONG} {hostfile(cluster, *BOTH)}")
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert done.stderr.count("puts rank 1 on node2, but the launcher started it on node1") == 1, done.stderr
    assert not (cluster.folder / "run.json").exists()


def test_a_killed_launcher_leaves_nothing_on_either_host(mpi):
    cluster, _ = mpi("a killed `mpiexec`")
    flag = hostfile(cluster, "login", "node1")
    job = cluster.start(f"echo $$; exec {PINGPONG} {flag} --sizes 8,256M --iters 200")
    parent = job.stdout.readline().strip()
    wait_for((cluster.folder / "run.json").exists, "the first size")
    cluster.run(f"kill -KILL $(cat /proc/{parent}/task/{parent}/children)")
    stderr = job.communicate(timeout=100)[1]
    assert job.returncode == 1
    assert "itself was ended by signal 9" in stderr
    left = "ls /dev/shm | grep -v spmix; grep -ls 'gdrdem[o].pingpong' /proc/[0-9]*/cmdline"
    wait_for(
        lambda: not any(cluster.run(left, host).stdout for host in ("login", "node1")), "a clean cluster"
    )


def test_the_launcher_passes_on_at_once_that_a_rank_has_started(mpi):
    """Or gdrdemo would end a long run for never having started."""
    cluster, _ = mpi("long runs")
    rank = "from gdrdemo.mpi.runtime import *; Runtime().start(30); import time; time.sleep(1000)"
    job = cluster.start(f"echo $$ >&2; GDRDEMO_SELF_LAUNCHED=1 exec mpiexec -n 1 python -c '{rank}'")
    pid = job.stderr.readline()
    assert any(STARTED_MARK in line for line in job.stderr)
    cluster.run(f"kill {pid}")
    job.communicate(timeout=100)


def test_a_machine_with_only_loopback(mpi):
    cluster, _ = mpi("a machine with only loopback")
    offline = f"ip link set lo up && ip address add 127.0.0.2/8 dev lo && {PINGPONG}"
    assert hosts_of_run(cluster, f"unshare --net sh -c '{offline}'") == ["login", "login"]


@pytest.mark.full_matrix
def test_mvapich_is_named_where_mpi4py_does_not_fit_it(cluster, cell):
    cell("MVAPICH 4.1", "mpi4py's wheel", "names the library, and the command that rebuilds mpi4py")
    prefix = from_conda("mvapich=4.1")
    done = dataclasses.replace(cluster, env=as_a_module(prefix)).run(PINGPONG)
    assert done.returncode == 1
    assert done.stderr.startswith(f"gdrdemo: found the MPI library {prefix}/lib/libmpi.so.0")
    assert "--no-binary mpi4py" in done.stderr
