"""The channel and the examples, under mpirun: on the stand-in GPU, and on a real one if there is."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import gdrdemo
from support import standin
from support.mpi import run_ranks
from support.refnic import assert_case_passed, case_names, once, refnic_environment

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples" / "api"
PAIR, MIXED, REQUEST, LIBRARY = (
    HERE / f"{name}_cases.py" for name in ("pair", "mixed", "request", "library")
)
GPUS = ["emulated", pytest.param("real", marks=pytest.mark.gpu)]


def environment(gpu, *, nic=True, cards=("tesla", "a100")):
    """An emulated GPU comes with an emulated CuPy."""
    if gpu == "real" and not find_spec("cupy"):
        pytest.skip("needs CuPy")
    emulated = gpu == "emulated"
    folders = [HERE.parent, emulated and HERE / "emulated", os.environ.get("PYTHONPATH")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, folders)))}
    variables |= standin.per_rank(*cards) if emulated else {}
    return refnic_environment("infiniband", base=variables) if nic else variables


@once
def pair_job(gpu):
    return run_ranks(2, [sys.executable, PAIR], environment(gpu), timeout=170)


@once
def request_job(gpu):
    return run_ranks(
        3, [sys.executable, REQUEST], environment(gpu, cards=("tesla", "a100", "geforce")), timeout=170
    )


@once
def mixed_job():
    slow = [standin.card(name, delay_us=2000) for name in ("a100", "geforce", "tesla")]
    variables = environment("emulated", cards=([slow[0], "t4"], *slow[1:]))
    words = [f"{name}={value}" for name, value in variables.items() if os.environ.get(name) != value]
    profiles = [{}, {}, {"GDRDEMO_REFNIC_PROFILE": "corrupt"}]
    words = [word for word in words if not word.startswith("GDRDEMO_REFNIC_PROFILE")]
    return run_ranks(3, ["env", *words, sys.executable, MIXED], profiles, timeout=170)


@once
def library_job(allocator):
    if not find_spec("torch"):
        pytest.skip("needs PyTorch")
    variables = environment("real") | {"PYTORCH_CUDA_ALLOC_CONF": allocator}
    return run_ranks(2, [sys.executable, LIBRARY], variables, timeout=170)


@pytest.mark.parametrize("name", case_names(PAIR))
@pytest.mark.parametrize("gpu", GPUS)
def test_two_ranks(gpu, name):
    assert_case_passed(name, pair_job(gpu))


@pytest.mark.parametrize("name", case_names(REQUEST))
@pytest.mark.parametrize("gpu", GPUS)
def test_requests(gpu, name):
    assert_case_passed(name, request_job(gpu))


@pytest.mark.parametrize("name", case_names(MIXED))
def test_mixed_cards(name):
    assert_case_passed(name, mixed_job())


def test_a_low_memlock_limit_only_makes_the_rings_small():
    variables = environment("emulated", nic=False, cards=("tesla", "geforce"))
    job = run_ranks(
        2, [sys.executable, HERE / "memlock_cases.py"], refnic_environment("memlock", base=variables)
    )
    assert_case_passed("every_size_crosses_the_smallest_rings", job)


def test_channels_left_open_do_not_spoil_the_exit():
    assert [(job.returncode, job.stderr) for job in (pair_job("emulated"), mixed_job())] == [(0, "")] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("name", case_names(LIBRARY))
@pytest.mark.parametrize("allocator", ["expandable_segments:False", "expandable_segments:True"])
def test_cupy_and_pytorch(allocator, name):
    assert_case_passed(name, library_job(allocator))


def example(name, ranks, variables, *arguments):
    ended = run_ranks(ranks, [sys.executable, EXAMPLES / name, *arguments], variables)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.mark.parametrize("gpu", GPUS)
def test_example_register_array(gpu):
    said = example("register_array.py", 1, environment(gpu))
    assert said == "device memory, route dmabuf, proven: True\nevidence: emulated\n"


@pytest.mark.parametrize("gpu", GPUS)
def test_example_halo_exchange(gpu):
    """It compares the rows of its three runs itself."""
    said = example("halo_exchange.py", 3, environment(gpu, nic=False, cards=["geforce"] * 3), 5)
    assert re.match("halos of 16384 bytes over (shm|verbs): ", said)
    assert re.findall(r"with_(\w+) [\d.]+ µs", said) == ["mpi4py", "persistent_requests", "queued_requests"]


def test_example_check_and_measure(tmp_path):
    variables = environment("emulated", cards=("tesla", "geforce"))
    said = example("check_and_measure.py", 2, variables, tmp_path / "run.json")
    assert "rank 0: direct (emulated)" in said and "rank 1: Device not supported (emulated)" in said
    run = gdrdemo.load(tmp_path / "run.json")
    assert ("dmabuf", "bounce") in {result.routes for result in run.results if result.verified}
