"""The reference NIC against GPU memory: a stand-in's everywhere, and a real card's where there is one."""

import errno
import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from gdrdemo.base.errors import Refused
from gdrdemo.cuda.memory import GpuBuffer
from gdrdemo.rdma.verbs import Access
from support import ends, standin
from support.forked import Machine, alone
from support.refnic import GDRDEMO, assert_case_passed, case_names, once, run_on_refnic

CASES, REAL_CASES = (Path(__file__).with_name(name) for name in ("gpu_cases.py", "real_gpu_cases.py"))
CARDS = ["tesla", pytest.param("real", marks=pytest.mark.gpu)]


def card_variables(card):
    return {} if card == "real" else standin.environment(card)


@once
def finished(script, card):
    return run_on_refnic(sys.executable, script, variables=card_variables(card))


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("name", case_names(CASES))
def test_case(name, card):
    assert_case_passed(name, finished(CASES, card))


@pytest.mark.gpu
@pytest.mark.parametrize("name", case_names(REAL_CASES))
def test_case_of_a_real_card(name):
    assert_case_passed(name, finished(REAL_CASES, "real"))


def pingpong(card, binding, *flags):
    if binding == "pyverbs" and not find_spec("pyverbs"):
        pytest.skip("needs pyverbs")
    flags = ("--verbs", binding, "--iters", "5", "--warmup", "1", "--json", "-", *flags)
    ended = run_on_refnic(*GDRDEMO, "pingpong", *flags, variables=card_variables(card))
    assert ended.returncode == 0, ended.stderr
    run = json.loads(ended.stdout)
    assert all(rank["nic"]["binding"] == binding for rank in run["ranks"])
    assert all(result["verified"] and result["emulated"] for result in run["results"])
    return run, {(*result["routes"], result["bytes"]) for result in run["results"]}


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("binding", ["builtin", "pyverbs"])
def test_checked_bytes_cross_both_direct_routes(card, binding):
    sizes = [1 << power for power in range(27)] if card == "real" else [1, 32, 4099, 3 << 20]
    run, crossed = pingpong(card, binding, "--sizes", ",".join(map(str, sizes)))
    assert [(rank["outcome"], rank["evidence"]) for rank in run["ranks"]] == [("direct", "emulated")] * 2
    assert crossed >= {(route, route, size) for route in ("dmabuf", "peermem") for size in sizes}


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize(("binding", "routes"), [("pyverbs", "dmabuf,bounce"), ("builtin", "bounce,peermem")])
def test_a_direct_end_talks_to_a_bounce_end(card, binding, routes):
    _, crossed = pingpong(card, binding, "--route", routes, "--sizes", "8,4099,3M")
    assert crossed == {(*routes.split(","), size) for size in (8, 4099, 3 << 20)}


def refusal_of_a_gpu_pointer():
    with ends.open_station() as station, GpuBuffer(station.gpu, 4096) as buffer:
        with pytest.raises(Refused) as caught:
            station.hca.pd.reg_mr(buffer.address, buffer.size, Access.ALL)
        return caught.value.code


def test_a_card_whose_driver_reports_no_rdma_is_refused():
    assert alone(Machine("geforce"), refusal_of_a_gpu_pointer) == errno.EFAULT


@pytest.mark.gpu
@pytest.mark.parametrize("binding", ends.BINDINGS)
def test_nic_check_passes_with_a_real_card(binding):
    ended = run_on_refnic(*GDRDEMO, "nic-check", "--verbs", binding, "--json", "-")
    assert [check for check in json.loads(ended.stdout)["checks"] if check["status"] != "pass"] == []
