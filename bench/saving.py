"""Uploading one large file to MinIO, through a mount or with rclone."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import warm
from datasets import LARGE
from harness.mount import Mount, s3_environment
from harness.process import run
from harness.servers.minio import Bucket, Minio
from measure import Sample, Stopwatch, Turn, touch_memory
from origins import BUCKET, Origin
from systems import program, rclone_environment
from workspace import Workspace

# Turns off rclone's whole-file checksum, and every request except those of the upload itself.
_COPY_FLAGS = ["--s3-disable-checksum", "--ignore-checksum", "--no-check-dest", "--s3-no-head"]
_COPY_FLAGS += ["--s3-no-check-bucket"]
_COPY_FLAGS += ["--s3-use-unsigned-payload=true"]
_COPY_SETTINGS = (4, "5M"), (4, "64M"), (16, "16M")  # Parts at once, and their size.


def rclone_copy(source: Path, parts: int, part_size: str) -> list[str]:
    sizes = [f"--s3-upload-concurrency={parts}", f"--s3-chunk-size={part_size}"]
    return [program("rclone"), "copy", str(source), f"s3:{BUCKET}", *_COPY_FLAGS, *sizes]


class Destination:
    def __init__(self, workspace: Workspace, minio: Minio) -> None:
        ((self.name, self.size),) = workspace.sizes(LARGE).items()
        self.workspace = workspace
        self.bucket: Bucket = minio.bucket(BUCKET)
        self.origin = Origin(minio.address, minio.credentials, (minio.pid,))

    def time(self, command: Sequence[str]) -> Sample:
        """The command must have put the file into the bucket by the time that it exits."""
        warm.load(self.workspace, LARGE)
        os.sync()
        touch_memory(2 * self.size)
        watch = Stopwatch(self.origin.pids)
        run(*command, env=rclone_environment(self.origin))
        sample = watch.stop(self.size)
        if self.bucket.listing()[self.name][0] != self.size:
            raise RuntimeError(f"{command[0]} left a short file")
        self.bucket.delete(self.name)
        return sample


@contextlib.contextmanager
def in_minio(workspace: Workspace) -> Iterator[Destination]:
    minio = Minio(workspace.directory / "saving-minio")
    try:
        minio.start()
        yield Destination(workspace, minio)
    finally:
        minio.stop()


def through_mount(to: Destination) -> Turn:
    def turn(_seed: int) -> Sample:
        directory = to.workspace.directory / "saving"
        env = s3_environment(to.origin.endpoint, to.origin.credentials)
        mount = Mount(directory, f"s3://{BUCKET}/", ["--writable"], env)
        try:
            mount.start()
            source = to.workspace.path(LARGE) / to.name
            return to.time(["dd", f"if={source}", f"of={mount.path / to.name}", "bs=4M"])
        finally:
            mount.kill()
            shutil.rmtree(directory)

    return turn


def by_rclone(to: Destination) -> Turn:
    """`rclone copy`, at the fastest of several settings."""
    copies = [rclone_copy(to.workspace.path(LARGE), *setting) for setting in _COPY_SETTINGS]
    best = max(copies, key=lambda copy: to.time(copy).rate)
    print(f"rclone copy is best with {' '.join(best[-2:])}", flush=True)
    return lambda _: to.time(best)
