"""Writes fixtures with commit c08ba6e: `./dev run python -m compat.write_fixtures NAME...`.

The checked-in ones are the record of version 1. Write them again only to add a case, and never to
make a failing test pass. It needs root.
"""

import argparse
import contextlib
import json
import os
import sys
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from compat import wire
from compat.release import NAME, released_chart, released_program, released_source
from compat.saved_state import (
    DATASET,
    FIXTURES,
    RENAME_PARENTS,
    RENAMED,
    UNSENT,
    VOLUME_BUCKET,
    FixedOrigin,
    attributes,
    fixed_origin,
)
from harness.kube.cluster import BRIDGE_IP, Cluster
from harness.kube.tenant import Tenant, claim
from harness.process import WARMSET, run, run_main, wait_for
from harness.servers.minio import Minio
from harness.servers.proxy import Reply, Request, s3_error

_HEADING = f"# Written from commit {NAME} by compat/write_fixtures.py. Do not edit it.\n"
_BOOT_ID = "00000000-0000-4000-8000-000000000001\n"


def _pack(name: str, directory: Path, *members: str) -> None:
    def normalize(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return None if member.name.endswith("lock.mdb") else member  # It has process ids.

    with tarfile.open(FIXTURES / f"{name}.tar.xz", "w:xz") as archive:
        for member in members:
            archive.add(directory / member, member, filter=normalize)


@contextlib.contextmanager
def _origin(directory: Path) -> Iterator[FixedOrigin]:
    minio = Minio(directory / "minio")
    minio.start()
    try:
        with fixed_origin(minio) as origin:
            yield origin
    finally:
        minio.stop()


def _write_cache(directory: Path) -> None:
    """An index and a store, from one mount that loaded DATASET and was stopped."""
    with _origin(directory) as origin:
        origin.fill(DATASET)
        with origin.mount(directory) as volume:
            volume.command("prewarm")
            (directory / "attributes.json").write_text(json.dumps(attributes(volume.path)))
            volume.stop()
    _pack("index", directory, "cache/index", "attributes.json")
    _pack("store", directory, "cache/warmset-store")


def _write_staging(directory: Path) -> None:
    """The staging directory, index and origin of a mount that was killed, as by a power cut."""
    # A staged file records the boot id. This one is not the machine's, nor that of any test run.
    (directory / "boot_id").write_text(_BOOT_ID)
    run("mount", "--bind", directory / "boot_id", "/proc/sys/kernel/random/boot_id")

    killed = threading.Event()
    stalled: set[str] = set()
    stalled_steps = {("PUT", "copying/done"), ("DELETE", "deleting/tmp")}

    def interfere(request: Request) -> Reply | None:
        if request.method == "PUT" and request.key in UNSENT:
            return s3_error(403, "AccessDenied")
        parent, _, name = request.key.rpartition("/")
        if (request.method, parent) in stalled_steps and name in list(RENAMED)[3:]:
            stalled.add(parent)
            killed.wait()
            raise ConnectionError
        return None

    def half_done() -> bool:
        keys = origin.objects().keys()
        first = list(RENAMED)[:3]
        return len(stalled) == 2 and all(
            f"copying/done/{name}" in keys and f"deleting/tmp/{name}" not in keys for name in first
        )

    with _origin(directory) as origin, ThreadPoolExecutor() as threads:
        before = {f"{p}/tmp/{name}": data for p in RENAME_PARENTS for name, data in RENAMED.items()}
        origin.fill(before | {"replaced.bin": b"the old contents"})
        origin.hook = interfere
        try:
            with origin.mount(directory, "--writable") as volume:
                wait_for("the listing", lambda: volume.status()["listed"])
                for name, data in UNSENT.items():
                    with contextlib.suppress(PermissionError):
                        (volume.path / name).write_bytes(data)
                wait_for("unsent files", lambda: volume.status()["unsent_files"] == len(UNSENT))
                for parent in (volume.path / name for name in RENAME_PARENTS):
                    threads.submit(os.rename, parent / "tmp", parent / "done")
                wait_for("both renames to be half done", half_done)
        finally:
            killed.set()
        for key, data in origin.objects().items():
            (directory / "origin" / key).parent.mkdir(parents=True, exist_ok=True)
            (directory / "origin" / key).write_bytes(data)
    run("umount", "/proc/sys/kernel/random/boot_id")
    _pack("staging", directory, "cache/index", "cache/warmset-staging", "origin")


def _write_volume(_: Path) -> None:
    """A PersistentVolume, from a new cluster, or from an empty one that WARMSET_CLUSTER names."""
    kept = os.environ.get("WARMSET_CLUSTER")
    cluster = Cluster(kept or f"compat-{os.getpid()}")
    with contextlib.nullcontext() if kept else cluster.throwaway():
        cluster.up()
        chart = released_chart(cluster, f"http://{BRIDGE_IP}:9100")  # Nothing is read from it.
        chart.install()
        tenant = Tenant(cluster, {"AWS_ACCESS_KEY_ID": "unused", "AWS_SECRET_ACCESS_KEY": "unused"})
        made = claim("data", f"s3://{VOLUME_BUCKET}/images/")
        made["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] = "node1"
        tenant.apply(made)
        tenant.kubectl("wait", "pvc/data", "--for=jsonpath={.status.phase}=Bound", "--timeout=3m")
        volume = cluster.get("pv", tenant.volume("data"))
        (FIXTURES / "volume.yaml").write_text(_HEADING + yaml.safe_dump(volume))
        tenant.kubectl("delete", "pvc", "data")
        tenant.delete_namespace()
        chart.uninstall()


def _write_wire(_: Path) -> None:
    schema = wire.read_schema(released_source())
    text = yaml.safe_dump(schema, default_flow_style=None, sort_keys=False, width=100)
    (FIXTURES / "wire.yaml").write_text(_HEADING + text)


_WRITERS = {
    "cache": _write_cache,
    "staging": _write_staging,
    "volume": _write_volume,
    "wire": _write_wire,
}


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=_WRITERS)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for name in arguments.names:
        if name in ("cache", "staging") and not arguments.child:
            # These mount, so they get a mount namespace, and a harness that runs the old program.
            env = os.environ | {"WARMSET_PROGRAM": str(released_program())}
            command = [sys.executable, "-m", "compat.write_fixtures", "--child", name]
            run("unshare", "--mount", *command, env=env)
        elif arguments.child and not WARMSET.samefile(released_program()):
            raise RuntimeError(f"{WARMSET} is not the program of {NAME}")
        else:
            with tempfile.TemporaryDirectory() as directory:
                _WRITERS[name](Path(directory))


if __name__ == "__main__":
    run_main(_main)
