"""The figures of a run, as Markdown tables and one chart."""

import dataclasses
import html
import math
import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from measure import Sample, Samples
from rows import BEST_PEER, LOCAL, Row
from systems import OURS, PEERS

_MAX_PEAK_BYTES = 2 << 30  # For the server, in every row that measures it.


def spread(values: Sequence[float]) -> str:
    """The median, and the range."""
    middle = statistics.median(values)
    style = ",.0f" if middle >= 100 else ".1f" if middle >= 10 else ".2f"
    if len(values) == 1:
        return f"{middle:{style}}"
    return f"{middle:{style}} ({min(values):{style}}-{max(values):{style}})"


@dataclasses.dataclass(frozen=True)
class Result:
    row: Row
    samples: Samples

    def ratios(self, other: str, system: str = OURS) -> list[float]:
        """The ratio of `system`'s throughput to `other`'s, for each turn."""
        rivals = [self.samples[name] for name in (PEERS if other == BEST_PEER else [other])]
        turns = zip(self.samples[system], *rivals, strict=True)
        return [own.rate / max(rival.rate for rival in rest) for own, *rest in turns]

    def misses(self, other: str) -> bool:
        target = self.row.targets[other]
        return target is not None and statistics.median(self.ratios(other)) < target

    def verdict(self, other: str) -> str:
        target = self.row.targets[other]
        aim = f", {'**under**' if self.misses(other) else 'at least'} {target}" if target else ""
        return f"{spread(self.ratios(other))} of {other}{aim}"

    def _limits(self) -> list[tuple[str, bool]]:
        """The targets that are not ratios, each with whether it is met."""
        own, limits = self.samples[OURS], []
        if rate := self.row.min_rate:
            limits.append((f"{rate:,} MB/s", statistics.median(s.rate for s in own) >= rate * 1e6))
        if cpu := self.row.max_cpu:
            limits.append((f"{cpu} s/GB", _cpu_per_gb(own) <= cpu))
        if most := self.row.max_requests:
            limits.append((f"{most} requests", max(s.requests_each or 0 for s in own) <= most))
        if most := self.row.max_moved_bytes:
            met = all(s.moved_bytes and max(s.moved_bytes) < most for s in own)
            limits.append((f"{most / 1e6:.0f} MB each way", met))
        if max(s.peak_bytes for s in own) > _MAX_PEAK_BYTES:
            limits.append((f"{_MAX_PEAK_BYTES >> 20:,} MiB", False))
        return limits

    def verdicts(self) -> list[str]:
        limits = [f"{'meets' if met else '**misses**'} {text}" for text, met in self._limits()]
        return [*map(self.verdict, self.row.targets), *limits]

    def passes(self) -> bool:
        return not any(map(self.misses, self.row.targets)) and all(m for _, m in self._limits())

    def cell(self, name: str) -> str:
        samples = self.samples.get(name)
        if not samples:
            return ""
        if not any(sample.amount for sample in samples):
            return "no answer"
        return spread([sample.rate / 1e6 for sample in samples]) + _note(samples, self.row.unit)

    def origin_share(self) -> str:
        """The fraction of the machine's CPU that the origin used during warmset's turns."""
        cores = os.cpu_count() or 1
        share = statistics.median(s.origin_cpu_seconds / s.seconds for s in self.samples[OURS])
        return f"{share / cores:.0%}" if share and not self.samples[OURS][0].slowed else ""


def _cpu_per_gb(samples: Sequence[Sample]) -> float:
    return 1e9 * sum(s.cpu_seconds for s in samples) / sum(s.amount for s in samples)


def _note(samples: Sequence[Sample], unit: str) -> str:
    if busy := [s.busy_share for s in samples if s.busy_share is not None]:
        return f"; {statistics.median(busy):.0%} busy"
    if requests := [s.requests_each for s in samples if s.requests_each]:
        return f" {unit}/s; {max(requests):.2f} requests each"
    if moved := samples[0].moved_bytes:
        return f" {unit}/s; {moved[0] / 1e6:,.2f} MB sent, {moved[1] / 1e6:,.2f} fetched"
    if samples[0].slowed:
        peak = max(s.peak_bytes for s in samples)
        return f"; {peak >> 20:,} MiB" if peak else ""
    return f"; {_cpu_per_gb(samples):.2f} s/GB" if unit == "MB" else f" {unit}/s"


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(results: Sequence[Result]) -> str:
    """For rows that are all warm, or all not."""
    names = list(dict.fromkeys(name for result in results for name in result.samples))
    warm = results[0].row.warm
    head = ["Warm, MB/s" if warm else "From or to the origin, MB/s", *names, "Ratio"]
    shares = any(result.origin_share() for result in results)
    head += ["Origin's CPU"] if shares else []
    lines = [line(head), line(["---"] * len(head))]
    for result in results:
        verdicts = "<br>".join(result.verdicts())
        cells = [result.row.name, *map(result.cell, names), verdicts]
        lines.append(line(cells + ([result.origin_share()] if shares else [])))
    return "\n".join(lines)


def hardware(directory: Path, file_system: str) -> str:
    model = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)[0]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    device = os.stat(directory).st_dev
    disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    kind = "virtio" if "virtio" in str(disk) else disk.name.rstrip("0123456789")
    version = ".".join(platform.release().split(".")[:2])
    return (
        f"{os.cpu_count()} cores of {model}, {memory:.0f} GiB, Linux {version}, "
        f"{file_system} on a {kind} disk."
    )


def chart(results: Sequence[Result]) -> str:
    """Each system's throughput in the warm rows, as a fraction of the local disk's, in SVG."""
    colours = {OURS: "#d9480f", "rclone": "#1971c2", "s3fs": "#868e96"}
    left, unit, step = 230, 400, 40
    rows = [result for result in results if LOCAL in result.samples]
    height = 50 + step * len(rows)
    shapes = ['<rect width="100%" height="100%" fill="white"/>']

    def text(x: float, y: float, words: str, style: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y:.0f}" {style}>{html.escape(words)}</text>')

    for place, (name, colour) in enumerate(colours.items()):
        text(left + 80 * place, 20, name, f'fill="{colour}" font-weight="bold"')
    text(left + unit, 20, LOCAL, 'text-anchor="middle"')
    shapes.append(
        f'<path d="M{left + unit} 26V{height - 10}" stroke="black" stroke-dasharray="3"/>'
    )
    for place, result in enumerate(rows):
        top = 36 + step * place
        text(left - 8, top + 20, result.row.name, 'text-anchor="end"')
        for bar, name in enumerate(name for name in colours if name in result.samples):
            ratio = statistics.median(result.ratios(LOCAL, name))
            width, y = math.ceil(min(ratio, 1.3) * unit), top + 11 * bar
            shapes.append(f'<path d="M{left} {y}h{width}v10H{left}z" fill="{colours[name]}"/>')
            text(left + width + 4, y + 9, f"{ratio:.2f}", 'font-size="10"')
    size = f'width="800" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])
