"""Requests, tags and queued calls between three ranks on the reference NIC. The third has no direct route."""

import gc
import random
import signal
import time
import weakref
from collections import defaultdict
from typing import NamedTuple

import cupy
import numpy
import pytest
from mpi4py import MPI
from rank_cases import RANK, barrier, content, hold_back, main, noise, on, one_way, open_channel, shared

from gdrdemo import GdrError, PeerLost, Prequest, Request, UsageError

LINKS = ("verbs", "shm", "mpi")
BEFORE, AFTER = (RANK - 1) % 3, (RANK + 1) % 3
# Round the limits of a note's first cache line, of its aligned payload, and of the note.
EDGES = (0, 1, 16, 17, 208, 209, 65_536, 65_537)
STARTED, QUEUED, BLOCKING = range(3)


class End(NamedTuple):
    rank: int
    where: str
    phase: int


class Message(NamedTuple):
    sender: End
    receiver: End
    tag: int
    size: int
    seed: int


def draw_messages(draw, count):
    """A rank makes its calls phase by phase, so a later message of one peer and tag has no earlier phase."""
    phases, messages = defaultdict(int), []
    for _ in range(count):
        ranks, tag = draw.sample(range(3), 2), draw.choice([0, 0, 1, 7, 2**31 - 1])
        ends = []
        for rank in ranks:
            key = rank, *ranks, tag
            phases[key] = max(phases[key], draw.choice([STARTED] * 6 + [QUEUED, BLOCKING]))
            ends.append(End(rank, draw.choice(["gpu", "host"]), phases[key]))
        size = draw.choice([draw.choice(EDGES), 100, int(2 ** draw.uniform(0, 18))])
        messages.append(Message(*ends, tag, size, draw.getrandbits(32)))
    return messages


def shuffled_between_tags(calls, draw):
    """Any order that keeps that of each peer, direction and tag."""
    queues = defaultdict(list)
    for call in calls:
        queues[call[:1] + call[2:]].append(call)
    keys = [key for key, queue in queues.items() for _ in queue]
    return [queues[key].pop(0) for key in draw.sample(keys, len(keys))]


def persistent(channel, sends, *arguments):
    return (channel.send_init if sends else channel.recv_init)(*arguments)


def own_calls(messages):
    """This rank's calls by phase, and what each array must hold in the end."""
    calls, expected = defaultdict(list), []
    for message in messages:
        values = noise(message.size, message.seed)
        for own, other in (message[:2], message[1::-1]):
            if own.rank == RANK:
                sends = own is message.sender
                array = on(own.where, values if sends else ~values)
                calls[own.phase].append((sends, array, other.rank, message.tag))
                expected.append((message, array, values))
    return calls, expected


def run_mix(channel, messages, draw, stream):
    calls, expected = own_calls(messages)
    requests = []
    for sends, *arguments in shuffled_between_tags(calls[STARTED], draw):
        if draw.random() < 0.3:
            requests.append(persistent(channel, sends, *arguments))
            requests[-1].start()
        else:
            requests.append((channel.isend if sends else channel.irecv)(*arguments))
        draw.choice(requests).test()
    queued = [persistent(channel, *call) for call in shuffled_between_tags(calls[QUEUED], draw)]
    channel.enqueue(queued, stream=stream)
    for sends, *arguments in calls[BLOCKING]:
        assert (channel.send if sends else channel.recv)(*arguments).bytes == arguments[0].nbytes
    for request in draw.sample(requests, len(requests) // 3):
        request.wait()
    Request.waitall(requests)
    channel.synchronize()
    for message, array, values in expected:
        assert (content(array) == values).all(), message


def case_random_mixes_of_sizes_tags_and_kinds_arrive_whole_and_in_order():
    stream = cupy.cuda.Stream(non_blocking=True)
    for link in LINKS:
        for seed, count in enumerate((3, 10, 30, 30, 150)):
            messages = draw_messages(random.Random(f"{link} {seed}"), count)
            run_mix(shared(link), messages, random.Random(f"{link} {seed} {RANK}"), stream)


def run_mix_behind_a_stream(channel, messages, draw, stream):
    by_phase, expected = own_calls(messages)
    calls, requests = [call for phase in sorted(by_phase) for call in by_phase[phase]], []
    cupy.cuda.Device().synchronize()
    with hold_back(stream) as let_go:
        for sends, *arguments in shuffled_between_tags(calls, draw):
            call = channel.isend if sends else channel.irecv
            requests.append(call(*arguments, stream=draw.choice([None, stream])))
            time.sleep(draw.uniform(0, 1e-3))
            if draw.random() < 0.05:
                let_go()
    Request.waitall(requests)
    for message, array, values in expected:
        assert (content(array) == values).all(), message


def case_random_mixes_arrive_whenever_a_busy_stream_ends():
    stream = cupy.cuda.Stream(non_blocking=True)
    for seed in range(12):
        messages = draw_messages(random.Random(seed), 30)
        run_mix_behind_a_stream(shared("shm"), messages, random.Random(f"{seed} {RANK}"), stream)


def case_more_requests_than_a_ring_has_slots_wait_their_turn():
    for link in LINKS:
        channel, values = shared(link), numpy.arange(300).reshape(-1, 1)
        incoming = numpy.zeros_like(values)
        requests = [channel.isend(row, AFTER, tag % 3) for tag, row in enumerate(values)]
        barrier()
        requests += [channel.irecv(row, BEFORE, tag) for tag in (2, 1, 0) for row in incoming[tag::3]]
        assert {transfer.bytes for transfer in Request.waitall(requests)} == {8}
        assert (incoming == values).all()


def case_test_returns_at_once_and_wait_repeats_its_answer():
    channel, incoming = shared("shm"), numpy.zeros(3)
    request = channel.irecv(incoming, BEFORE)
    assert request.test() == (False, None) and not request.test() and not Request.testall([request])
    barrier()
    channel.send(numpy.ones(3), AFTER)
    while not request.test():
        time.sleep(0.001)
    assert request.test() == (True, request.wait()) and request.wait().bytes == 24 and incoming.all()
    assert channel.isend(None, MPI.PROC_NULL).wait().link is None
    assert Request.waitall([]) == [] and Request.testall([]) == (True, [])


def case_a_request_keeps_its_array_even_when_it_is_dropped():
    for link in LINKS:
        channel, outgoing, incoming = (
            shared(link),
            on("gpu", noise(99_000, RANK)),
            cupy.zeros(99_000, "uint8"),
        )
        watched = weakref.ref(outgoing)
        channel.isend(outgoing, AFTER)
        del outgoing
        gc.collect()
        assert watched() is not None
        barrier()
        channel.recv(incoming, BEFORE)
        while watched() is not None:
            channel.isend(None, MPI.PROC_NULL).wait()
        assert (incoming.get() == noise(99_000, BEFORE)).all()


def case_persistent_requests_send_each_steps_bytes():
    for link in LINKS:
        channel, outgoing, incoming = shared(link), cupy.zeros(5000, "uint8"), cupy.zeros(5000, "uint8")
        requests = [channel.recv_init(incoming, BEFORE, 5), channel.send_init(outgoing, AFTER, 5)]
        for step in range(3):
            outgoing.set(noise(5000, 3 * step + RANK))
            Prequest.startall(requests)
            with pytest.raises(UsageError, match="still active"):
                requests[0].start()
            Request.waitall(requests)
            assert (incoming.get() == noise(5000, 3 * step + BEFORE)).all()


def case_a_request_waits_for_the_work_before_it_and_not_for_the_work_after():
    for link in LINKS:
        channel, outgoing, incoming = shared(link), cupy.zeros(3000, "uint8"), cupy.zeros(3000, "uint8")
        source, stream = on("gpu", noise(3000, RANK)), cupy.cuda.Stream(non_blocking=True)
        Request.waitall([channel.irecv(incoming, BEFORE), channel.isend(outgoing, AFTER)])
        with hold_back(stream) as let_go:
            outgoing.data.copy_from_device_async(source.data, 3000, stream)
            with stream:
                requests = [channel.irecv(incoming, BEFORE), channel.isend(outgoing, AFTER)]
            barrier()
            assert not any(request.test() for request in requests for _ in range(20))
            with hold_back(stream):
                let_go()
                Request.waitall(requests)
        assert (incoming.get() == noise(3000, BEFORE)).all()


def case_eight_small_sends_pass_a_busy_receiver_and_leave_its_arrays_alone():
    stream = cupy.cuda.Stream(non_blocking=True)
    for channel in (shared("shm"), open_channel(link="verbs", routes=["bounce"])):
        for turn in range(2):  # The second uses the slots again.
            sizes = [65_536, 65_537, *range(1000 + turn, 1020)]
            outgoing = [on("gpu", noise(size, size + RANK)) for size in sizes]
            incoming = [cupy.zeros(size, "uint8") for size in sizes]
            cupy.cuda.Device().synchronize()
            with hold_back(stream):
                receives = [channel.irecv(array, BEFORE, stream=stream) for array in incoming]
                sends = [channel.isend(array, AFTER) for array in outgoing]
                early = [sends[0], *sends[2:9]]  # The second is too large for a note.
                Request.waitall(early)
                barrier()
                assert not any(
                    each.test() for each in sends + receives for _ in range(5) if each not in early
                )
                assert not any(array.get().any() for array in incoming)
                barrier()
            Request.waitall(sends + receives)
            assert all(
                (array.get() == noise(array.nbytes, array.nbytes + BEFORE)).all() for array in incoming
            )
    channel.close()


def case_a_direct_send_needs_no_word_from_the_receiver_but_its_announcement():
    """Rank 1 makes no call while the first message lands. The others may land before their turn."""
    channel, sizes = shared("verbs"), (8, 9, 70_000)
    arrays = [on("gpu", noise(size, RANK)) for size in sizes]
    cupy.cuda.Device().synchronize()
    if RANK < 2:
        one_way(channel, arrays[0][:1])
    requests = [channel.irecv(array, 0) for array in arrays if RANK == 1]
    barrier()
    if RANK == 0:
        assert channel.send(arrays[0], 1).routes == ("dmabuf", "dmabuf")
        requests = [channel.isend(array, 1) for array in arrays[1:]]
    barrier()
    Request.waitall(requests)
    assert RANK == 2 or all((array.get() == noise(array.nbytes, 0)).all() for array in arrays)


def case_queued_calls_return_at_once_and_run_in_stream_order():
    """Round the ring four times over: each step sends on what the step before received."""
    for link in LINKS:
        for size in (1000, 200_000):
            channel, stream = shared(link), cupy.cuda.Stream(non_blocking=True)
            arrays = [on("gpu", noise(size, RANK)), cupy.zeros(size, "uint8")]
            steps = [
                [channel.send_init(first, AFTER), channel.recv_init(second, BEFORE)]
                for first, second in (arrays, arrays[::-1])
            ]
            cupy.cuda.Device().synchronize()
            with hold_back(stream), stream:
                for step in range(4):
                    channel.enqueue(steps[step % 2])
            with stream:  # No call on the channel is needed.
                assert (arrays[0].get() == noise(size, BEFORE)).all()
            channel.synchronize()


def case_a_queued_call_meets_a_blocking_one_and_keeps_its_array():
    channel, array = shared("verbs"), on("gpu", noise(777, RANK))
    watched = weakref.ref(array)
    if RANK == 0:
        channel.send_enqueue(array, 1, 3)
        del array
        assert watched() is not None
    barrier()
    if RANK == 1:
        channel.recv(array, 0, 3)
        channel.send(array, 2)
    if RANK == 2:
        channel.recv_enqueue(array, 1)
    assert RANK == 0 or (array.get() == noise(777, 0)).all()
    channel.synchronize()
    assert RANK or watched() is None


def case_a_wrong_size_spoils_only_its_own_request():
    for link in LINKS:
        channel, short, right = shared(link), numpy.zeros(7, "uint8"), numpy.zeros(9, "uint8")
        requests = [channel.isend(noise(size, RANK), AFTER, 4) for size in (8, 9)]
        requests += [channel.irecv(array, BEFORE, 4) for array in (short, right)]
        with pytest.raises(UsageError, match=f"rank {RANK} sends 8 bytes with tag 4.*the same size"):
            Request.waitall(requests)
        assert requests[3].wait().bytes == 9 and (right == noise(9, BEFORE)).all() and not short.any()


def case_blocking_calls_that_could_never_meet_are_refused_on_both_ranks():
    channel, first, second = shared("shm"), numpy.zeros(1), numpy.zeros(1)
    for calls, complaint in [
        ((lambda: channel.send(first, 1, 1), lambda: channel.recv(first, 0, 2)), "the same tag"),
        (
            (lambda: channel.sendrecv(first, 1, second, 1), lambda: channel.send(first + 1, 0)),
            "sendrecv on both",
        ),
    ]:
        if RANK < 2:
            with pytest.raises(UsageError, match=complaint):
                calls[RANK]()
    assert not second.any()
    assert channel.sendrecv(first, AFTER, second, BEFORE, sendtag=2, recvtag=2)[1].bytes == 8


def case_bad_arguments_start_nothing():
    channel, array, large = shared("shm"), numpy.zeros(8), cupy.empty((16 << 20) + 1, "uint8")
    idle, foreign = channel.recv_init(array, BEFORE), shared("mpi").send_init(array, AFTER)
    for call, complaint in [
        (lambda: channel.irecv(array, BEFORE, MPI.ANY_TAG), "no MPI.ANY_TAG"),
        (lambda: channel.isend(array, AFTER, 2**31), "a tag is a whole number"),
        (lambda: channel.send(array, AFTER, "1"), "a tag is a whole number"),
        (lambda: channel.send_init(array[::2], AFTER), "not contiguous"),
        (lambda: channel.isend(numpy.array([None]), AFTER), "Python objects"),
        (idle.wait, "has not been started"),
        (lambda: Prequest.startall([idle, idle]), "still active"),
        (lambda: Prequest.startall([idle, channel.recv_init(array[4:], AFTER)]), "to receive into overlap"),
        (lambda: Prequest.startall([idle, foreign]), "one channel"),
        (lambda: channel.enqueue([foreign]), "one channel"),
        (lambda: Request.waitall([MPI.REQUEST_NULL]), "is no gdrdemo.Request"),
        (lambda: Request.waitall(idle), "a list of requests"),
        (lambda: channel.send_enqueue(array, AFTER), "name the stream"),
        (lambda: channel.send_enqueue(large, AFTER), "can stage 16 MiB"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            call()
    assert channel.sendrecv(numpy.ones(8), numpy.int64(AFTER), array, BEFORE)[1].bytes == 64


def pair_channel():
    return open_channel(peers=[1] if RANK == 0 else [], link="shm")


def case_closing_finishes_the_sends_and_cancels_the_receives():
    with pair_channel() as channel:
        if RANK == 0:
            channel.isend(numpy.ones(5), 1)
            cancelled = channel.irecv(numpy.zeros(5), 1)
        if RANK == 1:
            channel.recv(array := numpy.zeros(5), 0)
            assert array.all()
    if RANK == 0:
        with pytest.raises(UsageError, match="was closed"):
            cancelled.wait()


def case_a_queued_call_that_fails_lets_its_stream_go_on():
    for kind, complaint in [(PeerLost, "no matching call within 0.3 s"), (UsageError, "the same size")]:
        with pair_channel() as channel:
            array = cupy.zeros(4 + RANK)
            if RANK == 0:
                channel._engine.timeout = 0.3 if kind is PeerLost else 40
                channel.recv_enqueue(array, 1)
                array.get()
                with pytest.raises(kind, match=complaint):
                    channel.synchronize()
                with pytest.raises(UsageError, match="was closed"):
                    channel.synchronize()
            elif RANK == 1 and kind is UsageError:
                with pytest.raises(GdrError, match=complaint):
                    channel.send(array, 0)
            barrier()


def case_ctrl_c_ends_a_wait_and_the_peer_hears_of_it():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pair_channel() as channel:
        if RANK == 0:
            request = channel.irecv(numpy.zeros(1), 1)
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            with pytest.raises(KeyboardInterrupt):
                request.wait()
        if RANK == 1:
            with pytest.raises(PeerLost, match=r"rank 0 .* closed the channel after KeyboardInterrupt"):
                channel.irecv(numpy.zeros(1), 0).wait()
    signal.signal(signal.SIGALRM, previous)


if __name__ == "__main__":
    main(dict(globals()))
