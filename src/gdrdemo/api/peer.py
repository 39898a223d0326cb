"""The connection to one other rank."""

from dataclasses import replace

from gdrdemo import _datapath
from gdrdemo.api.router import Placement, Router, why_not_direct
from gdrdemo.api.view import View
from gdrdemo.base.errors import GdrError, UsageError
from gdrdemo.base.resource import Resource
from gdrdemo.cuda.host_memory import round_up
from gdrdemo.links.base import ConnectionSpec, MemDesc
from gdrdemo.links.chunks import SLOT_ALIGNMENT, usual_plan
from gdrdemo.links.registry import LINKS
from gdrdemo.mpi.job import Job
from gdrdemo.mpi.oob import OobPeer
from gdrdemo.records.arrays import Memory
from gdrdemo.records.words import Link, Route
from gdrdemo.session.opening import open_session
from gdrdemo.session.options import Options
from gdrdemo.session.select import RankConfig
from gdrdemo.session.session import Session
from gdrdemo.session.verify import probe_op
from gdrdemo.transfer.connection import Connection

_DATA, _NOTES = range(2)  # The connection's two wires.
_SIZE_CLASSES = [1 << power for power in range(33)]


class PeerConnection(Resource):
    """Both ranks construct it together: they find a link, prove their routes, and connect their rings."""

    def __init__(self, config: RankConfig, oob: OobPeer, options: Options, *, gpu_is_shared: bool) -> None:
        super().__init__()
        self._gpu_is_shared = gpu_is_shared
        with self.undo_on_error():
            session = self.own(open_session(config, oob, options))
            self.has_gpu = session.ends[oob.side].has_gpu
            self._named = session.named[oob.side] if session.named else None
            self._working = session.working[oob.side]
            self.link = self._checked_link(session)
            why_staged = self._judge(session)
            self.emulated = session.involves_emulation()
            stages_host = not session.kind.sends_any_host_memory
            self.router = self.own(
                Router(session.devices(), self._working, why_staged, stages_host=stages_host)
            )
            first, second = map(_widest, session.working)
            spec = ConnectionSpec(self.link, (first, second), (), probe_op(options), queue_pairs=2)
            # Last, so that the queue pair stops before any array is deregistered.
            self._connection = self.own(Connection(session.devices(), oob, spec))
            end = self._connection.end
            limits = oob.allgather((end.incoming.stage.ring_bytes, end.max_chunk))
            self._ring_bytes, self._max_chunk = map(min, *limits)
            self._rank = oob.ranks[1 - oob.side]

    def _checked_link(self, session: Session) -> Link:
        if not session.link or not all(session.working):
            between = " and ".join(end.name for end in session.ends)
            raise GdrError(f"no link works between {between}: {'; '.join(session.errors)}")
        errors = [each.error for each in session.attempts if each.route is self._named and each.error]
        lacking = self._named and self._named not in self._working
        mine = (errors[-1] if errors else f"the link is {session.link}") if lacking else None
        for end, route, error in zip(session.ends, session.named, session.oob.allgather(mine), strict=False):
            if error:
                raise UsageError(f"{end.name} cannot take the {route} route: {error}")
        return session.link

    def _judge(self, session: Session) -> str:
        """Sets the verdict, and gives the reason for GPU arrays where no direct route works."""
        asked = None
        if self._named and not self._named.direct:
            asked = f"the {self._named} route was asked for"
        elif not any(LINKS[link].uses_nic for link in session.options.links):
            asked = f"the {self.link} link was asked for"
        verdict = self.verdict = session.verdict(asked)
        fell_back = session.notes if not session.kind.uses_nic else []
        return asked or " ".join(filter(None, [why_not_direct(verdict), *fell_back]))

    def join(self, engine: _datapath.ChannelEngine, job: Job) -> None:
        """Hand the connection to the engine. Each ring holds the chunks, the notes, and the spare slots."""
        end = self._connection.end
        # A note has room for 64 KiB beside its header in a full ring. In the smallest, notes take half.
        slot = round_up(self._ring_bytes // (8 * _datapath.NOTE_SLOTS) + 1, SLOT_ALIGNMENT)
        note_bytes = slot * _datapath.NOTE_SLOTS
        data_bytes = self._ring_bytes - note_bytes - slot * _datapath.SPARE_NOTE_SLOTS
        rings = end.outgoing.stage, end.outgoing.remote, end.incoming.stage
        setup = _datapath.PeerSetup(
            rank=job.rank,
            peer_rank=self._rank,
            name=job.name(self._rank),
            link=str(self.link),
            data_rings=_datapath.Rings(*(_part(ring, 0, data_bytes) for ring in rings)),
            note_rings=_datapath.Rings(*(_part(ring, data_bytes, note_bytes) for ring in rings)),
            spare_address=end.incoming.stage.address + data_bytes + note_bytes,
            # A flag is seen sooner than an event, but slows the next call's cuStreamQuery by more.
            note_copies=_datapath.CopyMethod(use_memcpy2d=self._gpu_is_shared, by_flag=False),
            unstaged_rules=self._rules(0, gpu_copies=False),
            host_rules=self._rules(data_bytes, gpu_copies=False),
            gpu_rules=self._rules(data_bytes, gpu_copies=True),
        )
        data, notes = end.pipelines[_DATA], end.pipelines[_NOTES]
        engine.add_peer(
            setup, data, notes, self.router.known, self.router.host().native, self.router.empty().native
        )

    def _rules(self, ring_bytes: int, *, gpu_copies: bool) -> list[_datapath.ChunkRule]:
        rules = []
        for size in _SIZE_CLASSES:
            plan = usual_plan(size, self._max_chunk, ring_bytes, gpu_copies=gpu_copies)
            method = _datapath.CopyMethod(plan.use_memcpy2d and self._gpu_is_shared, plan.by_flag)
            rules.append(_datapath.ChunkRule(plan.chunk, plan.ring_bytes(1), method))
        return rules

    def place(self, view: View, memory: Memory) -> Placement:
        placement = self.router.place(view, memory)
        if placement.route is not Route.HOST and placement.route not in self._working:
            raise self._refusal(placement)
        return placement

    def _refusal(self, placement: Placement) -> GdrError:
        if self._named:
            why = placement.reason if self._named.direct else "it is in GPU memory"
            return UsageError(f"the array cannot take the {self._named} route: {why}")
        errors = [each.error for each in self.verdict.attempts if each.route is Route.BOUNCE and each.error]
        return GdrError(
            f"the array cannot go direct ({placement.reason}), and the bounce route does not work"
            + "".join(f": {error}" for error in errors[-1:])
        )

    def halt(self) -> None:
        """Stop everything that could still write to an array."""
        self._connection.end.attached.close()


def _part(ring: MemDesc, start: int, size: int) -> MemDesc:
    return replace(ring, address=ring.address + start, iova=ring.iova + start, ring_bytes=size)


def _widest(working: list[Route]) -> Route:
    """The route to build an end for: a direct one brings a flush, and any for a GPU brings pinned rings."""
    return Route.BOUNCE if working[:2] == [Route.DEVICE, Route.BOUNCE] else working[0]
