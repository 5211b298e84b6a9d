"""Mounts for a pod with `hostUsers: false`, which a runtime maps to the pod's user ids."""

import contextlib
import ctypes
import os
import struct
import subprocess
from pathlib import Path

import pytest

from harness.process import run, wait_for
from harness.servers.destinations import InBucket, InShare, writable_flags

FIRST_ID = 100_000  # The host's id for the pod's root.

# The same numbers on x86-64 and arm64.
OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442
AT_FDCWD, AT_EMPTY_PATH, OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH, MOUNT_ATTR_IDMAP = (
    -100,
    0x1000,
    1,
    4,
    1 << 20,
)


def syscall(*args):
    arguments = [ctypes.c_long(a) if isinstance(a, int) else a for a in args]
    result = ctypes.CDLL(None, use_errno=True).syscall(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@contextlib.contextmanager
def id_mapped(source, target):
    target.mkdir()
    with contextlib.ExitStack() as stack:
        holder = stack.enter_context(
            subprocess.Popen(["unshare", "--user", "cat"], stdin=subprocess.PIPE)
        )
        process = Path(f"/proc/{holder.pid}")
        wait_for("the namespace", lambda: not (process / "uid_map").read_text())
        for name in "uid_map", "gid_map":
            (process / name).write_text(f"0 {FIRST_ID} 65536")
        users = stack.enter_context((process / "ns/user").open())
        tree = syscall(OPEN_TREE, AT_FDCWD, bytes(source), OPEN_TREE_CLONE | os.O_CLOEXEC)
        stack.callback(os.close, tree)
        change = struct.pack("4Q", MOUNT_ATTR_IDMAP, 0, 0, users.fileno())
        syscall(MOUNT_SETATTR, tree, b"", AT_EMPTY_PATH, change, len(change))
        syscall(MOVE_MOUNT, tree, b"", AT_FDCWD, bytes(target), MOVE_MOUNT_F_EMPTY_PATH)
    try:
        yield target
    finally:
        run("umount", "--lazy", target)


def as_pod_user(uid, script):
    ids = [f"--reuid={FIRST_ID + uid}", f"--regid={FIRST_ID + uid}", "--clear-groups"]
    return run("setpriv", *ids, "sh", "-ec", script, check=False)


def test_a_mapped_mount_shows_and_enforces_the_pods_own_ids(mount, bucket, public_directory):
    bucket.put("file", b"private")
    data = mount(bucket.url(), "--set=uid=1000", "--set=file-mode=0400")
    data.path.stat()
    with id_mapped(data.path, public_directory / "mapped") as mapped:
        assert (mapped / "file").stat().st_uid == FIRST_ID + 1000
        assert as_pod_user(1000, f"cat {mapped}/file").stdout == "private"
        assert "Permission denied" in as_pod_user(1001, f"cat {mapped}/file").stderr


def test_a_pod_writes_to_a_bucket_through_a_mapped_mount(
    mount, bucket, minio, tmp_path, public_directory
):
    destination = InBucket(bucket, minio.endpoint)
    data = mount(destination.url, *writable_flags(tmp_path, destination.origin))
    data.path.stat()
    with id_mapped(data.path, public_directory / "mapped") as mapped:
        script = (
            f"cd {mapped}; mkdir d; echo 1 >d/new; echo 2 >>d/new; chmod 600 d/new; mv d/new d/log"
        )
        assert as_pod_user(1000, script).stderr == ""
    assert destination.tree() == {"d": None, "d/log": b"1\n2\n"}
    assert (data.path / "d/log").stat().st_uid == 1000


def test_a_writable_share_cannot_be_mapped(mount, tmp_path, public_directory):
    """The kernel would stop saying who makes each change, and the share must know that."""
    (public_directory / "share").mkdir()
    (public_directory / "share/file").touch()
    destination = InShare(public_directory / "share")
    data = mount(destination.url, *writable_flags(tmp_path, destination.origin))
    data.path.stat()
    with (
        pytest.raises(OSError, match="Invalid argument"),
        id_mapped(data.path, tmp_path / "mapped"),
    ):
        pass
