"""Several nodes change the same few names at once, and a checker examines what they all saw.

Every write is one line that names its operation, so a file's contents say which writes it has.
"""

import contextlib
import dataclasses
import os
import random
import threading
import time
from collections.abc import Iterator
from pathlib import Path

NAMES = ("log", "file-0", "file-1", "file-2")  # The log is only appended to.
_WEIGHTS = {"append": 8, "read": 6, "overwrite": 2, "rename": 2, "link": 2, "delete": 1}
_SIZES = (0, 30, 300, 9000)
LARGE = 17 << 20


@dataclasses.dataclass
class Operation:
    id: str
    kind: str
    name: str
    line: bytes = b""
    start: float = 0
    end: float = 0
    error: OSError | None = None
    seen: bytes | None = None  # For a read. None if there was no such file.

    def __str__(self) -> str:
        return f"{self.kind} {self.id} [{self.start:.3f}, {self.end:.3f}] {self.error or ''}"


class NameGuard:
    """Keeps the deletion of a name apart from the writes to it, for an origin that needs that."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: list[Operation] = []

    @contextlib.contextmanager
    def enter(self, operation: Operation) -> Iterator[None]:
        def clashes(other: Operation) -> bool:
            return other.name == operation.name and {other.kind, operation.kind} == {
                "delete",
                "append",
            }

        with self._changed:
            self._changed.wait_for(lambda: not any(map(clashes, self._running)))
            self._running.append(operation)
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(operation)
                self._changed.notify_all()


def _write(path: Path, flags: int, line: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o644)
    try:
        if os.write(descriptor, line) != len(line):
            raise OSError("a short write")
    finally:
        os.close(descriptor)


def _perform(root: Path, operation: Operation) -> None:
    path, temporary = root / operation.name, root / f"tmp-{operation.id}"
    if operation.kind in ("append", "overwrite"):
        _write(path, os.O_APPEND if operation.kind == "append" else os.O_TRUNC, operation.line)
    elif operation.kind == "rename":
        _write(temporary, os.O_EXCL, operation.line)
        temporary.replace(path)
    elif operation.kind == "link":
        _write(temporary, os.O_EXCL, operation.line)
        try:
            os.link(temporary, path)
        finally:
            temporary.unlink()
    elif operation.kind == "delete":
        path.unlink()
    else:
        with contextlib.suppress(FileNotFoundError):
            operation.seen = path.read_bytes()


def perform(root: Path, operation: Operation) -> Operation:
    operation.start = time.monotonic()
    try:
        _perform(root, operation)
    except OSError as error:
        operation.error = error
    operation.end = time.monotonic()
    return operation


def run_node(
    root: Path, node: str, seed: int, count: int, guard: NameGuard | None, large: bool = False
) -> list[Operation]:
    """Performs `count` random operations through one mount, one after another.

    With `large`, each file that is written whole is large enough to be uploaded in parts.
    """
    rng = random.Random(f"{seed} {node}")
    history = []
    for number in range(count):
        (kind,) = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        name = rng.choice(NAMES if kind in ("append", "read") else NAMES[1:])
        word = f"{node}{seed}.{number}"
        padding = (word * 9000)[: 10 if name == "log" else rng.choice(_SIZES)]
        if large and kind in ("overwrite", "rename", "link"):
            padding = word * (LARGE // len(word))
        operation = Operation(word, kind, name, f"{word} {padding}\n".encode())
        with guard.enter(operation) if guard else contextlib.nullcontext():
            history.append(perform(root, operation))
    return history


def _check_read(read: Operation, changes: list[Operation]) -> Iterator[str]:
    by_line = {change.line: change for change in changes if change.kind != "delete"}
    lines = (read.seen or b"").splitlines(keepends=True)
    if any(line not in by_line for line in lines):
        yield "mixed: a line is not one that was written to this name"
        return
    shown = [by_line[line] for line in lines]
    ids = {write.id for write in shown}
    if len(ids) < len(shown):
        yield "doubled: a line is there twice"
    if any(write.kind != "append" for write in shown[1:]):
        yield "mixed: a whole file's line follows another line"

    earlier = [change for change in changes if change.end < read.start and not change.error]
    # A write may be missing only if something that can have come after it has replaced the file. An
    # overwrite that failed may have got as far as emptying the file.
    first = shown[0] if shown else None
    replacers = [first] if first and first.kind in ("overwrite", "rename") else []
    if not replacers or replacers[0].error:
        replacers += [
            change
            for change in changes
            if change.start < read.end
            and (change.kind == "delete" or (change.kind == "overwrite" and change.error))
        ]
    replaced_until = max((change.end for change in replacers), default=0)
    for write in earlier:
        if write.kind != "delete" and write.id not in ids and write.start > replaced_until:
            yield f"lost: {write}"

    replaced_at = max(
        (change.start for change in earlier if change.kind not in ("append", "link")), default=0
    )
    for write in shown:
        if not write.error and write.end < replaced_at:
            yield f"brought back after it was replaced or removed: {write}"


def violations(history: list[Operation]) -> list[str]:
    """Every way in which a successful read contradicts the changes that were acknowledged."""
    found = []
    for name in NAMES:
        operations = [operation for operation in history if operation.name == name]
        changes = [operation for operation in operations if operation.kind != "read"]
        for read in operations:
            if read.kind == "read" and not read.error:
                found += [f"{name}: {read}: {problem}" for problem in _check_read(read, changes)]
    return found
