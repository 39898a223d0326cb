"""What `print_run` says."""

import re

import pytest
from msgspec.structs import replace

from gdrdemo.records.node_results import CardRate, PeerPair
from gdrdemo.records.overlap_results import OverlapResult
from gdrdemo.records.verdict import Finding
from gdrdemo.records.words import AsyncLevel, Initiator, Link, Outcome, Route, Severity
from gdrdemo.report.console import make_console
from gdrdemo.report.terminal import print_run
from support import runs


@pytest.fixture
def printed(capsys):
    def text_of(run):
        print_run(make_console(), run)
        return capsys.readouterr().out

    return text_of


def rows(text, start):
    return [line.split() for line in text.splitlines() if line.strip().startswith(start)]


def test_the_verdict_comes_first_and_the_classes_last(printed):
    text = printed(runs.mixed_pingpong()).partition("Verdict\n")[2]
    marks = [
        "node00: transfer-failed",
        "node01: Device not supported",
        "Use bounce buffers",
        "setpci",
        "Fell back",
    ]
    marks += ["16 MiB", "32 MiB and 64 MiB: too slow", "failed its check", "RTX 4090: Device not supported"]
    assert sorted(marks, key=text.index) == marks
    assert max(map(len, text.splitlines())) <= 80


def test_a_healthy_run_never_says_device_not_supported(printed):
    assert "not supported" not in printed(runs.pingpong())


def test_three_routes_share_one_row_at_80_columns(printed):
    [row] = rows(printed(runs.pingpong()), "1 MiB")
    assert " ".join(row[2:]) == "25.2 30.2 41.6 333 60.9 73.1 17.2 138 23.1 27.8 45.3 362"


def test_four_routes_stay_side_by_side(printed):
    text = printed(runs.pingpong((Route.HOST, Route.BOUNCE, Route.PEERMEM, Route.DMABUF)))
    assert rows(text, "dmabuf  ") == [["dmabuf", "peermem", "bounce", "host"]] * 2
    assert [len(row) for row in rows(text, "1 MiB")] == [10, 10]
    assert "up to 92% of the 50.0 GB/s ceiling (port rate); CPU 1.00 cores" in text


def test_slow_sizes_do_not_speak_for_one_that_outran_its_ceiling(printed):
    results = [runs.result(size=8), runs.result(size=2**20, ceiling=None)]
    text = printed(runs.run_of([runs.tesla(0)], results))
    assert "dmabuf: CPU 1.00 cores" in text
    assert "GB/s ceiling" not in text


def test_a_wide_terminal_has_share_and_cpu_in_each_row(printed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    [row] = rows(printed(runs.pingpong()), "1 MiB")
    assert row[2:8] == ["25.2", "30.2", "41.6", "333", "83%", "1.00"]


def test_marks(printed):
    odd = {
        "emulated": True,
        "shared_gpu": True,
        "initiator": Initiator.STREAM,
        "async_level": AsyncLevel.PROXY,
    }
    results = [runs.result(unstable=True, **odd), runs.result(size=16, verified=False, **odd)]
    text = printed(runs.run_of([runs.tesla(0, nic=replace(runs.NIC, emulated=True))], results))
    for mark in ("direct (emulated)", "stream initiator", "CPU-assisted", "shared GPU", "~2.40", "!2.40"):
        assert mark in text
    assert ["emulated"] in rows(text, "emulated")
    assert "proxy" not in text
    assert "checked at every size" not in text


def test_streams_give_the_message_rate(printed):
    text = printed(runs.pingpong([Route.HOST], [8], window=64, messages_per_s=3.2e6, bidirectional=True))
    assert rows(text, "8 B")[0][2] == "3200"
    assert "streaming, both ways" in text
    assert "window 64" in " ".join(text.split())


def test_blockers_come_first_and_shared_findings_once(printed):
    slow = Finding(cause="gpu-nic-cross-socket", severity=Severity.SLOWS, detail="Far apart.", fix="Move it.")
    text = printed(runs.run_of([runs.tesla(rank, findings=(slow, runs.ACS)) for rank in (0, 1)], []))
    assert re.findall(r"^[a-z-]+: (?:blocks|slows)", text, re.M) == [
        "acs-enabled: blocks",
        f"{slow.cause}: slows",
    ]
    assert "(needs root)" in " ".join(text.split())


def test_a_finding_can_be_read_without_its_verdict(printed):
    verdict = runs.tesla(0, why=runs.ACS.detail, advice=runs.ACS.fix, findings=(runs.ACS,))
    text = printed(runs.run_of([verdict], [])).partition("Verdict\n")[2]
    assert f"fix {runs.ACS.fix} (needs root)" in " ".join(text.partition("Findings\n")[2].split())


def test_a_run_without_a_gpu_that_did_not_finish(printed):
    text = printed(
        runs.run_of([runs.tesla(0, gpu=None, nic=None, outcome=Outcome.NO_GPU)], [], complete=False)
    )
    assert "- No GPU, rank 0 on node00" in text
    assert "did not finish" in text


def test_the_class_table_counts_each_model(printed):
    text = printed(runs.sweep(16))
    assert rows(text, "NVIDIA H100")[0][-4:] == ["12", "11", "0", "1"]
    assert rows(text, "NVIDIA GeForce")[0][-4:] == ["4", "0", "4", "0"]
    assert "card node02 0000:1a:00.0: suspect" in text


def test_a_geforce_never_drags_down_a_teslas_row(printed):
    run = runs.sweep(8)
    slowed = [replace(row, gbytes_per_s=0.1) if {3, 7} & {*row.ranks} else row for row in run.results]
    before, after = printed(run), printed(replace(run, results=tuple(slowed)))
    assert rows(after, "Tesla + Tesla") == rows(before, "Tesla + Tesla")
    assert float(rows(after, "Tesla + Tesla")[0][5]) == pytest.approx(44.4, rel=0.02)
    assert rows(after, "Tesla + GeForce")[0][-1] == "0.10"


def test_a_slow_direct_pair_is_listed_before_healthy_bounce_pairs(printed):
    run = runs.sweep(16)
    results = [replace(r, gbytes_per_s=0.7 * r.gbytes_per_s) if r.ranks == (4, 9) else r for r in run.results]
    assert re.search(r"-\n4,9 .* dmabuf", printed(replace(run, results=tuple(results))))


def test_a_thousand_ranks_are_summarised(printed):
    text = printed(runs.sweep(1024, all_pairs=False))
    assert len(text.splitlines()) < 130
    assert "rank 2 on node02: transfer-failed" in text


def test_a_broken_fallback_is_not_lost_among_like_cards(printed):
    ranks = [runs.tesla(rank, fallback_works=rank != 9) for rank in range(12)]
    text = printed(runs.run_of(ranks, []))
    assert "rank 9): fallback-failed" in text and "Verdict\n=======\nrank 9 on node09" in text


def test_rates_and_overlap(printed):
    step = OverlapResult(
        link=Link.SHM,
        routes=(Route.BOUNCE, Route.HOST),
        initiator=Initiator.KERNEL,
        steps=100,
        halo_bytes=4096,
        step_us=7.5,
        cpu_us_per_step=0.25,
        verified=True,
        emulated=True,
    )
    rate = CardRate(rank=0, name="FP64", value=33.5, unit="TFLOP/s")
    text = printed(runs.run_of([], [], rates=(rate,), overlap=(step,)))
    assert rows(text, "FP64") == [["FP64", "TFLOP/s", "33.5"]]
    assert " ".join(rows(text, "shm")[0]) == "shm bounce,host 4 KiB kernel - 100 7.50 0.25 checked, emulated"


def test_peers_are_matrices(printed):
    peers = (
        PeerPair(ranks=(0, 1), access=True, distance="PIX"),
        PeerPair(ranks=(1, 0), access=False, distance="SYS", reason="different sockets"),
    )
    ways = {Link.SHM: Route.BOUNCE, Link.IPC: Route.DMABUF}
    results = [runs.result(route, size, link=link) for link, route in ways.items() for size in (8, 1 << 20)]
    text = printed(runs.run_of([], results, peers=peers))
    assert rows(text, "0 ") == [
        ["0", "-", "yes,", "PIX"],
        ["0", "-", "2.40", "-", "11.0"],
        ["0", "-", "41.6", "-", "17.2"],
    ]
    assert rows(text, "direct") == [["direct", "staged"]] * 2
    assert "different sockets" in text


def test_a_pair_is_listed_on_its_direct_route_even_where_bounce_buffers_are_faster(printed):
    run = runs.sweep(8)
    slow = [r for r in run.results if r.ranks == (0, 4) and r.routes[0] is Route.DMABUF]
    results = [
        replace(row, gbytes_per_s=row.gbytes_per_s / 20) if row in slow else row for row in run.results
    ]
    assert re.search(r"-\n0,4 +2\.2\d .* 2\.\d\d +dmabuf verbs", printed(replace(run, results=results)))


def test_ranks_that_share_a_card_count_once(printed):
    ranks = [runs.tesla(rank, host="one") for rank in range(3)]
    ranks.append(runs.tesla(3, gpu=None, outcome=Outcome.UNTESTED))
    text = printed(runs.run_of(ranks, [], experiment="sweep"))
    assert rows(text, "NVIDIA H100")[0][-4:] == ["1", "1", "0", "0"]
    assert rows(text, "Unknown card") == [["Unknown", "card", "1", "0", "0", "1"]]
