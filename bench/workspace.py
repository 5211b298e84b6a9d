"""What the rows of one run share: datasets on the disk, and mounts that are warm."""

import contextlib
import os
from pathlib import Path

import origins
from datasets import Dataset
from harness.epochs import read_epoch
from harness.process import run
from origins import Origin
from systems import MOUNTERS, SCRATCH, VARIANTS, System


class Workspace(contextlib.ExitStack):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.local = run("findmnt", "-no", "FSTYPE", "--target", directory).stdout.split()[-1]
        self._sizes: dict[Dataset, dict[str, int]] = {}
        self._origins: dict[tuple[Dataset, str], Origin] = {}
        self._warm: dict[tuple[Dataset, str], System] = {}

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

    def warm(self, dataset: Dataset, name: str) -> System:
        """The named system, mounted on `dataset`.

        warmset is prewarmed and verified here. The others are warmed by their first turn.
        """
        if name == self.local:
            return System(self.path(dataset))
        if (dataset, name) not in self._warm:
            origin = self.enter_context(
                origins.served(self.path(dataset), origins.Network(dataset.warm_delay_ms))
            )
            mounter = (MOUNTERS | VARIANTS)[name]
            system = self.enter_context(mounter(self.directory / f"{dataset.name}-{name}", origin))
            if system.mount:  # Restarted, so that nothing lingers in the server's memory.
                system.mount.command("prewarm")
                system.mount.stop()
                system.mount.start()
                system = System(
                    system.root, system.cache_dir, system.mount.server_pid(), system.mount
                )
            if system.mount and dataset.seeded:
                read_epoch(system.root)
            if name == SCRATCH:  # An empty layer would cost reads less.
                (system.root / "written").touch()
            os.sync()
            self._origins[dataset, name], self._warm[dataset, name] = origin, system
        return self._warm[dataset, name]

    def requests(self, dataset: Dataset, name: str) -> int:
        """The number of requests that the named system has sent to its origin."""
        origin = self._origins.get((dataset, name))
        return origin.requests() if origin else 0
