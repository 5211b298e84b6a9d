"""The turns of train.py: on cached data, on an empty cache, and straight from the origin."""

from pathlib import Path

from datasets import IMAGES
from harness.process import run
from measure import Sample, Turn
from origins import Origin
from systems import program, warmset
from warm import drop_data, expect_no_origin_requests
from workspace import Workspace


def _epoch(workspace: Workspace, source: str | Path, seed: int) -> Sample:
    """Runs one epoch. CPU time is not recorded, since importing PyTorch would dominate it."""
    script = Path(__file__).with_name("train.py")
    got, seconds, busy = map(
        float, run(program("python"), script, source, str(seed)).stdout.split()
    )
    if got != sum(workspace.sizes(IMAGES).values()):
        raise RuntimeError(f"an epoch from {source} read {got:.0f} bytes")
    return Sample(got, seconds, busy_share=busy / seconds)


def on_cached(workspace: Workspace, name: str) -> Turn:
    system = workspace.warm(IMAGES, name)

    def turn(seed: int) -> Sample:
        drop_data(system, workspace.sizes(IMAGES))
        with expect_no_origin_requests(workspace, IMAGES, name):
            return _epoch(workspace, system.root, seed)

    return turn


def on_empty_cache(workspace: Workspace, origin: Origin) -> Turn:
    def turn(seed: int) -> Sample:
        with warmset(workspace.directory / "cold", origin) as system:
            return _epoch(workspace, system.root, seed)

    return turn


def on_origin(workspace: Workspace, origin: Origin) -> Turn:
    return lambda seed: _epoch(workspace, "{}:{}".format(*origin.address), seed)
