"""The C++ cases, linked against rdma-core's own libraries as any verbs program is."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.refnic import assert_case_passed, case_names, once, run_on_refnic

HERE = Path(__file__).parent
TRAFFIC, STRICTNESS, FORMATS = (HERE / f"{name}.cpp" for name in ("traffic", "strictness", "entry_formats"))
LOAD_FAULTS = HERE / "load_faults.cpp"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @once
    def build(source):
        program = tmp_path_factory.mktemp("cases") / source.stem
        flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-Wl,--as-needed", "-libverbs", "-lmlx5"]
        compiler = [os.environ.get("CXX", "c++"), source, *flags, "-o", program]
        # A sanitiser that is preloaded for the tests would only slow the compiler down.
        subprocess.run(compiler, check=True, env=os.environ | {"LD_PRELOAD": ""})
        return program

    return build


@once
def on_refnic(program, profile="infiniband"):
    return run_on_refnic(program, profile=profile)


@pytest.fixture(scope="module")
def on_soft_roce(lab, built):
    return lab.run(0, shutil.copy(built(TRAFFIC), lab.shared))


@pytest.mark.parametrize("profile", ["infiniband", "roce"])
@pytest.mark.parametrize("name", case_names(TRAFFIC))
def test_traffic_on_the_reference_nic(built, name, profile):
    assert_case_passed(name, on_refnic(built(TRAFFIC), profile))


@pytest.mark.parametrize("name", case_names(TRAFFIC))
def test_traffic_on_soft_roce(on_soft_roce, name):
    assert_case_passed(name, on_soft_roce)


@pytest.mark.parametrize("name", case_names(STRICTNESS))
def test_as_strict_as_a_connectx(built, name):
    assert_case_passed(name, on_refnic(built(STRICTNESS)))


@pytest.mark.parametrize("name", case_names(FORMATS))
def test_entry_formats(built, name):
    assert_case_passed(name, on_refnic(built(FORMATS)))


@pytest.mark.parametrize("name", case_names(LOAD_FAULTS))
def test_load_faults(built, name):
    assert_case_passed(name, on_refnic(built(LOAD_FAULTS)))
