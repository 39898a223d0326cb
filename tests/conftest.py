"""What the markers need, and the lab's guests and the cluster, which tests share."""

import dataclasses
import fcntl
import os
import signal
from functools import cache
from pathlib import Path

import pytest

from cluster.hosts import start_cluster, why_no_cluster
from softroce.lab import boot
from softroce.machine import why_unavailable
from support.lab import LabBench
from support.mpi import end_jobs

# A shell starts background jobs with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@cache
def why_no_gpu():
    if Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists():
        return None
    return "needs a real NVIDIA GPU"


@cache
def why_no_nic():
    if any(Path("/sys/class/infiniband").glob("*/device/vendor")):
        return None
    return "needs a real RDMA NIC"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker(pytest.mark.lab)
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)
        if item.get_closest_marker("lab") or item.get_closest_marker("packaging"):
            item.add_marker(pytest.mark.timeout(600))
        # The named cases of one program read one run of it, which each worker would otherwise repeat.
        others = dict(item.callspec.params) if hasattr(item, "callspec") else {}
        if item.get_closest_marker("gpu") and others.pop("name", None):
            group = "-".join([item.originalname, *map(str, others.values())])
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_runtest_setup(item):
    markers = {marker.name for marker in item.iter_markers()}
    if markers & {"gpu", "hardware"} and why_no_gpu():
        pytest.skip(why_no_gpu())
    if "hardware" in markers and why_no_nic():
        pytest.skip(why_no_nic())
    if "cluster" in markers and (reason := why_no_cluster()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    if "lab" in markers and (reason := why_unavailable()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    shared = tmp_path_factory.mktemp("lab")
    shared.chmod(0o777)
    with boot([shared]) as guests:
        yield LabBench(guests, shared)
        guests.check_wire()


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, tmp_path):
    """Commands start in the test's own folder, and its jobs end with it."""
    yield dataclasses.replace(shared_cluster, folder=tmp_path)
    shared_cluster.run("scancel --user root")


@pytest.fixture(autouse=True)
def no_job_outlives_its_test():
    yield
    end_jobs()


@pytest.fixture(autouse=True)
def gpu_turn(request, tmp_path_factory):
    """Workers share the GPU, except with a test marked `gpu(alone=True)`, which reads whole-card counters."""
    marker = request.node.get_closest_marker("gpu")
    if not marker or not hasattr(request.config, "workerinput"):
        yield
        return
    folder = tmp_path_factory.getbasetemp().parent
    with open(folder / "gpu.lock", "w") as gpu:
        # flock is not fair: without the queue, overlapping sharers would keep the other kind waiting.
        with open(folder / "gpu-queue.lock", "w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(gpu, fcntl.LOCK_EX if marker.kwargs.get("alone") else fcntl.LOCK_SH)
        yield
