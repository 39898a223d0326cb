"""Chores that are rationed to a share of the time, on a clock that the test moves."""

import random
from types import SimpleNamespace

import pytest

from gdrdemo.base import waiting

SHARE = 0.02


def offer_each_second(monkeypatch, seconds, cost_of):
    """When each chore began, and the share of the time that they took. `cost_of` gets a chore's number."""
    clock, starts, busy = SimpleNamespace(now=0.0), [], []
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def chore():
        busy.append(cost_of(len(starts)))
        starts.append(clock.now)
        clock.now += busy[-1]

    rationed = waiting.Rationed(SHARE)
    for _ in range(seconds):
        rationed.offer(chore)
        clock.now += 1
    return starts, sum(busy) / clock.now


@pytest.mark.parametrize("held_up", [{0}, {0, 1}, {7}, {7, 8}])
def test_a_chore_that_was_held_up_does_not_put_off_the_next(monkeypatch, held_up):
    starts, _ = offer_each_second(monkeypatch, 100, lambda number: 30 if number in held_up else 0.001)
    assert len(starts) == 100


@pytest.mark.parametrize("seed", range(5))
def test_a_chore_that_is_always_slow_keeps_to_its_share(monkeypatch, seed):
    chance = random.Random(seed)
    usual_s = chance.uniform(0.5, 5)
    _, share = offer_each_second(monkeypatch, 50_000, lambda _: usual_s * chance.uniform(0.95, 1.05))
    assert share == pytest.approx(SHARE, rel=0.1)


def test_a_chore_that_becomes_slow_is_rationed_from_then_on(monkeypatch):
    _, share = offer_each_second(monkeypatch, 50_000, lambda number: 0.001 if number < 10 else 2)
    assert share == pytest.approx(SHARE, rel=0.1)
