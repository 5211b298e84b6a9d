"""Applies the same random operations to a local directory and a mount, and compares the results."""

import contextlib
import errno
import os
import random
from collections.abc import Callable
from pathlib import Path

_NAMES = ("a", "a.b", "b", "数 +%")
_SIZES = (0, 1, 4095, 70_000, 300_000, 1_200_000)


class Tree:
    """The local directory or the mount. `open` maps slot numbers to file descriptors."""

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

    def set_mtime(self, path: str, seconds: int) -> float:
        os.utime(self.root / path, (seconds, seconds))
        return (self.root / path).stat().st_mtime


Step = Callable[[Tree], object]


def _random_step(rng: random.Random, local: Path) -> tuple[str, Step]:
    """Picks an operation. Most paths exist, or are in a directory that exists."""
    existing = sorted(str(path.relative_to(local)) for path in local.rglob("*"))
    directories = ["", *(f"{name}/" for name in existing if (local / name).is_dir())]
    new = rng.choice([f for f in directories if f.count("/") < 3]) + rng.choice(_NAMES)
    old = rng.choice(existing) if existing and rng.random() < 0.9 else new
    slot, size, offset = rng.randrange(3), rng.choice(_SIZES), rng.choice(_SIZES)
    data = rng.randbytes(size)
    flags = rng.choice([0, os.O_TRUNC, os.O_APPEND, os.O_EXCL]) | os.O_CREAT
    mode, seconds = rng.choice([0o700, 0o755, 0o750]), rng.randrange(1, 2_000_000_000)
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
        (1, f"utime {old} {seconds}", lambda s: s.set_mtime(old, seconds)),
        (4, f"read {old}", lambda s: s.read(old)),
        (3, f"describe {old}", lambda s: s.describe(old)),
    ]
    ((_, name, step),) = rng.choices(steps, [weight for weight, _, _ in steps])
    return name, step


def _outcome(step: Step, tree: Tree) -> object:
    try:
        return step(tree)
    except OSError as error:
        return errno.errorcode[error.errno or 0]


def compare(local: Path, mounted: Path, seed: int, steps: int) -> None:
    """Raises AssertionError at the first step whose outcomes differ. Leaves no file open."""
    rng = random.Random(seed)
    trees = Tree(local), Tree(mounted)
    history: list[str] = []
    with contextlib.ExitStack() as stack:
        for tree in trees:
            for slot in range(3):
                stack.callback(tree.close, slot)
        for _ in range(steps):
            name, step = _random_step(rng, local)
            expected, got = (_outcome(step, tree) for tree in trees)
            history.append(f"{name} -> {expected!r:.40}")
            if got != expected:
                raise AssertionError(
                    f"seed {seed}: got {got!r:.80} after\n" + "\n".join(history[-40:])
                )
