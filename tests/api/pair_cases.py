"""Two ranks on the reference NIC, whose cards can both go direct. `cupy` is the emulated one or the real."""

import gc
import os
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy
import pytest
from mpi4py import MPI
from rank_cases import COMM, OTHER, RANK, barrier, content, main, noise, on, one_way, open_channel, shared

import gdrdemo
from gdrdemo import PeerLost, UsageError
from gdrdemo.api import mr_cache as regions
from gdrdemo.mpi.library import is_cuda_aware

GPU_ROUTES = {"verbs": "dmabuf", "shm": "bounce", "mpi": "device" if is_cuda_aware() else "bounce"}
LINKS = tuple(GPU_ROUTES)
EMULATED = "GDRDEMO_STANDIN" in os.environ


def assert_crosses(channel, size=5000, seed=0):
    values = noise(size, seed)
    array = on("gpu", values if RANK == 0 else ~values)
    transfer = one_way(channel, array)
    assert (array.get() == values).all()
    return transfer


def count_registrations(patch):
    made, register = [], regions.register_gpu_memory
    patch.setattr(regions, "register_gpu_memory", lambda *a: made.append(a[3:5]) or register(*a))
    return made


def case_slices_of_any_size_cross_both_ways_and_spare_their_neighbours():
    for link in LINKS:
        draw = random.Random(link)
        for size in [1, 2, 31, 33, 4096, 70_001, *(int(2 ** draw.uniform(0, 20)) for _ in range(8))]:
            places = [draw.choice(["gpu", "gpu", "host"]) for _ in range(4)][2 * RANK :]
            start, seeds = draw.randrange(5000), (size + RANK, size + OTHER)
            expected = noise(start + size + 100, 0)
            outgoing, whole = on(places[0], noise(size + 3, seeds[0]))[3:], on(places[1], expected)
            sent, got = shared(link).sendrecv(outgoing, OTHER, whole[start : start + size], OTHER)
            expected[start : start + size] = noise(size + 3, seeds[1])[3:]
            assert (content(whole) == expected).all(), (link, size, places)
            routes = {"gpu": GPU_ROUTES[link], "host": "host"}
            assert (sent.routes[0], got.routes[1]) == (routes[places[0]], routes[places[1]]), (sent, got)
            assert (got.link, got.bytes, got.emulated) == (link, size, EMULATED or link == "verbs")


def case_a_message_larger_than_the_rings_crosses():
    for link in ("shm", "mpi"):
        assert assert_crosses(shared(link), (17 << 20) + 5).routes == (GPU_ROUTES[link],) * 2


def case_a_train_of_direct_and_staged_messages_keeps_its_order_with_either_op():
    sizes = [8, 9, 3_000_001, 1, 70_000, 2] * 2
    places = ["gpu"] * 8 + (["host", "gpu"] if RANK else ["gpu", "host"]) * 2
    with open_channel(link="verbs", op="send") as by_send:
        for channel in (shared("verbs"), by_send):
            arrays = [on(where, noise(size, size + RANK)) for where, size in zip(places, sizes, strict=True)]
            start = channel.irecv if RANK else channel.isend
            gdrdemo.Request.waitall([start(array, OTHER) for array in arrays])
            assert all((content(array) == noise(array.nbytes, array.nbytes)).all() for array in arrays)


def case_both_ends_get_the_same_record_with_the_reasons():
    transfer = one_way(shared("verbs"), on("gpu" if RANK == 0 else "host", noise(64, 0)))
    assert COMM.allgather(transfer)[OTHER] == transfer
    assert (transfer.routes, transfer.reasons) == (("dmabuf", "host"), (None, "the array is in host memory"))
    assert assert_crosses(shared("shm")).reasons == ("the shm link was asked for",) * 2
    verdict = shared("verbs").verdicts[OTHER]
    assert (verdict.rank, verdict.outcome, verdict.evidence) == (RANK, "direct", "emulated")


def case_each_end_takes_the_route_named_for_it():
    for routes, settings in [(("peermem", "bounce"), {"op": "send"}), (("bounce", "dmabuf"), {})]:
        with open_channel(routes=routes, binding="builtin", **settings) as channel:
            assert assert_crosses(channel, 300_001).routes == routes


def case_the_host_route_takes_no_gpu_array():
    for link in LINKS:
        with open_channel(link=link, routes=["host"]) as channel:
            with pytest.raises(UsageError, match="cannot take the host route: it is in GPU memory"):
                one_way(channel, cupy.zeros(4))
            incoming = noise(300_001, 9)
            channel.sendrecv(noise(300_001, RANK), OTHER, incoming, OTHER)
            assert (incoming == noise(300_001, OTHER)).all()


def case_slices_share_one_registration_and_the_channel_keeps_no_array():
    block = on("gpu", noise(3 << 20, RANK))
    # A new channel: CuPy's pool may cut the block from an allocation that the shared one has registered.
    with open_channel(link="verbs") as channel, pytest.MonkeyPatch.context() as patch:
        made = count_registrations(patch)
        for start in (0, 512, 1 << 20, 0):
            one_way(channel, block[start : start + 1000])
        assert len(made) == 1, made
        watched = weakref.ref(block)
        del block
        assert watched() is None


def case_memory_freed_and_allocated_again_is_registered_again():
    for seed in range(4):
        assert assert_crosses(shared("verbs"), 2 << 20, seed).routes == ("dmabuf", "dmabuf")
        if not EMULATED:
            cupy.get_default_memory_pool().free_all_blocks()


def case_an_array_with_only_the_cuda_array_interface_crosses():
    class Plain:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    array = on("gpu", noise(999, RANK))
    assert one_way(shared("verbs"), Plain(array)).routes == ("dmabuf", "dmabuf")
    assert (array.get() == noise(999, 0)).all()


def case_an_array_with_only_dlpack_crosses():
    class Plain:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    array = on("gpu", noise(999, RANK))
    assert one_way(shared("verbs"), Plain(array[9:])).routes == ("dmabuf", "dmabuf")
    assert (array.get() == [*noise(999, RANK)[:9], *noise(999, 0)[9:]]).all()


def case_a_registration_stands_for_its_array():
    with gdrdemo.register(on("gpu", noise(100, RANK))) as registration:
        one_way(shared("verbs"), registration)
        assert (registration.array.get() == noise(100, 0)).all()


def case_empty_arrays_and_the_null_rank_move_nothing():
    for link in LINKS:
        assert one_way(shared(link), cupy.zeros((0, 3))).bytes == 0
        array = on("gpu", noise(10, RANK))
        parts = (array, 1, None, MPI.PROC_NULL) if RANK == 0 else (None, MPI.PROC_NULL, array, 0)
        assert [each.link for each in shared(link).sendrecv(*parts)][:: 1 - 2 * RANK] == [link, None]
        assert (array.get() == noise(10, 0)).all()


def case_unequal_sizes_are_refused_on_both_ranks_and_nothing_is_lost():
    for link in LINKS:
        array = on("gpu", noise(8 + RANK, RANK))
        with pytest.raises(UsageError, match="rank 0 sends 8 bytes, but rank 1 receives 9 bytes"):
            one_way(shared(link), array)
        assert (array.get() == noise(8 + RANK, RANK)).all()
        assert_crosses(shared(link))


def case_two_sends_head_on_are_refused_at_once():
    for call in (shared("verbs").send, shared("verbs").recv):
        with pytest.raises(UsageError, match="an exchange needs sendrecv"):
            call(cupy.zeros(4), OTHER)
    assert_crosses(shared("verbs"))


def case_a_refused_argument_is_no_business_of_the_peer():
    channel, array, fixed = shared("shm"), cupy.zeros(8), numpy.zeros(4)
    fixed.flags.writeable = False
    for call, complaint in [
        (lambda: channel.send(array[::2], 1), "not contiguous"),
        (lambda: channel.recv(fixed, 1), "read-only"),
        (lambda: channel.sendrecv(array[:5], 1, array[4:], 1), "overlap"),
        (lambda: channel.send(array, 0), "names itself"),
        (lambda: channel.send(array, 2), "no rank 2"),
        (lambda: channel.recv(array, MPI.ANY_SOURCE), "no rank"),
        (lambda: channel.send(array, "1"), "whole number"),
        (lambda: channel.send(array, 1, stream="default"), "stream must be"),
        (lambda: gdrdemo.Channel(None), "mpi4py communicator"),
        (lambda: gdrdemo.Channel(COMM, [1]), "must be a gdrdemo.Options"),
    ]:
        if RANK == 0:
            with pytest.raises(UsageError, match=complaint):
                call()
    assert_crosses(channel)


def case_one_ranks_bad_option_is_raised_on_all():
    for options, complaint in [
        ({"link": "ipc"}, "not ipc"),
        ({"op": "read"}, "not read"),
        ({"link": "mpi"}, "the same link"),
        ({"nics": ["mlx5_9"]}, "rank 1 .* matches no RDMA port"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            open_channel(**options if RANK else {})


def case_a_peer_that_left_is_named_with_its_error():
    expected = pytest.raises(KeyError) if RANK else pytest.raises(PeerLost, match=r"rank 1 .*KeyError: 'x'")
    with expected, open_channel(link="shm") as channel:
        if RANK:
            raise KeyError("x")
        channel.recv(numpy.zeros(1), 1)
    channel.close()
    with pytest.raises(UsageError, match="was closed"):
        channel.send(numpy.zeros(1), OTHER)


def case_a_silent_peer_meets_the_deadline_and_then_learns_of_it():
    array = on("gpu", noise(100, RANK))
    with open_channel() as channel:
        channel._engine.timeout = 0.3  # Opening needs longer on a busy machine.
        if RANK == 0:
            with pytest.raises(PeerLost, match=r"rank 1 .* no matching call within 0.3 s"):
                channel.recv(array, 1)
        barrier()
        if RANK == 1:
            with pytest.raises(PeerLost, match=r"rank 0 .* closed the channel after PeerLost"):
                channel.send(array, 0)
        barrier()
    assert (array.get() == noise(100, RANK)).all()


def case_a_peer_that_stops_in_mid_transfer_meets_the_deadline():
    for link in LINKS:
        with open_channel(link=link) as channel:
            array = on("gpu", noise(1 << 20, 0))
            barrier()
            request = channel.isend(array, 0) if RANK else None  # Announced, and then left alone.
            barrier()
            if RANK == 0:
                channel._engine.timeout = 0.5
                with pytest.raises(PeerLost, match=f"over {link} failed: no data moved for 0.5 s"):
                    channel.recv(array, 1)
            barrier()
            if request:
                with pytest.raises(PeerLost, match="closed the channel after PeerLost"):
                    request.wait()


def case_a_second_thread_is_refused():
    with ThreadPoolExecutor() as pool:
        if RANK == 0:
            channel = shared("shm")
            waiting = pool.submit(channel.recv, numpy.zeros(1), 1)
            while not channel._engine.in_use:
                time.sleep(0.01)
            with pytest.raises(UsageError, match="another thread") as refused:
                channel.send(numpy.zeros(1), 1)
            note = COMM.isend(str(refused.value), 1)
            assert waiting.result().bytes == 8
            note.wait()
        else:
            COMM.recv(source=0)
            shared("shm").send(numpy.zeros(1), 0)


def case_closed_and_dropped_channels_leave_nothing_behind():
    def cycle(close):
        for link in LINKS:
            channel = open_channel(link=link)
            assert_crosses(channel)
            barrier()
            if close:
                channel.close()
        del channel
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert cycle(close=True) == cycle(close=False)


def case_experiments_run_beside_an_open_channel():
    for experiment in (gdrdemo.bandwidth, gdrdemo.peers, gdrdemo.sweep):
        run = experiment(gdrdemo.Options(sizes=[64], iterations=4, routes=["bounce"]), comm=COMM)
        assert (run.experiment, run.complete, run.errors) == (experiment.__name__, True, ())
        assert RANK or {(result.bytes, result.verified) for result in run.results} == {(64, True)}
    assert_crosses(shared("mpi"))


if __name__ == "__main__":
    main(dict(globals()))
