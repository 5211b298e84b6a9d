"""What the rows of one run share: datasets on the disk, and mounts that are warm."""

import contextlib
import os
from pathlib import Path

import origins
from datasets import Dataset
from harness.epochs import read_epoch
from harness.process import run
from origins import Origin
from sides import MOUNTERS, OURS, Side


class Stage(contextlib.ExitStack):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.local = run("findmnt", "-no", "FSTYPE", "--target", directory).stdout.split()[-1]
        self._sizes: dict[Dataset, dict[str, int]] = {}
        self._origins: dict[tuple[Dataset, str], Origin] = {}
        self._warm: dict[tuple[Dataset, str], Side] = {}

    def path(self, dataset: Dataset) -> Path:
        path = self.directory / dataset.name
        if not path.exists():
            path.mkdir()
            dataset.write(path)
            os.sync()  # Dirty pages cannot be dropped.
        return path

    def sizes(self, dataset: Dataset) -> dict[str, int]:
        if dataset not in self._sizes:
            found = run("find", self.path(dataset), "-type", "f", "-printf", "%P %s\n").stdout
            lines = (line.split() for line in sorted(found.splitlines()))
            self._sizes[dataset] = {name: int(size) for name, size in lines}
        return self._sizes[dataset]

    def warm(self, dataset: Dataset, name: str) -> Side:
        """The side of that name, which a first turn leaves warm. Ours is prewarmed and checked."""
        if name == self.local:
            return Side(self.path(dataset))
        if (dataset, name) not in self._warm:
            origin = self.enter_context(origins.served(self.path(dataset), dataset.warm_delay_ms))
            side = self.enter_context(
                MOUNTERS[name](self.directory / f"{dataset.name}-{name}", origin)
            )
            if side.mount:  # Restarted, so that nothing lingers in the server's memory.
                side.mount.command("prewarm")
                side.mount.stop()
                side.mount.start()
                side = Side(side.root, side.cache_dir, side.mount.server_pid(), side.mount)
            if name == OURS and dataset.seeded:
                read_epoch(side.root)
            os.sync()
            self._origins[dataset, name], self._warm[dataset, name] = origin, side
        return self._warm[dataset, name]

    def requests(self, dataset: Dataset, name: str) -> int:
        """How many a warm side has made of its origin."""
        origin = self._origins.get((dataset, name))
        return origin.requests() if origin else 0
