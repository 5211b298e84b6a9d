"""Writers under crashes, refusals and full disks, on a bucket."""

import errno
import itertools
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.content import content, small_files
from harness.process import run, wait_for
from harness.servers.destinations import InBucket, InShare, split_recovered, tree_of, writable_flags
from harness.servers.proxy import s3_error
from harness.workloads.kills import kill_server
from harness.workloads.reading import fault, read_from_server
from harness.workloads.stress_writers import PATTERNS, StressWriters, version


@pytest.fixture
def destination(bucket, proxy):
    return InBucket(bucket, proxy.endpoint)


@pytest.fixture
def data(destination, mount, tmp_path):
    return mount(destination.url, *writable_flags(tmp_path, destination.origin))


class Gate:
    """A hook that lets `passing` of the requests that match through, and holds the rest."""

    def __init__(self, matches, passing=0):
        self.holding, self.released = threading.Event(), threading.Event()
        self._matches, self._passing = matches, threading.Semaphore(passing)

    def __call__(self, request):
        if (
            self._matches(request)
            and not self.released.is_set()
            and not self._passing.acquire(False)
        ):
            self.holding.set()
            self.released.wait(120)
            raise ConnectionError


def is_part(request):
    return "partNumber" in request.query


@pytest.mark.parametrize("replay", ["auto", "own"])
@pytest.mark.parametrize("times", [20, pytest.param(100, marks=pytest.mark.extended)])
def test_nothing_that_was_closed_is_lost_or_torn_by_kills(
    bucket, minio, mount, tmp_path, replay, times
):
    destination = InBucket(bucket, minio.endpoint)
    data = mount(destination.url, *writable_flags(tmp_path, destination.origin), "--replay", replay)
    rng = random.Random(replay)
    with StressWriters(data.path) as writers:
        writers.check()
        for kill in range(times):
            time.sleep(rng.uniform(0, 0.04))
            kill_server(data)
            for pattern in "overwrite", "rename", "append":
                oldest = writers.saved(pattern)
                stored = destination.read(f"{pattern}/state")
                assert any(
                    stored == version(pattern, n) for n in range(oldest, writers.saved(pattern) + 2)
                )
            if kill % 10 == 0:
                writers.check()
        writers.finish()

    expected = dict.fromkeys(PATTERNS)
    expected |= {
        f"{pattern}/state": version(pattern, writers.saved(pattern))
        for pattern in PATTERNS
        if pattern != "directory"
    }
    for number in range(1, writers.saved("directory") + 1):
        expected |= {
            f"directory/{number}": None,
            f"directory/{number}/state": version("directory", number),
        }
    assert destination.tree() == tree_of(data.path) == expected
    assert data.status()["server_restarts"] == times


def test_a_large_file_is_uploaded_in_parallel_parts_despite_errors(destination, data, proxy):
    together, failed = threading.Barrier(3), set()

    def hook(request):
        step = request.query.get("partNumber") or (
            request.method == "POST" and "uploadId" in request.query
        )
        if not step or step in failed:
            return None
        failed.add(step)
        if is_part(request):
            together.wait(60)
        return s3_error(503 if is_part(request) else 200, "InternalError")

    proxy.hook = hook
    (data.path / "big").write_bytes(content("big", 40 << 20))
    assert len(failed) == 4
    assert not together.broken
    assert len([request for request in proxy.requests if is_part(request)]) == 6
    assert destination.tree() == {"big": content("big", 40 << 20)}


def test_a_large_file_is_renamed_by_parts_with_its_mode(bucket, minio, mount, tmp_path):
    destination = InBucket(bucket, minio.endpoint)
    first, second = (
        mount(destination.url, *writable_flags(tmp_path, destination.origin)) for _ in range(2)
    )
    wait_for("the listing", lambda: second.status()["listed"])
    with (first.path / "tmp").open("wb") as file:
        file.write(content("big", 130 << 20))
        file.flush()
        os.fchmod(file.fileno(), 0o751)
        os.utime(file.fileno(), (0, 1_234_567_890.5))
    (first.path / "tmp").rename(first.path / "big")
    assert destination.tree() == {"big": content("big", 130 << 20)}
    seen = (second.path / "big").stat()
    assert (seen.st_mode, seen.st_mtime) == (0o100751, 1_234_567_890.5)


def test_a_retried_rename_restores_a_backup_that_another_tool_made(
    bucket, destination, data, proxy
):
    (data.path / "model").write_bytes(b"good")
    source = {"Bucket": bucket.name, "Key": "out/model"}
    bucket.client.copy_object(Bucket=bucket.name, Key="out/backup", CopySource=source)
    (data.path / "model").write_bytes(b"diverged")
    copies = itertools.count()
    proxy.hook = lambda request: (
        s3_error(500, "InternalError")
        if "x-amz-copy-source" in request.headers and next(copies) == 0
        else None
    )
    (data.path / "backup").rename(data.path / "model")
    assert destination.tree() == {"model": b"good"}


@pytest.mark.parametrize("cause", ["a kill", "an outage", "a refusal"])
def test_a_rename_that_is_cut_off_leaves_no_parts(bucket, destination, data, proxy, cause):
    files = {"big": content("big", 130 << 20), "small": b"small"}
    for name, text in files.items():
        bucket.put(f"out/tmp/{name}", text)
    copying, aborts = threading.Event(), itertools.count()

    def interrupt(request):
        if request.method == "DELETE" and "uploadId" in request.query:
            fails = cause != "a refusal" and next(aborts) < 2
            return s3_error(500, "InternalError") if fails else None
        if request.key == "out/done/small" and request.method == "PUT":
            copying.wait(60)
            return s3_error(403, "AccessDenied")
        if request.query.get("partNumber") != "1" or (copying.is_set() and cause == "a kill"):
            return None
        copying.set()
        if cause == "a kill":
            kill_server(data)
        return s3_error(500, "InternalError") if next(failures) < 6 else None

    failures, proxy.hook = itertools.count(), interrupt
    if cause == "a refusal":
        with pytest.raises(PermissionError):
            (data.path / "tmp").rename(data.path / "done")
    else:
        (data.path / "tmp/big").rename(data.path / "tmp/done")
    assert copying.is_set()
    assert destination.uploads() == []


@pytest.mark.parametrize("lost", ["the server", "the mount"])
def test_an_upload_that_is_cut_off_leaves_no_parts(destination, data, proxy, lost):
    (data.path / "big").write_bytes(b"old")
    gate = Gate(lambda request: request.query.get("partNumber") == "2")  # Sent by the close.
    with fault(proxy, gate) as threads:
        writing = threads.submit((data.path / "big").write_bytes, content("big", 20 << 20))
        assert gate.holding.wait(60)
        assert destination.uploads() == ["out/big"]
        proxy.hook = None
        if lost == "the server":
            kill_server(data)
            writing.result()
        else:
            data.kill()
            assert isinstance(writing.exception(), OSError)
            data.start()
        gate.released.set()
    new = {"big": content("big", 20 << 20)}
    expected = (new, {}) if lost == "the server" else ({"big": b"old"}, new)
    wait_for("the parts to go", lambda: split_recovered(destination.tree()) == expected, 30)
    assert split_recovered(tree_of(data.path)) == expected


@pytest.mark.parametrize("lost", ["the server", "the mount"])
def test_a_crash_during_the_test_of_the_buckets_conditions_leaves_no_object(
    destination, data, proxy, lost
):
    def hidden():
        return [name for name in destination.tree() if name.startswith(".warmset-upload-")]

    gate = Gate(lambda request: ".warmset-upload-" in request.key and hidden())
    with fault(proxy, gate) as threads:
        writing = threads.submit((data.path / "first").write_bytes, b"first")
        assert gate.holding.wait(60)
        proxy.hook = None
        if lost == "the server":
            kill_server(data)
        else:
            data.kill()
            data.start()
        writing.exception()
        gate.released.set()
    wait_for("the object to go", lambda: destination.tree() == {"first": b"first"}, 10)


def test_a_failed_start_of_an_upload_leaves_other_uploads_alone(destination, data, proxy):
    client, where = destination.bucket.client, {"Bucket": destination.bucket.name, "Key": "out/big"}
    theirs = client.create_multipart_upload(**where)["UploadId"]
    failures = iter([s3_error(500, "InternalError")] * 3)
    proxy.hook = lambda r: next(failures, None) if r.method == "POST" else None
    try:
        (data.path / "big").write_bytes(content("big", 20 << 20))
        assert next(failures, None) is None
        assert client.list_parts(**where, UploadId=theirs)["UploadId"] == theirs
    finally:  # MinIO would list it for every other bucket too.
        client.abort_multipart_upload(**where, UploadId=theirs)


@pytest.mark.parametrize("lost", ["the server", "the mount"])
@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_directory_rename_is_finished_after_a_crash(destination, data, proxy, lost, method):
    sizes = small_files(40, directory="shards")
    destination.bucket.seed(sizes, "out/tmp/")
    before, last = tree_of(data.path / "tmp"), "shards/000/000039.bin"
    gate = Gate(lambda request: request.method == method, passing=10)
    with fault(proxy, gate) as threads:
        renaming = threads.submit(os.rename, data.path / "tmp", data.path / "done")
        assert gate.holding.wait(60)
        if lost == "the server":
            proxy.hook = None
            kill_server(data)
            renaming.result()
        else:
            data.kill()
            proxy.hook = None
            destination.bucket.put("out/tmp/newer", b"not part of it")
            original, before[last] = before[last], b"written since"
            destination.bucket.put(f"out/done/{last}", b"written since")
            data.start()
        gate.released.set()
    expected = {"done": None} | {f"done/{name}": stored for name, stored in before.items()}
    expected |= {"tmp": None, "tmp/newer": b"not part of it"} if lost == "the mount" else {}
    if (lost, method) == ("the mount", "PUT"):  # It was never copied.
        expected |= {"tmp/shards": None, "tmp/shards/000": None, f"tmp/{last}": original}
    wait_for("the rename to finish", lambda: destination.tree() == expected, 30)
    wait_for("the mount to show it", lambda: tree_of(data.path) == expected, 30)


def test_a_close_that_waits_behind_a_rename_follows_it_through_a_kill(destination, data, proxy):
    destination.bucket.seed(small_files(5), "out/tmp/")
    descriptor = os.open(data.path / "tmp/log", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"late")
    gate = Gate(lambda request: request.method == "DELETE")
    with fault(proxy, gate) as threads:
        renaming = threads.submit(os.rename, data.path / "tmp", data.path / "done")
        assert gate.holding.wait(60)
        closing = threads.submit(os.close, descriptor)
        proxy.hook = None
        kill_server(data)
        closing.result(), renaming.result()
        gate.released.set()
    stored = destination.tree()
    assert (stored["done/log"], "tmp" in stored) == (b"late", False)


def test_renaming_a_directory_of_too_many_objects_gives_exdev(destination, data, proxy):
    (data.path / "many").mkdir()
    keys = "".join(
        f"<Contents><Key>out/many/{n:05}</Key><Size>0</Size></Contents>" for n in range(10_001)
    )
    page = f"<ListBucketResult>{keys}<IsTruncated>false</IsTruncated></ListBucketResult>".encode()
    proxy.reset()
    proxy.hook = lambda r: (
        r.forward().with_body(page) if r.query.get("prefix") == "out/many/" else None
    )
    with pytest.raises(OSError, match="cross-device"):
        os.rename(data.path / "many", data.path / "moved")
    assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}


def test_a_refused_upload_shows_at_fsync_and_close_and_is_kept(destination, mount, tmp_path, proxy):
    data = mount(
        destination.url,
        *writable_flags(tmp_path, destination.origin),
        "--set",
        "upload-interval=1s",
    )
    proxy.hook = lambda request: s3_error(403, "AccessDenied") if request.method == "PUT" else None
    descriptor = os.open(data.path / "model", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"precious")
    for call in os.fsync, os.close:
        with pytest.raises(PermissionError):
            call(descriptor)
    wait_for("a background retry", lambda: "will try again" in data.log())
    status = data.status()
    assert (status["unsent_files"], status["unsent_bytes"]) == (1, 8)
    assert "access is denied" in status["fault"]

    data.kill()
    proxy.hook = None
    data.start()
    wait_for("the upload", lambda: destination.tree() == {"model": b"precious"})
    assert read_from_server(data.path / "model") == b"precious"


def test_a_close_waits_for_the_origin_and_its_caller_can_be_killed(destination, data, proxy):
    proxy.hook = lambda request: s3_error(503, "SlowDown") if request.method == "PUT" else None
    script = "import pathlib, sys; pathlib.Path(sys.argv[1]).write_bytes(b'saved')"
    patient, doomed = (
        subprocess.Popen([sys.executable, "-c", f"{start}; {script}", data.path / name])
        for name, start in (
            ("patient", "pass"),
            ("doomed", "import os, sys; os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)"),
        )
    )
    try:
        tried = lambda: {r.key for r in proxy.requests if r.method == "PUT"}  # noqa: E731
        wait_for("both to be tried", lambda: tried() == {"out/patient", "out/doomed"})
        doomed.kill()  # As it dies, it closes its other descriptor.
        doomed.wait(60)
        assert patient.poll() is None
        assert tree_of(data.path) == {"patient": b"saved", "doomed": b"saved"}
    finally:
        proxy.hook = None
    assert patient.wait(60) == 0
    wait_for("both uploads", lambda: destination.tree() == tree_of(data.path))


def test_a_child_that_only_inherits_a_descriptor_uploads_nothing(bucket, minio, mount, tmp_path):
    destination = InBucket(bucket, minio.endpoint)
    data = mount(destination.url, *writable_flags(tmp_path, destination.origin))
    (data.path / "model").write_bytes(b"old")
    with (data.path / "model").open("wb", buffering=0) as file:
        file.write(b"half")
        subprocess.run(["true"], stdout=file, check=True)
        assert destination.tree() == {"model": b"old"}
        subprocess.run(["printf", ", and more"], stdout=file, check=True)
        assert destination.tree() == {"model": b"half, and more"}
        with ThreadPoolExecutor() as other_thread:
            file.write(b"!")
            other_thread.submit(file.close).result()
    assert destination.tree() == {"model": b"half, and more!"}


def test_a_refresh_does_not_undo_writes_made_after_its_listing(writable_mount, proxy):
    data = writable_mount("--set", "consistency=listing")
    for name in "changed", "removed", "renamed":
        (data.path / name).write_bytes(b"old")
    listed, go_on = threading.Event(), threading.Event()

    def delay_listing(request):
        if request.kind != "list" or "delimiter" in request.query:
            return None
        reply = request.forward()
        reply = reply.with_body(reply.read())
        listed.set()
        go_on.wait(60)
        return reply

    with (
        fault(proxy, delay_listing) as threads,
        (data.path / "open").open("wb", buffering=0) as file,
    ):
        refreshing = threads.submit(data.command, "refresh")
        assert listed.wait(60)
        (data.path / "changed").write_bytes(b"newer")
        (data.path / "removed").unlink()
        (data.path / "renamed").rename(data.path / "moved")
        file.write(b"unsent")
        go_on.set()
        refreshing.result()
        proxy.hook = lambda request: s3_error(403, "AccessDenied")
        assert tree_of(data.path) == {"changed": b"newer", "moved": b"old", "open": b"unsent"}
        proxy.hook = None


def test_the_quota_counts_what_is_there_and_what_is_staged(destination, mount, tmp_path):
    destination.bucket.put("out/old", bytes(600_000))
    data = mount(
        destination.url, *writable_flags(tmp_path, destination.origin), "--set", "write-quota=1M"
    )
    with (data.path / "new").open("wb", buffering=0) as file:
        file.write(bytes(300_000))
        with pytest.raises(OSError, match="quota") as raised:
            os.pwrite(file.fileno(), b"x", 400_000)
        assert raised.value.errno == errno.EDQUOT
        (data.path / "old").unlink()
        file.write(bytes(200_000))
    assert destination.tree() == {"new": bytes(500_000)}


def test_staging_evicts_cached_data_and_then_gives_enospc(destination, mount, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=160m", "tmpfs", disk)
    try:
        destination.bucket.seed({"cached": 80 << 20}, "out/")
        data = mount(
            destination.url, *writable_flags(tmp_path, destination.origin)[:3], "--cache-dir", disk
        )
        data.command("prewarm")
        with (data.path / "big").open("wb") as file:
            command = ["dd", "if=/dev/zero", "bs=1M", "count=200"]
            filling = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
        assert "No space left" in filling.stderr
        written = (data.path / "big").stat().st_size
        assert written > 80 << 20
        assert destination.read("big") == bytes(written)
        assert read_from_server(data.path / "cached") == content("cached", 80 << 20)
        data.stop()
    finally:
        run("umount", "--lazy", disk)


def test_only_sources_whose_origin_is_writable_can_be_changed(destination, minio, mount, tmp_path):
    closed, share = minio.bucket(), InShare(tmp_path / "share")
    closed.put("file", b"x")
    read_only = {"prefix": closed.url(), "endpoint": minio.endpoint}
    flags = writable_flags(tmp_path, destination.origin, read_only, share.origin)
    with pytest.raises(RuntimeError, match="not writable"):
        mount(closed.url(), *flags)
    root = mount(f"in={closed.url()},out={destination.url},share={share.url}", *flags).path
    (root / "out/out").write_bytes((root / "in/file").read_bytes())
    (root / "out/out").rename(root / "out/copy")
    for change in (root / "in/new").touch, (root / "in/file").unlink, (root / "top").mkdir:
        with pytest.raises(OSError, match="Read-only"):
            change()
    with pytest.raises(OSError, match="cross-device"):
        (root / "out/copy").rename(root / "share/copy")
    assert destination.tree() == {"copy": b"x"}
    assert tree_of(root) == {
        "in": None,
        "in/file": b"x",
        "out": None,
        "out/copy": b"x",
        "share": None,
    }


def test_many_writers_at_once_in_one_directory(destination, data):
    names = [f"shard-{number}" for number in range(64)]
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda name: (data.path / name).write_bytes(content(name, 50_000)), names))
    for entry in os.scandir(data.path):
        os.rename(entry, f"{entry.path}.done") if not entry.name.endswith(".done") else None
    assert destination.tree() == {f"{name}.done": content(name, 50_000) for name in names}
