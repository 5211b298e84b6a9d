"""`scratch`: a private, writable layer over a read-only mount."""

import contextlib
import errno
import fcntl
import mmap
import os
import random
import subprocess
import threading

import pytest

from harness.content import content
from harness.process import WARMSET, run, wait_for
from harness.workloads import frameworks, model
from harness.workloads.kills import kill_server, kills
from harness.workloads.reading import fault, file_names, read_from_server, read_tree

MIB = 1 << 20
SCRATCH = ("--set", "scratch=64Mi")
FILES = {"a/a": 70_000, "a/b/a.b": 1_200_000, "a/b/b": 0, "a.b": 4095, "b/a": 300_000, "b/b": 1}


def layers(volume):
    return list(volume.cache_dir.glob("warmset-staging/.scratch-*"))


def free_bytes(volume):
    space = os.statvfs(volume.path)
    return space.f_bavail * space.f_frsize


@pytest.fixture
def volume(bucket, mount, proxy):
    bucket.seed(FILES)
    return mount(bucket.url(), *SCRATCH, endpoint=proxy.endpoint)


@pytest.mark.parametrize(
    ("replay", "seed"),
    [
        ("auto", 1),
        ("own", 2),
        *(pytest.param("auto", seed, marks=pytest.mark.extended) for seed in range(3, 23)),
    ],
)
def test_it_acts_as_a_local_copy_through_kills(bucket, mount, proxy, tmp_path, replay, seed):
    bucket.seed(FILES)
    local = tmp_path / "local"
    for name, size in FILES.items():
        (local / name).parent.mkdir(parents=True, exist_ok=True)
        (local / name).write_bytes(content(name, size))
        (local / name).chmod(0o666)
    arguments = "--set", "scratch=1Gi", "--replay", replay
    volume = mount(bucket.url(), *arguments, endpoint=proxy.endpoint)
    with kills(volume, seed, max_interval=0.05) as pauses:
        model.compare(local, volume.path, seed, steps=1500)
    assert pauses
    assert read_tree(volume.path) == read_tree(local)
    assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}

    run("find", volume.path, "-mindepth", "1", "-delete")
    assert os.listdir(volume.path) == []
    assert free_bytes(volume) == 1 << 30


def test_mounts_are_private_and_a_layer_ends_with_its_mount(volume, bucket, mount):
    other = mount(bucket.url(), *SCRATCH)
    (volume.path / "a/new").write_text("mine")
    (volume.path / "a.b").unlink()
    assert file_names(other.path) == sorted(FILES)
    assert (len(layers(volume)), len(layers(other))) == (1, 0)

    volume.stop()
    wait_for("the layer to be erased", lambda: not layers(volume))
    volume.start()
    (volume.path / "left-by-a-crash").write_text("x")
    volume.kill()
    volume.start()
    assert file_names(volume.path) == sorted(FILES)
    wait_for("the crashed mount's layer to be erased", lambda: not layers(volume))


def test_a_refresh_shows_through_except_where_the_layer_has_the_name(volume, bucket):
    (volume.path / "a/mine").write_text("mine")
    (volume.path / "a/a").write_text("changed")
    (volume.path / "b/a").unlink()
    assert not (volume.path / "a/later").exists()
    assert (volume.path / "a.b").read_bytes() == content("a.b", 4095)
    assert sorted(os.listdir(volume.path / "a")) == ["a", "b", "mine"]
    for name in "a/later", "a/mine", "a/a", "b/a", "a.b":
        bucket.put(name, b"origin")
    volume.command("refresh")
    assert {name: data for name, data in read_tree(volume.path).items() if len(data) < 10} == {
        "a/a": b"changed",
        "a/b/b": b"",
        "a/later": b"origin",
        "a/mine": b"mine",
        "a.b": b"origin",
        "b/b": content("b/b", 1),
    }


def test_a_file_that_the_origin_has_replaced_fails_once(volume, bucket):
    for name in "a/a", "b/a":
        (volume.path / name).stat()
        bucket.put(name, b"newer")
    with pytest.raises(OSError, match="Stale"):
        (volume.path / "a/a").read_bytes()
    assert (volume.path / "a/a").read_bytes() == b"newer"

    # The rename holds the lock of the directory, which the kernel needs to forget the old name.
    with contextlib.suppress(OSError):
        (volume.path / "b/a").rename(volume.path / "b/z")
    assert list(read_tree(volume.path / "b").values()).count(b"newer") == 1


def test_the_limit_fails_writes_only_and_removing_frees_it(volume):
    with pytest.raises(OSError, match="No space") as raised:
        (volume.path / "big").write_bytes(bytes(65 * MIB))
    assert raised.value.errno == errno.ENOSPC
    assert 63 * MIB < (volume.path / "big").stat().st_size < 64 * MIB
    with pytest.raises(OSError, match="No space"):
        os.truncate(volume.path / "a.b", 1 << 40)
    kill_server(volume)
    assert free_bytes(volume) < MIB
    assert read_from_server(volume.path / "a/b/a.b") == content("a/b/a.b", 1_200_000)

    (volume.path / "big").unlink()
    wait_for(
        "the disk to get the space back",
        lambda: int(run("du", "-sm", *layers(volume), check=False).stdout.split()[0]) < 3,
    )
    (volume.path / "again").write_bytes(bytes(60 * MIB))


def test_mappings_locks_links_and_unnamed_files_outlive_a_kill(bucket, mount):
    bucket.seed(FILES)
    volume = mount(bucket.url(), *SCRATCH)  # No proxy: a page fault holds Python's global lock.
    name = "a/b/a.b"
    expected = bytearray(content(name, FILES[name]))
    with (volume.path / name).open("r+b") as file, (volume.path / "tmp").open("w+b", 0) as unnamed:
        fcntl.flock(file, fcntl.LOCK_EX)
        unnamed.write(b"still here")
        (volume.path / "tmp").unlink()
        with mmap.mmap(file.fileno(), 0) as mapping:
            for at in random.Random(1).sample(range(len(expected)), 100):
                mapping[at] = expected[at] = 7
            kill_server(volume)
            mapping.flush()
        os.link(volume.path / name, volume.path / "hard")
        (volume.path / "soft").symlink_to("hard")
        os.mkfifo(volume.path / "pipe")
        kill_server(volume)
        assert free_bytes(volume) > 0  # This also deletes the removed files that are not open.
        os.posix_fadvise(unnamed.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(unnamed.fileno(), 100, 0) == b"still here"
        assert run("flock", "--nonblock", volume.path / "hard", "true", check=False).returncode == 1
    assert read_from_server(volume.path / "soft") == expected
    assert (volume.path / name).stat().st_nlink == 2
    assert (volume.path / "pipe").is_fifo()


def test_a_writer_that_waits_for_the_origin_blocks_no_other_and_can_be_killed(volume, proxy):
    asked, released = threading.Event(), threading.Event()

    def hold(_request):
        asked.set()
        released.wait(60)

    with fault(proxy, hold):
        writer = subprocess.Popen(["sh", "-c", 'echo more >>"$0"', volume.path / "a/b/a.b"])
        try:
            assert asked.wait(30)
            (volume.path / "a/b/other").write_text("free")
        finally:
            writer.kill()
        writer.wait(30)
        released.set()
    assert read_from_server(volume.path / "a/b/a.b") == content("a/b/a.b", 1_200_000)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--set=scratch=10"], "less than 1Mi"), ([*SCRATCH, "--writable"], "read-only volume")],
)
def test_a_bad_setting_is_refused(tmp_path, arguments, cause):
    (tmp_path / "mnt").mkdir()
    command = "mount", f"file://{tmp_path}/share", tmp_path / "mnt", f"--cache-dir={tmp_path}/cache"
    result = run(WARMSET, *command, *arguments, check=False)
    assert result.returncode != 0
    assert "scratch" in result.stderr
    assert cause in result.stderr


@pytest.mark.extended
@pytest.mark.timeout(1800)
def test_a_user_maps_a_hugging_face_dataset(bucket, mount, proxy, tmp_path):
    run(*frameworks.command("dataset_map.py", "save", tmp_path / "saved"), timeout=600)
    for name, data in read_tree(tmp_path / "saved").items():
        bucket.put(name, data)

    def map_on(volume):
        command = frameworks.command("dataset_map.py", "map", volume.path, 1000)
        return run(*command, check=False, timeout=600)

    plain = mount(bucket.url())
    assert "Read-only file system" in map_on(plain).stderr
    volume = mount(bucket.url(), *SCRATCH, endpoint=proxy.endpoint)
    result = map_on(volume)
    assert result.stdout.split() == [str(10_000 * 9_999)], result.stderr
    assert {path.stat().st_uid for path in volume.path.glob("cache-*.arrow")} == {1000}
    assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}
