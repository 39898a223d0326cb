"""What native/datapath/channel asks of Python: unusual arguments, and each array's first use."""

import operator
from collections.abc import Mapping
from typing import Any

from gdrdemo import _datapath
from gdrdemo.api.allocation import locate
from gdrdemo.api.opening import checked_rank
from gdrdemo.api.peer import PeerConnection
from gdrdemo.api.registration import Registration
from gdrdemo.api.router import read_label
from gdrdemo.api.view import View, ViewFields, shortcuts, stream_handle, view_of
from gdrdemo.base.errors import UsageError
from gdrdemo.mpi.job import Job
from gdrdemo.records.arrays import Memory, Transfer
from gdrdemo.records.words import Route

_LARGEST_TAG = 2**31 - 1


class Resolver:
    no_transfer = Transfer(
        link=None, bytes=0, routes=(Route.HOST, Route.HOST), reasons=(None, None), emulated=False
    )
    stream = staticmethod(stream_handle)
    shortcuts = shortcuts

    def __init__(
        self, job: Job, peers: Mapping[int, PeerConnection], gpu_index: int | None, own_stream: int
    ) -> None:
        self._job, self._peers, self._gpu_index = job, peers, gpu_index
        self.own_stream = own_stream  # What a DLPack producer is asked to order after its current stream.

    def rank(self, given: Any) -> int | None:
        rank = checked_rank(self._job, given)
        if rank is not None and rank not in self._peers:
            raise UsageError(f"rank {rank} is no peer of rank {self._job.rank}: name it in peers=")
        return rank

    @staticmethod
    def tag(given: Any) -> int:
        if not hasattr(given, "__index__") or not 0 <= operator.index(given) <= _LARGEST_TAG:
            raise UsageError(
                f"a tag is a whole number from 0 to {_LARGEST_TAG}, not {given!r:.60}; "
                "a channel has no MPI.ANY_TAG"
            )
        return operator.index(given)

    def view(self, array: Any) -> View:
        return view_of(array.array if type(array) is Registration else array, self.own_stream)

    def route(self, rank: int, fields: ViewFields) -> _datapath.ArrayRoute:
        view = View(*fields)
        memory, index = locate(view)
        own = self._gpu_index
        if own is not None and index not in (None, own) and memory is not Memory.MANAGED:
            raise UsageError(
                f"the array is on GPU {index} and the channel on GPU {own}: make that GPU current before "
                "opening the channel, or name it in Options.gpus"
            )
        return self._peers[rank].place(view, memory).native

    def queued_route(self, rank: int, sends: bool, stream: int) -> _datapath.ArrayRoute | None:
        return self._peers[rank].router.staging_when_queued(sends, stream)

    def record(self, rank: int, size: int, sender_label: str, receiver_label: str) -> Transfer:
        peer = self._peers[rank]
        sender, receiver = read_label(sender_label), read_label(receiver_label)
        routes, reasons = (sender[0], receiver[0]), (sender[1], receiver[1])
        return Transfer(link=peer.link, bytes=size, routes=routes, reasons=reasons, emulated=peer.emulated)
