"""The turns of train.py: on cached data, on an empty cache, and straight from the origin."""

from pathlib import Path

from datasets import IMAGES
from harness.process import run
from measure import Sample, Turn
from origins import Origin
from sides import program, warmset
from stage import Stage
from warm import drop_data, staying_warm


def _epoch(stage: Stage, source: str | Path, seed: int) -> Sample:
    """It has no CPU time, since importing PyTorch would be most of that."""
    script = Path(__file__).with_name("train.py")
    got, seconds, busy = map(
        float, run(program("python"), script, source, str(seed)).stdout.split()
    )
    if got != sum(stage.sizes(IMAGES).values()):
        raise RuntimeError(f"an epoch from {source} read {got:.0f} bytes")
    return Sample(got, seconds, busy_share=busy / seconds)


def on_cached(stage: Stage, name: str) -> Turn:
    side = stage.warm(IMAGES, name)

    def turn(seed: int) -> Sample:
        drop_data(side, stage.sizes(IMAGES))
        with staying_warm(stage, IMAGES, name):
            return _epoch(stage, side.root, seed)

    return turn


def on_empty_cache(stage: Stage, origin: Origin) -> Turn:
    def turn(seed: int) -> Sample:
        with warmset(stage.directory / "cold", origin) as side:
            return _epoch(stage, side.root, seed)

    return turn


def on_origin(stage: Stage, origin: Origin) -> Turn:
    return lambda seed: _epoch(stage, "{}:{}".format(*origin.address), seed)
