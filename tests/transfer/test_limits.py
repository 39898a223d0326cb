"""What a channel takes from the machine, and what it does where there is less."""

import ctypes
import os
import re
import stat
from pathlib import Path

import pytest

from gdrdemo.base.sizes import GIB, KIB, MIB
from gdrdemo.base.waiting import wait_until
from gdrdemo.links.base import ConnectionSpec
from gdrdemo.mpi.oob import PairFailed
from gdrdemo.records.words import Binding, Link, Op
from gdrdemo.transfer.connection import Connection
from support import standin
from support.ends import driver_counters, needs_pyverbs, open_channel, open_station, routes
from support.forked import REAL, Machine, paired

SIZES = [MIB << doublings for doublings in range(9)]


def what_fits(oob, route_names, sizes, moved):
    with open_channel(oob, Link.VERBS, route_names, sizes) as channel:
        channel.ping_pong(channel.plans(moved)[0], 0, 1)
        return channel.sizes[-1], channel.limit, channel.end.incoming.stage.ring_bytes


def test_rings_shrink_under_a_memlock_limit_and_still_carry_any_size():
    machines = Machine(nic="memlock", memlock=8 * MIB), Machine()
    low, free = paired(machines, what_fits, "bounce", SIZES, 9 * MIB)
    assert (low, free) == ((256 * MIB, None, 2 * MIB), (256 * MIB, None, 16 * MIB))


@pytest.mark.parametrize(
    ("limited", "route", "largest", "call"),
    [
        (Machine(nic="memlock", memlock=8 * MIB), "host", 2 * MIB, "ibv_reg_mr"),
        (Machine("t4", "small-bar1"), "dmabuf", 64 * MIB, "ibv_reg_dmabuf_mr"),
        (Machine("t4", "small-bar1"), "peermem", 64 * MIB, "ibv_reg_mr"),
        (Machine(standin.card("t4", memory_bytes=20 * MIB)), "bounce", 8 * MIB, "cuMemAlloc"),
    ],
)
def test_both_ends_learn_the_largest_size_and_who_refused_the_next(limited, route, largest, call):
    for size, limit, _ in paired((Machine(), limited), what_fits, f"bounce,{route}", SIZES, MIB):
        assert (size, limit.side, limit.call, limit.bytes) == (largest, 1, call, 2 * largest)


def test_an_end_that_can_register_nothing_fails_both_alike():
    with pytest.raises(PairFailed, match=r"ibv_reg_mr: .*\(12\)") as failure:
        paired((Machine(), Machine(nic="memlock", memlock=0)), what_fits, "host", [8], 8)
    assert [fault.side for fault in failure.value.faults] == [1]


def staging_bytes(oob, link):
    """Pinned by this rank, and so also the peer's ring where it maps one."""
    with open_channel(oob, link, "bounce", [8, 7 * GIB]) as channel:
        channel.transfer(8, 0)
        assert channel.sizes[-1] == 7 * GIB
        paths = channel.end.outgoing, channel.end.incoming
        return sum(path.stage.ring_bytes for path in paths), driver_counters()["registrations"]


@pytest.mark.parametrize("link", [Link.VERBS, Link.SHM])
def test_staging_stays_under_64_mib_whatever_the_size(link):
    for staged, pinned_ranges in paired(Machine(), staging_bytes, link):
        assert 0 < staged <= 64 * MIB
        assert pinned_ranges == 4  # Two rings, and a page for each buffer's check.


def shared_files(oob, route_names):
    with open_channel(oob, Link.SHM, route_names, [100 * MIB]):
        modes = {
            stat.S_IMODE(path.stat().st_mode)
            for path in Path("/proc/self/fd").iterdir()
            if path.exists() and "gdrdemo (deleted)" in os.readlink(path)
        }
        mappings = Path("/proc/self/maps").read_text()
        return modes, set(re.findall(r"\S*(?:/dev/shm|gdrdemo \(deleted)\S*", mappings))


@pytest.mark.parametrize("route", ["host", "bounce"])
def test_shared_memory_has_no_name_takes_no_room_in_dev_shm_and_is_the_owners_alone(route):
    assert paired(Machine(), shared_files, route) == [({0o600}, {"/memfd:gdrdemo (deleted)"})] * 2


def holdings(gpu):
    maps = Path("/proc/self/maps")
    # The reference NIC's thread lets go of a closed connection in its own time.
    assert wait_until(lambda: "memfd:gdrdemo-refnic" not in maps.read_text(), 20)
    mappings = maps.read_text()
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "shared mappings": len(re.findall(r" ...s ", mappings)),
        **(standin.leaks(driver_counters()) if gpu.info.emulated else {}),
    }


def cycles(oob, count, kinds, binding=None):
    """What is held after the first round of every kind, and after the last."""
    requests = [ConnectionSpec(link, routes(names), (4 * KIB,), Op.SEND) for link, names in kinds]
    held = []
    with open_station(binding=binding) as devices:
        for cycle in range(count):
            with Connection(devices, oob, requests[cycle % len(requests)]) as channel:
                if cycle % 25 == 0 or cycle < len(requests):
                    channel.transfer(4 * KIB, cycle % 2)
            if cycle in (len(requests) - 1, count - 1):
                oob.allgather(None)
                held.append(holdings(devices.gpu))
                oob.allgather(None)
        if binding is Binding.BUILTIN:
            assert domain_is_empty(devices.hca.pd)
    return held


def domain_is_empty(pd):
    """A NIC refuses to free a protection domain that still has a registration or a queue pair."""
    pd.cleanup.pop_all()
    return ctypes.CDLL("libibverbs.so.1").ibv_dealloc_pd(ctypes.c_void_p(pd.pointer)) == 0


EVERY_KIND = [
    *((Link.VERBS, names) for names in ("dmabuf,bounce", "bounce,peermem", "host,dmabuf")),
    *((Link.SHM, names) for names in ("bounce", "bounce,host", "host")),
    (Link.IPC, "device"),
]
# The limits are far below what the cycles register in all, so a registration that leaks ends the test.
TIGHT = Machine(standin.card("a100", memory_bytes=MIB), "memlock", memlock=2 * MIB)


def test_a_thousand_cycles_leak_nothing():
    for before, after in paired(TIGHT, cycles, 1000, EVERY_KIND, Binding.BUILTIN):
        assert after == before
        assert not after.keys() & {"allocations", "registrations", "imports", "events"}


@needs_pyverbs
def test_pyverbs_leaks_nothing():
    for before, after in paired(TIGHT, cycles, 60, EVERY_KIND[:3], Binding.PYVERBS):
        assert after == before


def free_after_cycles(oob):
    with open_station(nic=False) as devices:
        free = []
        for count in (2 * len(EVERY_KIND), 140):
            before, after = cycles(oob, count, EVERY_KIND)
            assert after["descriptors"] == before["descriptors"]
            oob.allgather(None)
            free.append(devices.gpu.call("cuMemGetInfo")[0])
            oob.allgather(None)
        return free


@pytest.mark.gpu(alone=True)
def test_a_real_gpu_gets_its_memory_back():
    before, after = paired(Machine(REAL), free_after_cycles)[0]
    assert before - after <= 4 * MIB  # The driver keeps blocks of 2 MiB; the cycles allocate over 50 MiB.
