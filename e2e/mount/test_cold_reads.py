"""What a first read costs: bytes from the origin, threads and memory."""

import contextlib
import hashlib
import os
import random
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import cgroup
from harness.content import content, small_files
from harness.process import WARMSET, run, wait_for
from harness.servers.proxy import Reply
from harness.servers.synthetic import SyntheticBucket, flat_key
from harness.workloads import frameworks
from harness.workloads.reading import fault

MIB = 1 << 20


@pytest.fixture
def huge_file(mount, proxy):
    proxy.hook = SyntheticBucket(1, flat_key, file_bytes=64 << 30).handle
    volume = mount("s3://synthetic/", "--cache-size", "64Mi", endpoint=proxy.endpoint)
    with (volume.path / flat_key(0)).open("rb", buffering=0) as file:
        proxy.reset()
        yield file


def test_random_pages_fetch_at_most_64_times_their_bytes(huge_file, proxy):
    for page in random.Random(1).sample(range(1 << 24), 400):
        expected = content(flat_key(0), 64 << 30, page * 4096, 4096)
        assert os.pread(huge_file.fileno(), 4096, page * 4096) == expected
    assert proxy.traffic().get_bytes <= 64 * 400 * 4096


def test_a_header_fetches_under_2_mib(huge_file, proxy):
    assert huge_file.read(8) + huge_file.read(100_000) == content(flat_key(0), 64 << 30, 0, 100_008)
    time.sleep(0.2)  # For any read-ahead.
    assert proxy.traffic().get_bytes < 2 * MIB


def test_a_column_of_a_file_that_is_read_footer_first_fetches_little_more(huge_file, proxy):
    """Reads as pyarrow does in the next test, without the time that installing it takes."""
    size, piece = 64 << 30, 1_470_000
    for offset, length in [(size - 65536, 65536), *((n * 10 * piece, piece) for n in range(1, 11))]:
        expected = content(flat_key(0), size, offset, length)
        assert os.pread(huge_file.fileno(), length, offset) == expected
    time.sleep(0.2)  # For any read-ahead.
    assert proxy.traffic().get_bytes <= 1.5 * 10 * piece


@pytest.mark.extended
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("rows_per_group", [150_000, 1_000_000, 1_500_000])
def test_a_parquet_column_fetches_little_more(bucket, proxy, mount, tmp_path, rows_per_group):
    run(*frameworks.command("parquet_column.py", "write", tmp_path / "table", rows_per_group))
    bucket.put("table", (tmp_path / "table").read_bytes())
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    asked = int(run(*frameworks.command("parquet_column.py", "read", volume.path / "table")).stdout)
    time.sleep(0.5)  # For any read-ahead.
    print(f"{proxy.traffic().get_bytes / asked:.2f} times the {asked} bytes")
    assert proxy.traffic().get_bytes <= 1.5 * asked


def threads_of(volume):
    return len(os.listdir(f"/proc/{volume.server_pid()}/task"))


def test_requests_in_flight_take_no_thread_each(bucket, proxy, mount):
    sizes = small_files(60)
    bucket.seed(sizes)
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    run("find", volume.path)
    before, held, go_on = threads_of(volume), [], threading.Event()

    def hold(request):
        held.append(request.key)
        go_on.wait(60)

    with fault(proxy, hold) as threads:
        reads = threads.map(lambda name: (volume.path / name).read_bytes(), sizes)
        wait_for("every request", lambda: len(held) == len(sizes))
        during = threads_of(volume)
        go_on.set()
        assert list(reads) == [content(name, size) for name, size in sizes.items()]
    assert during - before < 20  # FUSE's workers, and an event loop.


def test_a_reader_gets_the_first_blocks_of_a_range_before_its_last(bucket, proxy, mount):
    bucket.seed({"file": 256 * MIB})
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    stalled_at, go_on = [], threading.Event()

    def stall_half_way(request):
        if stalled_at:  # Or the reader could get its block from another request.
            go_on.wait(60)
        reply = request.forward()
        body = reply.read()

        def pieces():
            yield body[: len(body) // 2]
            stalled_at.append(int(re.findall(r"\d+", request.headers["range"])[0]))
            go_on.wait(60)
            yield body[len(body) // 2 :]

        return Reply(reply.status, reply.headers, pieces() if len(body) >= 4 * MIB else [body])

    with fault(proxy, stall_half_way) as threads:
        prewarm = threads.submit(volume.command, "prewarm")
        wait_for("a long range", lambda: stalled_at)
        with (volume.path / "file").open("rb", buffering=0) as file:
            read = threads.submit(os.pread, file.fileno(), 4096, stalled_at[0])
            assert read.result(20) == content("file", 256 * MIB, stalled_at[0], 4096)
        assert not prewarm.done()
        go_on.set()
        prewarm.result()


def test_a_prewarm_waits_for_a_range_that_is_two_seconds_late(bucket, proxy, mount):
    sizes = small_files(100)
    bucket.seed(sizes)
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    late, asked = sorted(sizes)[50], threading.Event()

    def delay_one(request):
        if request.key == late:
            asked.set()
            time.sleep(2)  # A reader's range would be asked for again after one.
        elif request.key > late:  # A range lags only once a later one has finished.
            asked.wait(60)

    proxy.hook = delay_one
    volume.command("prewarm")
    assert [request.key for request in proxy.requests].count(late) == 1


@contextlib.contextmanager
def mounted_under(limit, mount, tmp_path, *args, **options):
    with cgroup.limited(*limit) as procs:
        program = tmp_path / "limited"
        program.write_text(f'#!/bin/sh\necho $$ >{procs} && exec {WARMSET} "$@"\n')
        program.chmod(0o755)
        volume = mount(*args, program=program, **options)
        try:
            yield volume, Path(procs).parent
        finally:
            volume.kill()


@pytest.mark.parametrize(
    ("limit", "readers", "file_bytes"),
    [
        (("pids.max", 100), 300, 100_000),
        (("pids.max", 40), 300, 100_000),
        (("memory.max", 192 * MIB), 256, 2 * MIB),
        pytest.param(("memory.max", 192 * MIB), 256, 24 * MIB, marks=pytest.mark.extended),
        pytest.param(("memory.max", 256 * MIB), 2, 1024 * MIB, marks=pytest.mark.extended),
    ],
)
def test_many_cold_readers_never_restart_a_limited_server(
    mount, proxy, tmp_path, limit, readers, file_bytes
):
    bucket = SyntheticBucket(readers, flat_key, delay=0.05, file_bytes=file_bytes)
    proxy.hook = bucket.handle
    source = "s3://synthetic/"

    def is_right(path: Path):
        with path.open("rb") as file:
            return all(
                file.read(MIB) == content(path.name, file_bytes, at, MIB)
                for at in range(0, file_bytes, MIB)
            )

    with mounted_under(limit, mount, tmp_path, source, endpoint=proxy.endpoint) as (volume, _):
        server = volume.server_pid()
        with ThreadPoolExecutor(readers) as pool:
            assert list(pool.map(is_right, volume.path.iterdir())) == [True] * readers
        assert volume.server_pid() == server


@pytest.mark.extended
def test_a_server_in_256_mib_prewarms_beside_a_reader_and_a_mapping(mount, proxy, tmp_path):
    size, limit = 512 * MIB, ("memory.max", 256 * MIB)
    proxy.hook = SyntheticBucket(3, flat_key, delay=0.05, file_bytes=size).handle
    digest = "print(hashlib.sha256(mmap.mmap(os.open(sys.argv[1], 0), 0, prot=1)).hexdigest())"
    by_mapping = [sys.executable, "-c", f"import hashlib, mmap, os, sys; {digest}"]
    limited = mounted_under(limit, mount, tmp_path, "s3://synthetic/", endpoint=proxy.endpoint)
    with limited as (volume, _), ThreadPoolExecutor() as pool:
        server = volume.server_pid()
        prewarm = pool.submit(volume.command, "prewarm")
        for number, reader in enumerate([by_mapping, ["sha256sum"], ["sha256sum"]]):
            expected = hashlib.sha256(content(flat_key(number), size)).hexdigest()
            assert run(*reader, volume.path / flat_key(number)).stdout.startswith(expected)
        prewarm.result()
        assert volume.server_pid() == server


def test_idle_workers_give_up_their_threads_for_a_miss(mount, bucket, tmp_path):
    sizes = small_files(200, directory="warm")
    bucket.seed(sizes | {"cold": 100})
    with mounted_under(("pids.max", 1000), mount, tmp_path, bucket.url()) as (volume, limits):
        volume.command("prewarm", "warm")
        with (volume.path / "cold").open("rb", buffering=0) as file, ThreadPoolExecutor(50) as pool:
            list(pool.map(lambda name: (volume.path / name).read_bytes(), sizes))
            time.sleep(2.5)  # The threads that fetched have ended by then.
            (limits / "pids.max").write_text(str(int((limits / "pids.current").read_text()) - 1))
            try:
                assert pool.submit(os.pread, file.fileno(), 100, 0).result(30) == content(
                    "cold", 100
                )
            finally:
                (limits / "pids.max").write_text("max")
