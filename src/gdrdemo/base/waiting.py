"""How Python waits: spin briefly, then sleep a small share of the time waited so far."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator

_SPIN_S = 200e-6
_LONGEST_NAP_S = 0.01
_COSTS_KEPT = 3


def naps() -> Iterator[float]:
    """Seconds waited so far, for ever."""
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        yield waited
        if waited < _SPIN_S:
            os.sched_yield()
        else:
            time.sleep(min(waited / 16, _LONGEST_NAP_S))


def wait_until(done: Callable[[], bool], seconds: float) -> bool:
    for waited in naps():
        if done():
            return True
        if waited > seconds:
            break
    return False


class Rationed:
    """Runs a chore whenever it is offered one, unless that would take more than `share` of the time.

    A chore costs the least of its last few times: a paused process or a file server's stall says nothing
    about the next, and would put it off by many times as long.
    """

    def __init__(self, share: float) -> None:
        self._share, self._due = share, 0.0
        self._costs_s = deque([0.0], maxlen=_COSTS_KEPT)

    def offer(self, chore: Callable[[], object]) -> None:
        start = time.monotonic()
        if start >= self._due:
            chore()
            self._costs_s.append(time.monotonic() - start)
            self._due = start + min(self._costs_s) / self._share
