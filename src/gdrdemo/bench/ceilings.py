"""The slowest part that a result had to pass, and findings for results far under it."""

from collections.abc import Iterable
from dataclasses import dataclass

from gdrdemo.base.sizes import MIB, format_size
from gdrdemo.bench import limits
from gdrdemo.bench.limits import Limit, duplex
from gdrdemo.bench.peer_access import NVLINK, SAME_GPU, path_between
from gdrdemo.diagnosis.findings import slows
from gdrdemo.hardware.pci import link_gbytes_per_s
from gdrdemo.links.base import Bottleneck, DeviceContext
from gdrdemo.links.registry import LINKS
from gdrdemo.mpi.oob import OobPeer
from gdrdemo.rdma.hca import DmaBufPath
from gdrdemo.records.machine import Snapshot
from gdrdemo.records.results import Ceiling, Result
from gdrdemo.records.verdict import Finding
from gdrdemo.records.words import Initiator, Link, Route

_LARGE = 4 * MIB  # From here on, start-up costs no longer explain a low rate.
_FAR_UNDER = 0.4
_NOT_A_BOUND = 1.25


@dataclass(frozen=True)
class Bound:
    """All that limits one pair of routes."""

    limits: tuple[Limit, ...] = ()
    by_memcpy: bool = False

    def ceiling(self, result: Result) -> Ceiling | None:
        found = limits.memcpy(result.bytes) if self.by_memcpy else self.limits
        rates = sorted(
            (limit.both_ways if result.bidirectional else limit.one_way, limit.source) for limit in found
        )
        for rate, source in rates:
            # Bytes that outran a part never met it, as in loopback inside a NIC.
            if (share := result.gbytes_per_s / rate) < _NOT_A_BOUND:
                return Ceiling(source=source, gbytes_per_s=rate, share=share)
        return None


class Ceilings:
    """One rank's. It measures its card once, however many partners it meets."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._measured: dict[tuple[Route, bool], list[Limit]] = {}

    def _of_nic(self, devices: DeviceContext, route: Route) -> list[Limit]:
        if not (hca := devices.hca):
            return []
        nic = next(nic for nic in self._snapshot.nics if nic.name == hca.address.nic)
        port = duplex("port rate", (hca.address.port.rate_gbps or 0) / 8)
        if route is Route.DMABUF and hca.dmabuf_path is DmaBufPath.DATA_DIRECT:
            return port + duplex(
                "Data Direct's PCIe link", link_gbytes_per_s(self._snapshot, nic.data_direct_bus_id)
            )
        return port + duplex("NIC's PCIe link", link_gbytes_per_s(self._snapshot, nic.bus_id))

    def _of_card(self, devices: DeviceContext, route: Route, path: str | None) -> list[Limit]:
        gpu, shared = devices.gpu, path == SAME_GPU
        if not gpu or route is Route.HOST or (route is Route.DEVICE and path == NVLINK):
            return []
        through_bar1 = (
            route is Route.DMABUF and devices.hca and devices.hca.dmabuf_path is not DmaBufPath.DEFAULT
        )
        if route.direct and gpu.c2c and not through_bar1:
            return []  # The bytes take the C2C link, which is far faster than any NIC.
        if route.direct or (route is Route.DEVICE and not shared):
            return duplex("GPU's PCIe link", link_gbytes_per_s(self._snapshot, gpu.info.bus_id))
        if (route, shared) not in self._measured:
            staged = route is Route.BOUNCE
            found = limits.pinned_copies(gpu, shared=shared) if staged else limits.copies_within(gpu)
            self._measured[route, shared] = found
        return self._measured[route, shared]

    def bound(self, devices: DeviceContext, oob: OobPeer, link: Link, routes: tuple[Route, Route]) -> Bound:
        """Both ends call this. They measure in turn, because they may share a GPU."""
        same_node = oob.same_node
        parts = LINKS[link].bottlenecks(routes, same_node=same_node)
        if Bottleneck.MEMCPY in parts:
            return Bound(by_memcpy=True)
        first, second = oob.allgather(devices.gpu and devices.gpu.info)
        path = None
        if same_node and first and second and routes[0] is routes[1]:
            path = oob.broadcast(path_between(self._snapshot, first, second))
        found: list[Limit] = []
        for side, route in enumerate(routes):
            own = self._of_card(devices, route, path) if side == oob.side and Bottleneck.CARD in parts else []
            found += oob.allgather(own + (self._of_nic(devices, route) if Bottleneck.NIC in parts else []))[
                side
            ]
        if devices.gpu and routes[0] is Route.DEVICE and path == NVLINK:
            found += limits.peer_copies(devices.gpu, oob)
        if Bottleneck.HOST_RATE in parts:
            found += limits.host_messages(devices, oob, link)
        return Bound(tuple(found))


def far_under_ceiling(results: Iterable[Result]) -> list[Finding]:
    """One finding for each pair of routes whose best large message stays far under its ceiling."""
    best: dict[tuple[object, ...], tuple[Result, Ceiling]] = {}
    outran = set()
    for result in results:
        key = result.ranks, result.link, result.routes
        # A GPU that starts its own transfers may be time-sliced, which says nothing of the path.
        judged = result.bytes >= _LARGE and not result.emulated and result.initiator is Initiator.CPU
        judged &= result.pairs_at_once == 1 and not result.all_checked  # Or they may set the pace.
        if not judged:
            continue
        if not result.ceiling:
            outran.add(key)
        elif key not in best or result.ceiling.share > best[key][1].share:
            best[key] = result, result.ceiling
    return [
        _finding(result, ceiling)
        for key, (result, ceiling) in best.items()
        if key not in outran and ceiling.share < _FAR_UNDER
    ]


def _finding(result: Result, ceiling: Ceiling) -> Finding:
    routes = " to ".join(dict.fromkeys(result.routes))
    return slows(
        "far-under-ceiling",
        f"Ranks {result.ranks[0]} and {result.ranks[1]}, {routes} over {result.link}: at best "
        f"{result.gbytes_per_s:.3g} GB/s (at {format_size(result.bytes)}), {ceiling.share:.0%} of "
        f"{ceiling.gbytes_per_s:.4g} GB/s ({ceiling.source}).",
        f"Make sure that nothing else is running, then {LINKS[result.link].when_slow}.",
    )
