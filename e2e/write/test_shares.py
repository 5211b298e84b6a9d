"""File ownership and permissions when several users write to a `file://` source."""

import errno
import os
import tempfile
from pathlib import Path

import pytest

from harness.process import as_user
from harness.servers.destinations import InShare, writable_flags

ALICE, BOB, TEAM, READER = 2001, 2002, 3000, 2003


def access(path):
    status = path.lstat()
    return status.st_uid, status.st_gid, status.st_mode & 0o7777


@pytest.fixture
def share(tmp_path):
    """The team's directory, below one that none of them may enter."""
    share = InShare(tmp_path / "share")
    os.chown(share.path, 0, TEAM)
    share.path.chmod(0o2775)
    return share


@pytest.fixture
def enter(share, mount, tmp_path, monkeypatch):
    """Mounts the share, and makes that the working directory."""
    flags = writable_flags(tmp_path, share.origin)
    return lambda *args: monkeypatch.chdir(mount(share.url, *flags, *args).path)


def save(name, data=b"x", mode=0o664):
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(data)


def test_new_files_belong_to_their_creator(share, enter):
    enter()

    def work():
        os.umask(0)
        save("file")
        os.mkdir("directory", 0o770)
        save("directory/private", mode=0o400)
        os.symlink("../file", "directory/link")

    assert as_user(ALICE, work, [TEAM]) == 0
    modes = {
        "file": 0o664,
        "directory": 0o2770,
        "directory/private": 0o400,
        "directory/link": 0o777,
    }
    for name, mode in modes.items():
        assert access(share.path / name) == access(Path(name)) == (ALICE, TEAM, mode)
    assert os.readlink(share.path / "directory/link") == "../file"

    assert as_user(BOB, lambda: save("file", b"by bob"), [TEAM]) == 0
    assert as_user(BOB, lambda: os.utime("file"), [TEAM]) == 0
    assert (share.path / "file").read_bytes() == b"by bob"
    assert access(share.path / "file") == (ALICE, TEAM, 0o664)
    assert as_user(ALICE, lambda: os.chown("file", -1, ALICE)) == 0
    os.chown("file", BOB, -1)
    assert access(share.path / "file") == (BOB, ALICE, 0o664)


def test_the_origins_current_mode_applies_though_the_mount_shows_the_old(share, enter):
    (share.path / "file").write_bytes(b"old")
    (share.path / "file").chmod(0o666)
    enter("--set", "consistency=listing")
    assert as_user(BOB, lambda: save("new")) == errno.EACCES
    assert os.stat("file").st_size == 3
    share.path.chmod(0o2755)
    for change in (
        lambda: save("new"),
        lambda: save("file"),
        lambda: os.mkdir("d"),
        lambda: os.unlink("file"),
    ):
        assert as_user(ALICE, change, [TEAM]) == errno.EACCES
    assert share.tree() == {"file": b"old"}


def test_a_mode_set_at_the_origin_survives_a_write_but_not_a_chmod(share, enter):
    enter()
    save("file", mode=0o644)
    (share.path / "file").chmod(0o666)
    os.chmod("file", 0o644)
    assert access(share.path / "file")[2] == 0o644
    (share.path / "file").chmod(0o600)
    save("file")
    assert access(share.path / "file")[2] == 0o600


def test_a_writer_does_not_inherit_an_owner_whose_file_it_may_not_write(share, enter):
    enter()
    elsewhere = os.open(share.path, os.O_PATH)
    (share.path / "roots").write_bytes(b"root's")

    def work():
        with open("file", "wb") as file:
            file.write(b"alice's")
            os.rename("roots", "file", src_dir_fd=elsewhere, dst_dir_fd=elsewhere)

    assert as_user(ALICE, work, [TEAM]) == 0
    os.close(elsewhere)
    assert (access(share.path / "file")[0], share.tree()) == (ALICE, {"file": b"alice's"})


def test_root_writes_as_the_origins_account(mount, tmp_path):
    with tempfile.TemporaryDirectory() as directory:  # That account cannot reach tmp_path.
        share = InShare(Path(directory))
        for path in directory, share.path:
            os.chown(path, READER, TEAM)
        origin = share.origin | {"readAs": {"uid": READER, "gid": TEAM}}
        file = mount(share.url, *writable_flags(tmp_path, origin)).path / "file"
        file.write_bytes(b"x")
        assert access(share.path / "file")[:2] == access(file)[:2] == (READER, TEAM)
        with pytest.raises(PermissionError):
            os.chown(file, 0, 0)


def test_no_write_follows_a_symlink_that_replaced_a_directory(share, enter, tmp_path):
    (share.path / "directory").mkdir()
    (tmp_path / "outside").mkdir()
    enter("--set", "consistency=listing")  # So that the kernel still takes it for a directory.
    os.listdir("directory")
    (share.path / "directory").rmdir()
    (share.path / "directory").symlink_to(tmp_path / "outside")
    with pytest.raises(OSError, match="symbolic links"):
        save("directory/file")
    assert os.listdir(tmp_path / "outside") == []


def test_an_empty_prefix_is_treated_as_an_unmounted_share(share, mount, tmp_path):
    with pytest.raises(RuntimeError, match="is the share mounted"):
        mount(share.url, *writable_flags(tmp_path, share.origin | {"prefix": share.url}))
