"""Random changes, made alike in a local directory and on a mount, which must answer alike."""

import contextlib
import errno
import os
import random
from collections.abc import Callable
from pathlib import Path

_NAMES = ("a", "a.b", "b", "数 +%")
_SIZES = (0, 1, 4095, 70_000, 300_000, 1_200_000)


class Side:
    """One of the two. Descriptors are known by their slot."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.open: dict[int, int] = {}

    def close(self, slot: int) -> None:
        if slot in self.open:
            os.close(self.open.pop(slot))

    def reopen(self, slot: int, path: str, flags: int) -> None:
        self.close(slot)
        self.open[slot] = os.open(self.root / path, os.O_RDWR | flags, 0o644)

    def read(self, path: str) -> bytes:
        with (self.root / path).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return file.read()

    def read_open(self, slot: int) -> bytes:
        descriptor = self.open.get(slot, -1)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        return os.pread(descriptor, os.fstat(descriptor).st_size + 1, 0)

    def describe(self, path: str) -> object:
        if (self.root / path).is_dir():
            return sorted(os.listdir(self.root / path))
        status = (self.root / path).stat()
        return status.st_size, status.st_mode

    def date(self, path: str, seconds: int) -> float:
        os.utime(self.root / path, (seconds, seconds))
        return (self.root / path).stat().st_mtime


Step = Callable[[Side], object]


def _draw(chance: random.Random, local: Path) -> tuple[str, Step]:
    """Paths are mostly of what exists, or in a directory that does."""
    there = sorted(str(path.relative_to(local)) for path in local.rglob("*"))
    directories = ["", *(f"{name}/" for name in there if (local / name).is_dir())]
    new = chance.choice([f for f in directories if f.count("/") < 3]) + chance.choice(_NAMES)
    old = chance.choice(there) if there and chance.random() < 0.9 else new
    slot, size, offset = chance.randrange(3), chance.choice(_SIZES), chance.choice(_SIZES)
    data = chance.randbytes(size)
    flags = chance.choice([0, os.O_TRUNC, os.O_APPEND, os.O_EXCL]) | os.O_CREAT
    mode, seconds = chance.choice([0o700, 0o755, 0o750]), chance.randrange(1, 2_000_000_000)
    steps: list[tuple[int, str, Step]] = [
        (4, f"save {new} {size}", lambda s: (s.root / new).write_bytes(data)),
        (3, f"open {slot} {new} {flags:o}", lambda s: s.reopen(slot, new, flags)),
        (2, f"open {slot} {old} {flags:o}", lambda s: s.reopen(slot, old, flags)),
        (
            6,
            f"write {slot} {offset} {size}",
            lambda s: os.pwrite(s.open.get(slot, -1), data, offset),
        ),
        (2, f"ftruncate {slot} {size}", lambda s: os.ftruncate(s.open.get(slot, -1), size)),
        (1, f"fsync {slot}", lambda s: os.fsync(s.open[slot]) if slot in s.open else None),
        (2, f"close {slot}", lambda s: s.close(slot)),
        (2, f"pread {slot}", lambda s: s.read_open(slot)),
        (2, f"truncate {old} {size}", lambda s: os.truncate(s.root / old, size)),
        (3, f"mkdir {new}", lambda s: (s.root / new).mkdir(0o755)),
        (6, f"rename {old} {new}", lambda s: os.rename(s.root / old, s.root / new)),
        (3, f"unlink {old}", lambda s: (s.root / old).unlink()),
        (2, f"rmdir {old}", lambda s: (s.root / old).rmdir()),
        (1, f"chmod {old} {mode:o}", lambda s: (s.root / old).chmod(mode)),
        (1, f"utime {old} {seconds}", lambda s: s.date(old, seconds)),
        (4, f"read {old}", lambda s: s.read(old)),
        (3, f"describe {old}", lambda s: s.describe(old)),
    ]
    ((_, name, step),) = chance.choices(steps, [weight for weight, _, _ in steps])
    return name, step


def _outcome(step: Step, side: Side) -> object:
    try:
        return step(side)
    except OSError as error:
        return errno.errorcode[error.errno or 0]


def compare(local: Path, mounted: Path, seed: int, steps: int) -> None:
    """Raises AssertionError at the first step whose outcomes differ. It closes all at the end."""
    chance = random.Random(seed)
    sides = Side(local), Side(mounted)
    history: list[str] = []
    with contextlib.ExitStack() as stack:
        for side in sides:
            for slot in range(3):
                stack.callback(side.close, slot)
        for _ in range(steps):
            name, step = _draw(chance, local)
            expected, got = (_outcome(step, side) for side in sides)
            history.append(f"{name} -> {expected!r:.40}")
            if got != expected:
                raise AssertionError(
                    f"seed {seed}: got {got!r:.80} after\n" + "\n".join(history[-40:])
                )
