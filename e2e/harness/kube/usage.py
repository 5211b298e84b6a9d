"""What warmset's processes on a node hold: memory, descriptors and threads."""

import contextlib
import dataclasses
import os
from pathlib import Path

from harness.kube.cluster import Cluster


@dataclasses.dataclass(frozen=True)
class Process:
    node: int
    role: str  # Its subcommand: "controller", "node", "sidecar" or "serve".
    pid: int  # On its node.
    start_time: int  # In clock ticks. Tells processes apart when a PID is reused.


@dataclasses.dataclass(frozen=True)
class Usage:
    memory_mib: float  # Anonymous and shared memory: no mapped files, no page cache.
    threads: int
    descriptors: list[str]  # The target of each link in /proc/PID/fd.


def measure(cluster: Cluster, node: int) -> dict[Process, Usage]:
    found = {}
    for directory in cluster.node_proc(node).glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has ended.
            program, *args = (directory / "cmdline").read_text(errors="replace").split("\0")
            if program == "warmset" and args[0] in ("controller", "node", "sidecar", "serve"):
                start_time = int((directory / "stat").read_text().rpartition(")")[2].split()[19])
                found[Process(node, args[0], int(directory.name), start_time)] = _usage(directory)
    return found


def _usage(directory: Path) -> Usage:
    status = dict(line.split(":", 1) for line in (directory / "status").read_text().splitlines())
    if "RssAnon" not in status:
        raise ProcessLookupError
    kib = sum(int(status[field].split()[0]) for field in ("RssAnon", "RssShmem"))
    descriptors = []
    for link in (directory / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            descriptors.append(os.readlink(link))
    return Usage(kib / 1024, int(status["Threads"]), sorted(descriptors))
