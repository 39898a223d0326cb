import pytest
from msgspec.structs import replace

from gdrdemo.base.sizes import MIB
from gdrdemo.bench import ceilings, limits
from gdrdemo.bench.ceilings import Bound, far_under_ceiling
from gdrdemo.bench.limits import Limit, duplex
from gdrdemo.inventory.live.snapshot import take_snapshot
from gdrdemo.rdma.hca import DmaBufPath
from gdrdemo.records.results import Latency, Result
from gdrdemo.records.words import Initiator, Link, Route
from support import standin
from support.ends import open_station
from support.forked import Machine, alone
from support.mpi import run_script

BOUND = Bound((*duplex("port rate", 25.0), Limit("pinned copy rate", 30.0, 40.0)))


def result(rate, size=64 * MIB, **changes):
    latency = Latency(min=1, p50=1, mean=1, p99=None, max=1)
    fixed = {"ranks": (0, 1), "link": Link.VERBS, "routes": (Route.BOUNCE,) * 2, "verified": True}
    fields = fixed | {"emulated": False} | changes
    row = Result(bytes=size, iterations=1, latency_us=latency, gbytes_per_s=rate, **fields)
    return replace(row, ceiling=BOUND.ceiling(row))


@pytest.mark.parametrize(
    ("rate", "bidirectional", "source", "share"),
    [
        (20, False, "port rate", 0.8),
        (20, True, "pinned copy rate", 0.5),
        (33, False, "pinned copy rate", 1.1),
    ],
)
def test_the_ceiling_is_the_slowest_part_that_the_bytes_met(rate, bidirectional, source, share):
    ceiling = result(rate, bidirectional=bidirectional).ceiling
    assert (ceiling.source, ceiling.share) == (source, pytest.approx(share))


@pytest.mark.parametrize(
    ("rows", "found"),
    [
        ([result(2, 4 * MIB), result(5)], ["5 GB/s (at 64 MiB), 20% of 25 GB/s (port rate)"]),
        ([result(2, 4 * MIB), result(20)], []),
        ([result(2, 4 * MIB), result(50)], []),
        ([result(50, 4 * MIB), result(2)], []),
        ([result(2, MIB)], []),
        ([result(2, emulated=True)], []),
        ([result(2, initiator=Initiator.KERNEL)], []),
    ],
)
def test_only_a_real_route_whose_best_large_message_is_slow_gets_a_finding(rows, found):
    assert [each.detail.partition("at best ")[2][:-1] for each in far_under_ceiling(rows)] == found


def pinned_copies(shared):
    with open_station(nic=False) as devices:
        return limits.pinned_copies(devices.gpu, shared=shared)


def test_a_shared_gpu_carries_no_more_both_ways_than_one_way():
    [limit] = alone(Machine(standin.card("tesla", memory_bytes=8 * MIB)), pinned_copies, True)
    assert limit.both_ways == limit.one_way > 0


def test_memory_that_cannot_be_pinned_gives_no_limit():
    assert alone(Machine(standin.card("tesla", fail={"cuMemHostRegister": 2})), pinned_copies, False) == []


def test_staging_over_mpi_is_held_against_what_mpi_itself_carries():
    script = """
        from gdrdemo.bench import limits
        from gdrdemo.bench import pingpong
        from gdrdemo.session.options import Options
        from gdrdemo.records.words import Link, Route

        limits.pinned_copies = lambda gpu, shared: limits.duplex("pinned copy rate", 1e6)
        run = pingpong.pingpong(Options(link=Link.MPI, routes=(Route.BOUNCE,), sizes=(8,), iterations=3))
        print(run.results[0].ceiling.source)
    """
    done = run_script(2, script, env=standin.environment("tesla"))
    assert done.stdout.count("MPI rate on host memory") == 2, done.stderr


def sources_on_grace(path):
    card = standin.card("tesla", attributes={86: 1})
    return alone(Machine(card), pcie_sources, path)


def pcie_sources(path):
    ceilings.link_gbytes_per_s = lambda snapshot, bus_id: 50.0
    with open_station() as devices:
        devices.hca.dmabuf_path = path
        found = ceilings.Ceilings(take_snapshot())
        parts = found._of_card(devices, Route.DMABUF, None) + found._of_nic(devices, Route.DMABUF)
        return [limit.source for limit in parts if "PCIe" in limit.source]


@pytest.mark.parametrize(
    ("path", "sources"),
    [
        (DmaBufPath.DEFAULT, ["NIC's PCIe link"]),
        (DmaBufPath.BAR1, ["GPU's PCIe link", "NIC's PCIe link"]),
        (DmaBufPath.DATA_DIRECT, ["GPU's PCIe link", "Data Direct's PCIe link"]),
    ],
)
def test_on_a_c2c_host_only_the_links_that_carry_the_bytes_are_ceilings(path, sources):
    assert sources_on_grace(path) == sources
