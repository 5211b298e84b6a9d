"""The behaviour of a writable mount that is the same on every kind of origin."""

import contextlib
import errno
import mmap
import os
import shutil
import stat
import subprocess
import time
import zipfile

import pytest

from harness.content import content
from harness.process import wait_for
from harness.servers.destinations import InHdfs, InShare, split_recovered, tree_of
from harness.workloads import model
from harness.workloads.kills import kill_server, kills
from harness.workloads.reading import read_from_server


def errno_of(action, *args):
    with pytest.raises(OSError) as raised:  # noqa: PT011
        action(*args)
    return raised.value.errno


@pytest.mark.parametrize(
    ("seed", "replay", "steps"),
    [
        (1, "auto", 300),
        pytest.param(2, "own", 300, marks=pytest.mark.extended),
        *(
            pytest.param(n, how, 5000, marks=[pytest.mark.soak, pytest.mark.timeout(3600)])
            for n, how in ((3, "auto"), (4, "own"))
        ),
    ],
)
def test_random_changes_and_crashes_match_a_local_directory(
    destination, writable_mount, tmp_path, seed, replay, steps
):
    local = tmp_path / "local"
    local.mkdir()
    data = writable_mount("--replay", replay)
    with kills(data, seed, max_interval=0.3) as pauses:
        while len(pauses) < 10:
            model.compare(local, data.path, seed, steps)
            seed += 100
    assert tree_of(data.path) == tree_of(local)
    with contextlib.suppress(TimeoutError):  # The assertion says what differs.
        wait_for("leftovers to be cleared", lambda: destination.tree() == tree_of(local), 30)
    assert destination.tree() == tree_of(local)
    assert tree_of(writable_mount().path) == tree_of(local)


def test_a_temporary_file_replaces_its_target_at_once_through_kills(destination, writable_mount):
    data = writable_mount()
    target, temporary = data.path / "state", data.path / "state.tmp"
    target.write_bytes(b"old")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    for step in (
        lambda: os.write(descriptor, b"new"),
        lambda: os.fchmod(descriptor, 0o640),
        lambda: os.close(descriptor),
    ):
        kill_server(data)
        step()
        assert destination.tree()["state"] == b"old"
    kill_server(data)
    temporary.replace(target)
    kill_server(data)
    assert destination.tree() == {"state": b"new"}
    assert (read_from_server(target), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o640)


def test_a_header_can_be_patched_and_a_mapping_written(destination, writable_mount, tmp_path):
    data = writable_mount()
    for directory in data.path, tmp_path:
        with zipfile.ZipFile(directory / "a.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo("big"), content("big", 3_000_000))
        with zipfile.ZipFile(directory / "a.zip", "a") as archive:
            archive.writestr(zipfile.ZipInfo("more"), b"more")
    assert destination.tree() == {"a.zip": (tmp_path / "a.zip").read_bytes()}

    with (data.path / "a.zip").open("r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    mapping[:2] = b"pk"
    mapping.close()
    wait_for("the mapping's bytes", lambda: destination.tree()["a.zip"].startswith(b"pk"))


def test_another_node_sees_a_renamed_directory_at_once_and_can_remove_it(
    destination, writable_mount
):
    first, second = writable_mount(), writable_mount()
    assert not (second.path / "step-1").exists()
    (first.path / "tmp/rank0").mkdir(parents=True)
    (first.path / "tmp/rank0/shard").write_bytes(b"zero")
    (second.path / "tmp/shard1").write_bytes(b"one")
    (first.path / "tmp").rename(first.path / "step-1")

    assert (second.path / "step-1/rank0/shard").read_bytes() == b"zero"
    assert (first.path / "step-1/shard1").read_bytes() == b"one"
    assert os.listdir(second.path) == ["step-1"]
    (second.path / "step-1/late").write_bytes(b"late")
    shutil.rmtree(first.path / "step-1")
    assert destination.tree() == {}


def test_two_nodes_never_mix_their_bytes(destination, writable_mount):
    nodes = writable_mount(), writable_mount()
    versions = [content("file", 20 << 20, version=number) for number in range(2)]
    script = 'for _ in 1 2 3; do dd of="$0" if="$1" bs=1M conv=notrunc status=none; done'
    (nodes[0].path / "file").write_bytes(versions[0])
    writers = []
    for data, version in zip(nodes, versions, strict=True):
        source = data.path.parent / "version"
        source.write_bytes(version)
        writers.append(subprocess.Popen(["sh", "-c", script, data.path / "file", source]))
    for writer in writers:
        writer.wait()  # One may be told that the file was replaced under it.
    for data in nodes:
        data.command("sync")
    stored, _ = split_recovered(destination.tree())
    assert stored in [{"file": version} for version in versions]


def test_appending_starts_from_what_another_node_wrote(destination, writable_mount):
    first, second = writable_mount(), writable_mount()
    for data, line in (first, b"1"), (second, b"2"), (first, b"3"):
        with (data.path / "log").open("ab") as log:
            log.write(line)
    assert destination.tree() == {"log": b"123"}


def test_a_file_that_stays_open_is_uploaded_at_its_interval(destination, writable_mount):
    data = writable_mount("--set", "upload-interval=1s")
    with (data.path / "events").open("ab", buffering=0) as events:
        for sent in b"a", b"ab", b"abc":
            events.write(sent[-1:])
            wait_for("the record", lambda sent=sent: destination.tree().get("events") == sent)


def test_what_was_written_is_warm_after_a_rename_and_a_change_of_time(writable_mount):
    data = writable_mount()
    (data.path / "tmp").mkdir()
    (data.path / "tmp/shard").write_bytes(content("shard", 5_000_000))
    changes = [
        lambda: None,
        lambda: (data.path / "tmp/shard").rename(data.path / "tmp/model"),
        lambda: os.utime(data.path / "tmp/model", (1, 1_500_000_000)),
        lambda: (data.path / "tmp").rename(data.path / "done"),
    ]
    for change in changes:
        change()
        wait_for("it to be cached", lambda: data.status()["cached_bytes"] == 5_000_000)
    data.command("refresh")
    assert read_from_server(data.path / "done/model") == content("shard", 5_000_000)
    assert (data.path / "done/model").stat().st_mtime == 1_500_000_000
    assert data.status()["origin_bytes"] == 0


def test_uploads_obey_the_bandwidth_limit(destination, writable_mount):
    data = writable_mount(bandwidthPerNode="16Mi")
    began = time.monotonic()
    (data.path / "big").write_bytes(content("big", 33 << 20))
    assert time.monotonic() - began > 1.9  # A floor, which a slow machine cannot break.
    assert destination.tree() == {"big": content("big", 33 << 20)}


def test_what_an_origin_cannot_do_is_refused(destination, writable_mount):
    root = writable_mount().path
    (root / "file").write_bytes(b"x")
    (root / "full").mkdir()
    (root / "full/inside").touch()
    assert errno_of(os.mkfifo, root / "pipe") == errno.EPERM
    assert errno_of(os.chmod, root / "file", 0o4755) == errno.EPERM
    assert errno_of(os.setxattr, root / "file", "user.a", b"b") == errno.EOPNOTSUPP
    assert errno_of(os.rmdir, root / "full") == errno.ENOTEMPTY
    assert errno_of((root / ("n" * 256)).touch) == errno.ENAMETOOLONG
    if not isinstance(destination, InShare):
        assert errno_of((root / os.fsdecode(b"\xff")).touch) == errno.EINVAL
    if isinstance(destination, InHdfs):
        assert errno_of(os.symlink, "file", root / "link") == errno.EPERM
        assert errno_of(os.chown, root / "file", 7, 7) == errno.EPERM
        assert errno_of((root / "a:b").touch) == errno.EINVAL
    assert destination.tree() == {"file": b"x", "full": None, "full/inside": b""}


def test_a_directory_with_another_nodes_file_cannot_be_removed(destination, writable_mount):
    first, second = writable_mount(), writable_mount()
    (first.path / "directory").mkdir()
    (first.path / "other").mkdir()
    (second.path / "directory/theirs").write_bytes(b"x")
    assert errno_of(os.rmdir, first.path / "directory") == errno.ENOTEMPTY
    assert errno_of(os.rename, first.path / "other", first.path / "directory") == errno.ENOTEMPTY
    assert destination.tree() == {"directory": None, "directory/theirs": b"x", "other": None}
