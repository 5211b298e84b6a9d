"""Owners, modes and links of a `file://` source, as `warmset mount` shows and enforces them."""

import errno
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from harness.process import as_user, run, wait_for
from harness.workloads.reading import read_from_server

ALICE, BOB, TEAM = 2001, 2002, 3000


def own(path, uid, gid, mode):
    os.chown(path, uid, gid)
    path.chmod(mode)


def access(path):
    status = path.lstat()
    return status.st_uid, status.st_gid, status.st_mode


def everything(directory):
    return [directory, *sorted(directory.rglob("*"))]


@pytest.fixture
def share(tmp_path):
    """Alice's directory, with files for everybody, for her team, and for her alone."""
    root = tmp_path / "share"
    for directory in ("team", "empty"):
        (root / directory).mkdir(parents=True)
    for name, mode in {"public": 0o644, "private": 0o600, "team/notes": 0o644}.items():
        (root / name).write_text(name)
        own(root / name, ALICE, TEAM, mode)
    (root / "link").symlink_to("private")
    os.lchown(root / "link", BOB, BOB)
    own(root / "team", ALICE, TEAM, 0o2750)
    own(root / "empty", BOB, BOB, 0o700)
    own(root, ALICE, TEAM, 0o755)
    return root


@pytest.fixture
def publish():
    """`publish(mounted)` shows a mount where other users can reach it, unlike tmp_path."""
    with tempfile.TemporaryDirectory() as directory:

        def bind(mounted):
            run("mount", "--bind", mounted.path, directory)
            return Path(directory)

        yield bind
        run("umount", "--lazy", directory, check=False)


def test_the_share_is_shown_as_it_is_and_left_as_it_was(share, mount):
    paths = everything(share)

    def snapshot():
        times = [(s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.lstat, paths)]
        return times, [access(path) for path in paths], (share / "public").stat().st_atime_ns

    os.utime(share / "public", (1_000_000_000, 1_500_000_000))
    before = snapshot()
    mounted = mount(f"file://{share}", "--set", "uid=1", "--set", "file-mode=0777")
    assert "3 files" in mounted.command("prewarm").stdout
    assert [access(path) for path in everything(mounted.path)] == before[1]
    assert (mounted.path / "public").stat().st_mtime == 1_500_000_000
    mounted.command("refresh")
    mounted.stop()
    shutil.rmtree(mounted.cache_dir)
    assert snapshot() == before
    assert everything(share) == paths


def test_another_users_file_is_refused_cold_and_warm(share, mount, publish):
    mounted = mount(f"file://{share}")
    root = publish(mounted)
    for _ in ("cold", "warm"):
        for name in ("private", "link", "team/notes"):
            assert as_user(BOB, (root / name).read_bytes) == errno.EACCES
            assert as_user(ALICE, (root / name).read_bytes) == 0
        assert as_user(BOB, (root / "public").read_bytes) == 0
        assert as_user(BOB, (root / "team/notes").read_bytes, groups=[TEAM]) == 0
        mounted.command("prewarm")


def test_a_files_new_owner_or_mode_shows_after_a_refresh(share, mount, publish):
    mounted = mount(f"file://{share}")
    root = publish(mounted)
    assert as_user(BOB, (root / "public").read_bytes) == 0
    assert as_user(BOB, (root / "private").read_bytes) == errno.EACCES

    own(share / "public", ALICE, TEAM, 0o600)
    own(share / "private", BOB, BOB, 0o600)
    mounted.command("refresh")
    assert as_user(BOB, (root / "public").read_bytes) == errno.EACCES
    assert as_user(BOB, (root / "private").read_bytes) == 0


def test_a_new_directory_mode_applies_to_open_handles_with_no_refetch(share, mount, publish):
    mounted = mount(f"file://{share}")
    root = publish(mounted)
    mounted.command("prewarm")
    fetched = mounted.status()["origin_bytes"]
    inodes = [path.lstat().st_ino for path in everything(root)]
    team = os.open(root / "team", os.O_PATH)

    def read_notes():
        os.open("notes", os.O_RDONLY, dir_fd=team)

    assert as_user(BOB, read_notes, groups=[TEAM]) == 0
    assert as_user(BOB, lambda: os.listdir(root)) == 0

    own(share / "team", ALICE, TEAM, 0o700)
    own(share, ALICE, TEAM, 0o711)
    mounted.command("refresh")
    assert as_user(BOB, read_notes, groups=[TEAM]) == errno.EACCES
    assert as_user(BOB, lambda: os.listdir(root)) == errno.EACCES
    assert os.readlink(f"/proc/self/fd/{team}") == str(root / "team")
    os.close(team)

    assert [path.lstat().st_ino for path in everything(root)] == inodes
    assert read_from_server(root / "team/notes") == b"team/notes"
    assert mounted.status()["origin_bytes"] == fetched


def test_modes_are_enforced_after_the_index_is_lost(share, mount, publish):
    mounted = mount(f"file://{share}")
    root = publish(mounted)
    assert as_user(BOB, (root / "team/notes").read_bytes, groups=[TEAM]) == 0
    own(share / "team", ALICE, TEAM, 0o700)
    server = mounted.server_pid()
    (stamp,) = mounted.cache_dir.glob("index/*/format")
    stamp.rename(stamp.with_name("damaged"))
    os.kill(server, signal.SIGKILL)
    mounted.server_pid(other_than=server)

    wait_for("the new index", lambda: access(root / "team") == access(share / "team"))
    assert as_user(BOB, (root / "team/notes").read_bytes, groups=[TEAM]) == errno.EACCES
    assert as_user(ALICE, (root / "team/notes").read_bytes) == 0


def test_links_stay_links_and_the_server_follows_none(tmp_path, mount):
    hub, outside = tmp_path / "hub", tmp_path / "outside"
    for directory in (hub / "blobs", hub / "snapshots/main", outside):
        directory.mkdir(parents=True)
    (hub / "blobs/1a").write_bytes(b"weights")
    (hub / "blobs/2b").write_bytes(b"retrained")
    (outside / "other").write_bytes(b"not part of the source")
    links = {
        "snapshots/main/model.bin": "../../blobs/1a",
        "snapshots/main/dangling": "../../blobs/gone",
        "snapshots/latest": "main",
        "loop": "loop",
        "up": "../outside/other",
        "absolute": str(outside),
    }
    for name, target in links.items():
        (hub / name).symlink_to(target)
    mounted = mount(f"file://{hub}")
    root = mounted.path

    assert {name: os.readlink(root / name) for name in links} == links
    assert (root / "loop").lstat().st_size == len("loop")
    assert (root / "snapshots/latest/model.bin").read_bytes() == b"weights"
    for name in ("snapshots/main/dangling", "up"):
        with pytest.raises(FileNotFoundError):
            (root / name).read_bytes()
    mounted.command("prewarm")
    status = mounted.status()
    assert (status["files"], status["cached_files"], status["origin_bytes"]) == (2, 2, 16)

    def reads_again_without_the_server():
        model = root / "snapshots/latest/model.bin"
        model.read_bytes()
        os.kill(server := mounted.server_pid(), signal.SIGSTOP)
        try:
            return run("timeout", "-sKILL", "20", "cat", model, check=False).stdout == "weights"
        finally:
            os.kill(server, signal.SIGCONT)

    # The kernel may reclaim a cached page at any time, so it gets a second try.
    assert reads_again_without_the_server() or reads_again_without_the_server()

    (hub / "snapshots/main/model.bin").unlink()
    (hub / "snapshots/main/model.bin").symlink_to("../../blobs/2b")
    mounted.command("refresh")
    assert (root / "snapshots/latest/model.bin").read_bytes() == b"retrained"
