"""One pair's figures: sizes down, routes side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gdrdemo.base.sizes import format_size
from gdrdemo.records.results import Ceiling, Result
from gdrdemo.records.words import Op
from gdrdemo.report.blocks import Block, Bullets, Column, Paragraph, Table, Tone
from gdrdemo.report.phrases import ABSENT, figure, joined, percent
from gdrdemo.report.series import Series, by_series, shared_traits

Metric = tuple[Column, Callable[[Result], str]]


def flagged(row: Result, value: float) -> str:
    return "!" * (not row.verified) + "~" * row.unstable + figure(value)


def share_of_ceiling(row: Result) -> str:
    return percent(min(row.ceiling.share, 1)) if row.ceiling else ABSENT


def _message_rate(row: Result) -> str:
    return figure(row.messages_per_s and row.messages_per_s / 1e3)


_MEDIAN: Metric = Column("median", "µs"), lambda row: flagged(row, row.latency_us.p50)
_P99: Metric = Column("p99", "µs"), lambda row: figure(row.latency_us.p99)
_MESSAGES: Metric = Column("1000", "msg/s"), _message_rate
_GBYTES: Metric = Column("", "GB/s", band=1), lambda row: figure(row.gbytes_per_s)
_STREAM_GBYTES: Metric = _GBYTES[0], lambda row: flagged(row, row.gbytes_per_s)
_GBITS: Metric = Column("", "Gb/s", band=1), lambda row: figure(8 * row.gbytes_per_s)
_SHARE: Metric = Column("of", "ceiling", spare=True), share_of_ceiling
_CPU: Metric = Column("CPU", "cores", spare=True), lambda row: figure(row.cpu_cores)


def _metrics(series: Series, rows: Sequence[Result]) -> list[Metric]:
    metrics = [_MESSAGES, _STREAM_GBYTES, _GBITS] if series.streaming else [_MEDIAN, _P99, _GBYTES, _GBITS]
    metrics += [_SHARE] * any(row.ceiling for row in rows)
    return metrics + [_CPU] * any(row.cpu_cores is not None for row in rows)


def size_table_blocks(results: Sequence[Result], *, failed: bool = False) -> list[Block]:
    groups = by_series(results)
    shared = shared_traits(groups)
    sizes = sorted({row.bytes for row in results})
    columns = [Column("size", numeric=True)]
    cells = [[format_size(size) for size in sizes]]
    for series, rows in groups.items():
        at = {row.bytes: row for row in rows}
        for column, cell in _metrics(series, rows):
            columns.append(replace(column, numeric=True, group=series.heading(shared)))
            cells.append([cell(at[size]) if size in at else ABSENT for size in sizes])
    limits = [f"{series.name(shared)}: {text}" for series, rows in groups.items() if (text := _limits(rows))]
    blocks: list[Block] = [Paragraph(joined(*shared))] if shared else []
    return [
        *blocks,
        Table(columns, list(zip(*cells, strict=True))),
        Bullets([*limits, *legend(results, failed=failed)], Tone.QUIET),
    ]


def _limits(rows: Sequence[Result]) -> str:
    ceiling = max((row.ceiling for row in rows if row.ceiling), key=lambda found: found.share, default=None)
    if not max(rows, key=lambda row: row.gbytes_per_s).ceiling:
        ceiling = None  # The fastest size outran its ceiling, so the others' shares understate the route.
    cores = sorted(row.cpu_cores for row in rows if row.cpu_cores is not None)
    windows = sorted(row.window for row in rows if row.window)
    return joined(
        ceiling and _ceiling_text(ceiling),
        cores and f"CPU {_span(figure(cores[0]), figure(cores[-1]))} cores",
        windows and f"window {_span(str(windows[0]), str(windows[-1]))}",
        separator="; ",
    )


def _ceiling_text(ceiling: Ceiling) -> str:
    """A measured ceiling is an estimate, which a result can beat."""
    reached = "under 1%" if ceiling.share < 0.01 else f"up to {percent(ceiling.share)}"
    which = f"{figure(ceiling.gbytes_per_s)} GB/s ceiling ({ceiling.source})"
    return f"reached the {which}" if ceiling.share >= 1 else f"{reached} of the {which}"


def _span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def legend(results: Sequence[Result], *, failed: bool = False) -> list[str]:
    """What the marks in use mean."""
    pingpongs = [row for row in results if row.window is None]
    whole = " (a whole one for read)" * any(row.op is Op.READ for row in pingpongs)
    checked = all(row.verified for row in results)
    every = all(row.all_checked for row in results)
    lines = {
        f"Times are half a round trip{whole}.": bool(pingpongs),
        "Every message was checked." if every else "The bytes were checked at every size.": checked
        and not failed,
        "Only transfers that passed their check have a figure here; others failed.": checked and failed,
        "! The bytes did not pass the check.": not checked,
        "~ Unstable: the timings varied too much to rely on.": any(row.unstable for row in results),
        "Emulated: software stood in for the hardware, so these are not its speeds.": any(
            row.emulated for row in results
        ),
        "Shared GPU: both ranks used one card and its PCIe link.": any(row.shared_gpu for row in results),
    }
    return [line for line, applies in lines.items() if applies]
