"""Writes that bypass the kernel's page cache, beside readers that use it."""

import mmap
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.content import content
from harness.process import run, wait_for
from harness.servers.destinations import InBucket
from harness.workloads.kills import kill_server


@pytest.fixture
def destination(bucket, minio):
    return InBucket(bucket, minio.endpoint)


def cached_bytes(path):
    return int(run("fincore", "--bytes", "--noheadings", "--output=RES", path).stdout)


def test_a_save_leaves_no_copy_in_the_page_cache(writable_mount):
    data, saved = writable_mount(), content("model", 1 << 20)
    (data.path / "model").write_bytes(saved)
    assert cached_bytes(data.path / "model") == 0

    def reading_fills_the_cache():
        assert (data.path / "model").read_bytes() == saved
        return cached_bytes(data.path / "model") == len(saved)

    wait_for("the server to hear of the close", reading_fills_the_cache, 10)


def read_on(file, offset):
    return os.pread(file.fileno(), 1 << 16, offset)


def map_on(file, offset):
    size = os.fstat(file.fileno()).st_size
    if size == offset:
        return b""
    with mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) as mapped:
        return mapped[offset:]


# A file that exists is written through the page cache. The kernel's fstat can then count a write
# that has not returned, whose bytes it will not map yet.
@pytest.mark.parametrize(("follow", "exists"), [(read_on, False), (map_on, False), (read_on, True)])
def test_a_reader_that_follows_a_log_gets_every_byte(destination, writable_mount, follow, exists):
    data, expected = writable_mount(), content("log", 200_000)
    if exists:
        (data.path / "log").write_bytes(b"old")

    def write(log):
        for at in range(0, len(expected), 100):
            log.write(expected[at : at + 100])
            if at == len(expected) // 2:
                kill_server(data)

    with (
        (data.path / "log").open("wb", buffering=0) as log,
        (data.path / "log").open("rb", buffering=0) as follower,
        ThreadPoolExecutor() as threads,
    ):
        writing, seen = threads.submit(write, log), b""
        while not writing.done():
            seen += follow(follower, len(seen))
        writing.result()
        while more := follow(follower, len(seen)):
            seen += more
        assert seen == expected
    assert destination.read("log") == expected


def test_a_temporary_file_takes_writes_and_stores_in_turn(destination, writable_mount):
    data = writable_mount()
    file, path = tempfile.mkstemp(dir=data.path)
    os.write(file, b"....")
    with mmap.mmap(file, 4) as mapped:
        mapped[0:1] = b"a"
        os.pwrite(file, b"b", 1)
        assert mapped[:] == b"ab.."
        kill_server(data)
        mapped[2:3] = b"c"
        assert os.pread(file, 4, 0) == b"abc."
        os.pwrite(file, b"d", 3)
        assert mapped[:] == b"abcd"
    os.close(file)
    assert destination.read(os.path.basename(path)) == b"abcd"


_STORE_FOR_EVER = """
import mmap, sys
with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 4096) as mapped:
    print(flush=True)
    while True:
        mapped[200] ^= 1
"""


def test_a_store_to_the_same_page_never_undoes_a_write(writable_mount):
    file, path = tempfile.mkstemp(dir=writable_mount().path)
    os.write(file, bytes(4096))
    command = [sys.executable, "-c", _STORE_FOR_EVER, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as mapper:
        try:
            mapper.stdout.readline()
            for number in range(500):
                os.pwrite(file, b"%08d" % number, 0)
                assert os.pread(file, 8, 0) == b"%08d" % number
        finally:
            mapper.kill()
            os.close(file)


@pytest.mark.parametrize(("opened", "each"), [(os.O_DSYNC, 0), (os.O_SYNC, 0), (0, os.RWF_DSYNC)])
def test_a_synchronous_write_is_at_the_origin_when_it_returns(
    destination, writable_mount, opened, each
):
    file = os.open(writable_mount().path / "log", os.O_WRONLY | os.O_CREAT | opened)
    try:
        os.pwritev(file, [b"record"], 0, each)
        assert destination.tree() == {"log": b"record"}
    finally:
        os.close(file)
