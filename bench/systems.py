"""The systems that are compared: warmset and its peers, which here means rclone and s3fs.

Each is a context manager that mounts a bucket with an empty cache.
"""

import contextlib
import dataclasses
import functools
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from compat import release
from harness.mount import Mount, s3_environment
from harness.process import WARMSET, run, wait_for
from origins import BUCKET, Origin

OURS = "warmset"
RELEASED = f"warmset {release.NAME}"
SCRATCH = "warmset with scratch"
BY_LISTING = "warmset with `consistency: listing`"


@dataclasses.dataclass(frozen=True)
class System:
    root: Path  # Where the files appear.
    cache_dir: Path | None = None  # Where a cache keeps its copy of them.
    pid: int | None = None  # The process that reads that copy.
    mount: Mount | None = None  # Only for warmset.


Mounter = Callable[[Path, Origin], contextlib.AbstractContextManager[System]]


def program(name: str) -> str:
    """The path of a program from tools/conda-bench.txt."""
    return f"{os.environ['WARMSET_BENCH']}/bin/{name}"


def rclone_environment(origin: Origin) -> dict[str, str]:
    """An environment in which rclone has `origin` as the remote `s3:`."""
    settings = {"TYPE": "s3", "PROVIDER": "Minio", "ENV_AUTH": "true", "ENDPOINT": origin.endpoint}
    own = {f"RCLONE_CONFIG_S3_{key}": value for key, value in settings.items()}
    return (
        s3_environment(origin.endpoint, origin.credentials) | own | {"RCLONE_CONFIG": "/dev/null"}
    )


@contextlib.contextmanager
def warmset(
    directory: Path, origin: Origin, binary: Path = WARMSET, flags: Sequence[str] = ()
) -> Iterator[System]:
    """Mounts with default settings, except for the cache's size."""
    env = s3_environment(origin.endpoint, origin.credentials)
    mount = Mount(
        directory, f"s3://{BUCKET}/", ["--cache-size", "20Gi", *flags], env, program=binary
    )
    try:
        mount.start()
        yield System(mount.path, mount.cache_dir, mount.server_pid(), mount)
    finally:
        mount.kill()
        # The server outlives its supervisor until it has finished its writes.
        run("flock", mount.cache_dir / "warmset-store/map", "true", check=False)
        shutil.rmtree(directory)


def released(
    directory: Path, origin: Origin, flags: Sequence[str] = ()
) -> contextlib.AbstractContextManager[System]:
    return warmset(directory, origin, release.released_program(), flags)


@contextlib.contextmanager
def _peer(
    directory: Path, command: Sequence[str | Path], env: Mapping[str, str]
) -> Iterator[System]:
    for name in "mnt", "cache":
        (directory / name).mkdir(parents=True)
    with (directory / "log").open("w") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        wait_for("a peer", lambda: process.poll() is not None or os.path.ismount(directory / "mnt"))
        if process.returncode is not None:
            raise RuntimeError(f"{command[0]} exited:\n{(directory / 'log').read_text()}")
        yield System(directory / "mnt", directory / "cache", process.pid)
    finally:
        process.kill()
        process.wait()
        run("fusermount3", "-uz", directory / "mnt", check=False)
        shutil.rmtree(directory)


def rclone(
    directory: Path, origin: Origin, streams: int = 16
) -> contextlib.AbstractContextManager[System]:
    """As `rclone mount --help` advises, under "VFS Performance" and for a fast object store."""
    flags = ["--read-only", "--vfs-cache-mode=full", f"--cache-dir={directory}/cache"]
    flags += [f"--{what}=1000h" for what in ("dir-cache-time", "vfs-cache-max-age", "attr-timeout")]
    flags += ["--no-checksum", "--no-modtime", "--use-server-modtime", "--vfs-fast-fingerprint"]
    flags += [
        f"--vfs-read-chunk-streams={streams}",
        "--vfs-read-chunk-size=4M",
        "--vfs-read-ahead=256M",
    ]
    command = [program("rclone"), "mount", f"s3:{BUCKET}", str(directory / "mnt"), *flags]
    return _peer(directory, command, rclone_environment(origin))


def s3fs(
    directory: Path, origin: Origin, threads: int = 32
) -> contextlib.AbstractContextManager[System]:
    """As its manual advises, under "Performance considerations" and the options of its caches."""
    options = ["ro", f"url={origin.endpoint}", "use_path_request_style", "listobjectsv2"]
    options += [f"use_cache={directory}/cache", "kernel_cache", f"max_thread_count={threads}"]
    options += ["max_stat_cache_size=1000000", "stat_cache_expire=1000000"]
    options += ["entry_timeout=1000000", "attr_timeout=1000000"]
    command = [program("s3fs"), BUCKET, str(directory / "mnt"), "-f", "-o", ",".join(options)]
    return _peer(directory, command, s3_environment(origin.endpoint, origin.credentials))


def _streaming_rclone(directory: Path, origin: Origin) -> contextlib.AbstractContextManager[System]:
    """Only with no cache does `close` wait for the upload. A writer then cannot seek."""
    flags = ["--vfs-cache-mode=off", "--s3-upload-concurrency=32", "--s3-chunk-size=16M"]
    flags += ["--s3-disable-checksum", "--ignore-checksum", "--no-checksum", "--no-modtime"]
    flags += ["--s3-no-check-bucket", "--s3-use-multipart-etag=false"]
    flags += ["--s3-use-unsigned-payload=true"]
    command = [program("rclone"), "mount", f"s3:{BUCKET}", str(directory / "mnt"), *flags]
    return _peer(directory, command, rclone_environment(origin))


def _streaming_s3fs(directory: Path, origin: Origin) -> contextlib.AbstractContextManager[System]:
    options = [f"url={origin.endpoint}", "use_path_request_style", "listobjectsv2"]
    options += ["streamupload", "multipart_size=16", "max_thread_count=32", "max_dirty_data=-1"]
    options += ["enable_unsigned_payload", f"tmpdir={directory}/cache"]
    command = [program("s3fs"), BUCKET, str(directory / "mnt"), "-f", "-o", ",".join(options)]
    return _peer(directory, command, s3_environment(origin.endpoint, origin.credentials))


PEERS: dict[str, Mounter] = {"rclone": rclone, "s3fs": s3fs}
MOUNTERS: dict[str, Mounter] = {OURS: warmset, **PEERS}
VARIANTS: dict[str, Mounter] = {
    RELEASED: released,
    SCRATCH: functools.partial(warmset, flags=["--set", "scratch=1Gi"]),
}
# Where each connection is limited, the peers get about as many as warmset takes.
FOR_A_CLOUD: dict[str, Mounter] = {
    OURS: warmset,
    "rclone": functools.partial(rclone, streams=128),
    "s3fs": functools.partial(s3fs, threads=128),
}
WRITABLE: dict[str, Mounter] = {
    OURS: functools.partial(warmset, flags=["--writable"]),
    BY_LISTING: functools.partial(warmset, flags=["--writable", "--set", "consistency=listing"]),
    RELEASED: functools.partial(released, flags=["--writable"]),
    "rclone": _streaming_rclone,
    "s3fs": _streaming_s3fs,
}
