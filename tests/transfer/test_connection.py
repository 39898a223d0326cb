"""Checked bytes over every link, op, route and binding. Each end is a process of its own."""

import random

import pytest

from gdrdemo import _datapath
from gdrdemo.base.sizes import KIB, MIB
from gdrdemo.links.base import MAX_OFFSET
from gdrdemo.links.chunks import ChunkPlan
from gdrdemo.mpi.oob import PairFailed
from gdrdemo.records.words import Binding, Link, Op
from support import standin
from support.ends import BINDINGS, EDGES, exercise, open_channel
from support.forked import REAL_GPU, Machine, paired

# A late stream shows a missing synchronise; a card without native ordering needs the flush.
SLOW_CARD = standin.card("a100", delay_us=20)
EMULATED = pytest.param(Machine(SLOW_CARD), id="emulated")


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("op", Op)
@pytest.mark.parametrize("routes", ["dmabuf,peermem", "bounce,dmabuf", "peermem,host"])
@pytest.mark.parametrize("machine", [EMULATED, REAL_GPU])
def test_each_op_and_binding_reaches_gpu_memory(machine, routes, op, binding):
    """Device pointers fault under the CPU, so an inline send or scatter-to-CQE would end the process."""
    assert paired(machine, exercise, Link.VERBS, routes, EDGES, op, binding) == [EDGES] * 2


@pytest.mark.parametrize("op", [Op.WRITE_IMM, Op.SEND, Op.WRITE])
@pytest.mark.parametrize("routes", ["bounce", "host,bounce"])
def test_a_staged_target(routes, op):
    assert paired(Machine(SLOW_CARD, "roce"), exercise, Link.VERBS, routes, EDGES, op) == [EDGES] * 2


@pytest.mark.parametrize(
    ("link", "routes"),
    [*((Link.SHM, each) for each in ("host", "bounce", "bounce,host", "host,bounce")), (Link.IPC, "device")],
)
@pytest.mark.parametrize("machine", [EMULATED, REAL_GPU])
def test_the_links_within_a_node(machine, link, routes):
    sizes = (*EDGES, MIB + 1)
    assert paired(machine, exercise, link, routes, sizes) == [sizes] * 2


@pytest.mark.parametrize("op", Op)
def test_a_message_over_the_nics_maximum_is_split(op):
    """Only the second NIC has the low maximum, and it binds both ends."""
    machines = Machine(), Machine(nic="small-messages")
    sizes = (MIB, MIB + 1, 3 * MIB)
    assert paired(machines, exercise, Link.VERBS, "host,dmabuf", sizes, op) == [sizes] * 2


@pytest.mark.parametrize("routes", ["dmabuf,host", "bounce"])
def test_several_queue_pairs(routes):
    sizes = (8, 100_001)
    arguments = Link.VERBS, routes, sizes, Op.WRITE_IMM, Binding.BUILTIN, 3
    assert paired(Machine(), exercise, *arguments) == [sizes] * 2


def random_transfers(oob, link, routes, op, seed):
    """Sizes, chunks, offsets and windows that no experiment would choose, one after another on a channel."""
    chance = random.Random(seed)
    with open_channel(oob, link, routes, [256 * KIB], op) as channel:
        for _ in range(12):
            size = int(2 ** chance.uniform(0, 18))
            chunk = min(size, max(size // 40, int(2 ** chance.uniform(0, 18))))
            chunk = size if size <= 56 else chunk  # A shared note holds a whole message.
            plan = ChunkPlan(size, chunk, chance.random() < 0.5, chance.random() < 0.5)
            channel.transfer(size, 1, chance.randrange(MAX_OFFSET))
            channel.ping_pong(plan, 0, 1)
            messages, window = chance.randint(1, 5), chance.choice([1, 2, 7, 256])
            channel.stream(plan, chance.randrange(2), messages, window, both_ways=op is not Op.READ)
        return True


@pytest.mark.parametrize(
    ("link", "routes", "op"),
    [
        *((Link.VERBS, "bounce,dmabuf", op) for op in Op),
        (Link.VERBS, "bounce", Op.SEND),
        (Link.SHM, "bounce", Op.WRITE_IMM),
        (Link.SHM, "host,bounce", Op.WRITE_IMM),
        (Link.SHM, "host", Op.WRITE_IMM),
        (Link.IPC, "device", Op.WRITE_IMM),
    ],
)
def test_random_sizes_and_chunks_arrive_whole(link, routes, op):
    assert paired(Machine("a100"), random_transfers, link, routes, op, f"{link} {routes} {op}") == [True] * 2


def long_stream(oob, link, routes, op):
    with open_channel(oob, link, routes, [8], op) as channel:
        return channel.stream(ChunkPlan(8, 8), 0, 1500, 256, both_ways=True).seconds_per_iteration


@pytest.mark.parametrize(
    ("link", "routes", "op"), [*((Link.VERBS, "host", op) for op in Op), (Link.SHM, "bounce", Op.WRITE_IMM)]
)
def test_a_stream_longer_than_every_queue_and_ring(link, routes, op):
    first, second = paired(Machine(), long_stream, link, routes, op)
    assert first == second > 0


def stream_that_moves_nothing(oob, size):
    def no_messages(*_):
        samples = _datapath.Samples()
        samples.add(1.0)
        return samples

    _datapath.stream = no_messages
    with open_channel(oob, Link.SHM, "bounce", [size]) as channel:
        with pytest.raises(PairFailed) as failure:
            channel.stream(ChunkPlan(size, size), 0, 1, 1, both_ways=False)
        return str(failure.value)


@pytest.mark.parametrize("size", [1, 2, 8])
def test_a_greeting_does_not_pass_for_a_lost_message(size):
    for message in paired(Machine(), stream_that_moves_nothing, size):
        assert "offset 0" in message


def stream_by_2d_copies(oob):
    with open_channel(oob, Link.SHM, "bounce", [8]) as channel:
        plan = ChunkPlan(8, 8, use_memcpy2d=True)
        return channel.stream(plan, 0, 4, 2, both_ways=False, check=False).seconds_per_iteration


def test_a_greeting_makes_no_plain_copy():
    """On a shared GPU each costs a context switch, and the last greeting of a stream is timed."""
    machine = Machine(standin.card("tesla", fail={"cuMemcpyAsync": 999}))
    first, second = paired(machine, stream_by_2d_copies)
    assert first == second > 0
