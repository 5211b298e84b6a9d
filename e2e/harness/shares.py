"""Folders that stand in for a shared file system on a node."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness.cluster import Cluster
from harness.content import content


@contextlib.contextmanager
def share(cluster: Cluster, node: int, path: str) -> Iterator[Path]:
    """Mounts a new folder at `path` on the node, under the running sidecar."""
    folder = cluster.node_root(node) / f"exports{path}"
    folder.mkdir(parents=True)
    cluster.node_exec(node, "mount", "--mkdir", "--bind", f"/exports{path}", path)
    try:
        yield folder
    finally:
        cluster.node_exec(node, "umount", "--lazy", path)
        (cluster.node_root(node) / path[1:]).rmdir()
        shutil.rmtree(folder)


def put(folder: Path, name: str, size: int, owner: int) -> None:
    """A file that only its owner may read. `name` starts with its folder in the volume."""
    file = folder / name.partition("/")[2]
    file.write_bytes(content(name, size))
    file.chmod(0o600)
    os.chown(file, owner, owner)
