"""A connected pair of ends, and the checked transfers that run over it. Both ends make every call."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

from gdrdemo import _datapath
from gdrdemo.base.resource import Resource
from gdrdemo.links.base import GUARD_BYTES, ConnectionSpec, DeviceContext, MemPath
from gdrdemo.links.chunks import FEWEST_SLOTS, SLOT_ALIGNMENT, ChunkPlan, candidate_plans
from gdrdemo.links.registry import LINKS
from gdrdemo.mpi.oob import Corrupted, Gathered, OobPeer, PairFailed
from gdrdemo.transfer.checking import Checked, MessageChecks
from gdrdemo.transfer.timing import FEWEST_FOR_SPREAD, Timing

# The smallest 2D copy. A plain one would cost a context switch on a shared GPU, inside a stream's time.
_GREETING = ChunkPlan(2, 2, use_memcpy2d=True)


def transfer_desc(
    path: MemPath, plan: ChunkPlan, offset: int = 0, part: tuple[int, int] = (0, 1), window: int = 2
) -> _datapath.TransferDesc:
    user, stage, remote = (
        memory_desc.part(offset, part, plan.ring_bytes(window))
        for memory_desc in (path.user, path.stage, path.remote)
    )
    return _datapath.TransferDesc(user, stage, remote, plan.size, plan.chunk, plan.use_memcpy2d, plan.by_flag)


class Connection(Resource):
    """Raises PairFailed, on both ends, where either cannot set it up or a transfer fails."""

    def __init__(self, devices: DeviceContext, oob: OobPeer, spec: ConnectionSpec) -> None:
        super().__init__()
        self.oob = oob
        self.spec = spec
        self._pulls = LINKS[spec.link].pulls(spec)
        self._round = 0
        self._checks: MessageChecks | None = None
        self._checkers: list[_datapath.Checker] = []
        self.found = Checked()  # The messages of the last timed loop, and all wrong ones of its size.
        self._found_size = 0
        with self.undo_on_error():
            end = self.end = self.own(LINKS[spec.link](devices, oob, spec))
            offers = oob.collective(end.prepare, min(spec.sizes, default=None))
            oob.collective(lambda: end.attach(offers[1 - oob.side]))
            self._agree_on_limits()
            if spec.check_all:
                with oob.together():
                    self._checks = self.own(MessageChecks(end))

    def _agree_on_limits(self) -> None:
        end = self.end
        ring = end.incoming.stage.ring_bytes // self.spec.queue_pairs
        largest = min(end.max_chunk, ring // FEWEST_SLOTS // SLOT_ALIGNMENT * SLOT_ALIGNMENT or end.max_chunk)
        ends = self.oob.allgather((end.capacity, end.limit, largest, ring))
        capacity, self.limit, _, _ = min(ends, key=lambda each: each[0])
        self.sizes = tuple(size for size in self.spec.sizes if size <= capacity)
        self._spare_offset = capacity + GUARD_BYTES  # Past every message and its guard.
        self.largest_chunk = min(chunk for _, _, chunk, _ in ends)
        self._pipelined = any(ring for _, _, _, ring in ends)

    def __exit__(self, kind: object = None, *_: object) -> None:
        try:
            self.end.attached.close()
            if kind in (None, PairFailed):
                self.end.part(failed=kind is PairFailed)
        finally:
            self.close()

    def plans(self, size: int) -> list[ChunkPlan]:
        gpu_copies = self.end.copied_route in self.spec.routes
        return candidate_plans(size, self.largest_chunk, pipelined=self._pipelined, gpu_copies=gpu_copies)

    def poll_deadline(self) -> _datapath.PollDeadline:
        return _datapath.PollDeadline(
            self.end.devices.timeout, self.end.devices.cores_shared, self.oob.listen
        )

    def senders(self, *, both_ways: bool) -> list[int]:
        """The sides whose bytes a stream moves."""
        return [0, 1] if both_ways else [1] if self._pulls else [0]

    def _traffic(
        self,
        plan: ChunkPlan,
        senders: Collection[int],
        offset: int = 0,
        window: int = 2,
        checks: MessageChecks | None = None,
    ) -> list[_datapath.Traffic]:
        sends = self.oob.side in senders and not self._pulls
        receives = 1 - self.oob.side in senders
        traffic = []
        for index, pipeline in enumerate(self.end.pipelines):
            outgoing, incoming = checks.paths(plan.size, index) if checks else self.end.paths(plan.size)
            part = index, len(self.end.pipelines)
            checker = checks.checker(plan.size, index) if checks and receives else None
            self._checkers += [checker] if checker else []
            traffic.append(
                _datapath.Traffic(
                    pipeline,
                    transfer_desc(outgoing, plan, offset, part, window) if sends else None,
                    transfer_desc(incoming, plan, offset, part, window) if receives else None,
                    checker,
                )
            )
        return traffic

    def traffic(self, plan: ChunkPlan, senders: Collection[int], window: int = 2) -> list[_datapath.Traffic]:
        """For one loop inside `timed`."""
        return self._traffic(plan, senders, 0, window, self._checks)

    @contextmanager
    def timed(self, size: int, senders: Collection[int], *, check: bool = True) -> Iterator[Gathered]:
        """As `checked`, or for a loop that checks every message. Afterwards `found` has the outcome.

        Wrong bytes in such a loop are counted, and do not end it.
        """
        earlier = self.found.wrong_ones() if size == self._found_size else Checked()
        self._found_size = size
        if not self._checks:
            with self.checked(size, senders, check=check) as gathered:
                yield gathered
            self.found = Checked(len(senders) * check)
            return
        self._round += 1
        self._checkers = []
        with self.oob.together(size):
            self._checks.fill(size, 2 * self._round)
        with self.oob.together(size) as gathered:
            yield gathered
            gathered.mine = gathered.mine, Checked.of(self._checkers, self.oob.ranks[self.oob.side])
        gathered.by_side, (first, second) = zip(*gathered.by_side, strict=True)
        self.found = earlier + first + second

    @contextmanager
    def checked(
        self, size: int, senders: Collection[int], offset: int = 0, *, check: bool = True
    ) -> Iterator[Gathered]:
        """As `OobPeer.together`, with a fresh pattern and poison before the block and a check after it."""
        self._round += 1
        side, span = self.oob.side, size + GUARD_BYTES
        my_seed, their_seed = 2 * self._round + side, 2 * self._round + 1 - side
        if check:
            with self.oob.together(size):
                if side in senders:
                    self.end.outbox.fill(span, span, my_seed, offset)
                if 1 - side in senders:
                    self.end.inbox.fill(span, 0, their_seed, offset)
        with self.oob.together(size) as gathered:
            yield gathered
            if check and 1 - side in senders:
                wrong = self.end.inbox.first_mismatch(span, size, their_seed, offset)
                if wrong is not None:
                    raise Corrupted(wrong, size)

    def greet(self) -> None:
        """A round trip of spare bytes: afterwards both ends are running, and all that was sent is there."""
        self._prepare_greeting()()

    def _prepare_greeting(self) -> Callable[[], None]:
        """Building the descriptors takes longer than the round trip, so a timed loop does it beforehand."""
        queues = [] if self._pulls else self._traffic(_GREETING, (0, 1), self._spare_offset)

        def greet() -> None:
            for traffic in queues:
                _datapath.ping_pong(traffic, self.oob.side == 0, 0, 1, self.poll_deadline())

        return greet

    def transfer(self, size: int, sender: int, offset: int = 0) -> None:
        """One checked message, one way. With the op `read`, the other side reads it from `sender`."""
        with self.checked(size, [sender], offset):
            _datapath.stream(self._traffic(self.plans(size)[0], [sender], offset), 1, 1, self.poll_deadline())

    def ping_pong(self, plan: ChunkPlan, warmup: int, iterations: int, *, check: bool = True) -> Timing:
        """Gives side 0's timing, as `stream` does."""
        senders = [1] if self._pulls else [0, 1]
        with self.timed(plan.size, senders, check=check) as timings:
            traffic = self.traffic(plan, senders)[0]
            if not warmup:
                self.greet()
            stopwatch = Stopwatch()
            samples = _datapath.ping_pong(
                traffic, self.oob.side == 0, warmup, iterations, self.poll_deadline()
            )
            timings.mine = Timing.of(samples, samples.mean() * len(senders), stopwatch.cpu_cores())
        found = self.found
        if self._checks:
            found = replace(found, messages=found.messages - warmup * len(senders))
        return replace(cast(Timing, timings.by_side[0]), checked=found)

    def stream(
        self, plan: ChunkPlan, warmup: int, messages: int, window: int, *, both_ways: bool, check: bool = True
    ) -> Timing:
        """`messages` on each queue pair, from side 0 or from both. The time is per message of one of them."""
        senders = self.senders(both_ways=both_ways)
        if warmup and self._checks:  # A checker serves one loop.
            self.stream(plan, 0, warmup, window, both_ways=both_ways)
            warmup = 0
        with self.timed(plan.size, senders, check=check) as timings:
            traffic = self.traffic(plan, senders, window)
            if warmup:
                _datapath.stream(traffic, warmup, window, self.poll_deadline())
            greet = self._prepare_greeting()
            greet()
            stopwatch = Stopwatch()
            samples = _datapath.stream(traffic, messages, window, self.poll_deadline())
            greet()
            each = stopwatch.seconds() / messages
            if samples.count < FEWEST_FOR_SPREAD:
                samples = _datapath.Samples()
                samples.add(each)
            timings.mine = Timing.of(samples, each, stopwatch.cpu_cores(), mean=each)
        return replace(cast(Timing, timings.by_side[0]), checked=self.found)


class Stopwatch:
    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def seconds(self) -> float:
        return time.perf_counter() - self._wall

    def cpu_cores(self) -> float:
        return round((time.process_time() - self._cpu) / self.seconds(), 3)
