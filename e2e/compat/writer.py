"""A job that writes to /data until /tmp/stop exists. It runs in a reader pod.

It prints the number of each step once all of the step's calls have succeeded. Any error ends it.
"""

import itertools
import os
import time
from pathlib import Path

from harness.content import content


def checkpoint(step: int) -> bytes:
    """The file `checkpoints/STEP`."""
    return content("checkpoint", 20_000, version=step)


def log(steps: int) -> bytes:
    """The files `synced.log` and `staged.log` after that many steps."""
    return b"".join(map(_line, range(1, steps + 1)))


def _line(step: int) -> bytes:
    return f"step {step}\n".encode()


def _main() -> None:
    root = Path("/data")
    (root / "checkpoints").mkdir()
    # Both stay open. The second is never synced, so until the end it is only on the node.
    with (root / "synced.log").open("ab", 0) as synced, (root / "staged.log").open("ab", 0) as kept:
        for step in itertools.count(1):
            (root / "next").write_bytes(checkpoint(step))
            (root / "next").rename(root / f"checkpoints/{step}")
            kept.write(_line(step))
            synced.write(_line(step))
            os.fsync(synced)
            print(step, flush=True)
            if Path("/tmp/stop").exists():
                return
            time.sleep(0.1)


if __name__ == "__main__":
    _main()
