"""Directories that stand in for a shared file system on a node."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness.content import content
from harness.kube.cluster import Cluster


@contextlib.contextmanager
def share(cluster: Cluster, node: int, path: str) -> Iterator[Path]:
    """Mounts a new directory at `path` on the node, under the running sidecar."""
    directory = cluster.node_root(node) / f"exports{path}"
    directory.mkdir(parents=True)
    cluster.node_exec(node, "mount", "--mkdir", "--bind", f"/exports{path}", path)
    try:
        yield directory
    finally:
        cluster.node_exec(node, "umount", "--lazy", path)
        (cluster.node_root(node) / path[1:]).rmdir()
        shutil.rmtree(directory)


def put(directory: Path, name: str, size: int, owner: int) -> None:
    """A file that only its owner may read. `name` starts with its directory in the volume."""
    file = directory / name.partition("/")[2]
    file.write_bytes(content(name, size))
    file.chmod(0o600)
    os.chown(file, owner, owner)
