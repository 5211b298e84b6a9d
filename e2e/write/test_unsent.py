"""What becomes of written data that a bucket has not taken, or may not have."""

import mmap
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.process import run, wait_for
from harness.servers.destinations import InBucket, split_recovered
from harness.servers.proxy import s3_error
from harness.workloads.kills import kill_server
from harness.workloads.reading import fault


@pytest.fixture
def destination(bucket, proxy):
    return InBucket(bucket, proxy.endpoint)


@pytest.fixture
def a(writable_mount):
    return writable_mount("--set", "upload-interval=1s")


@pytest.fixture
def b(writable_mount, minio):
    """A node that the proxy's faults do not reach."""
    return writable_mount(endpoint=minio.endpoint)


def refuse_uploads(request):
    return s3_error(403, "AccessDenied") if request.method == "PUT" else None


def fail_to_save(node, proxy, name, data):
    proxy.hook = refuse_uploads
    with pytest.raises(PermissionError):
        (node.path / name).write_bytes(data)


def append(node, line):
    with (node.path / "log").open("ab") as log:
        log.write(line)


@pytest.mark.parametrize("trouble", ["503", "a slow reply"])
def test_a_lookup_that_timed_out_does_not_let_an_append_wipe_a_log(
    destination, writable_mount, b, proxy, trouble
):
    a = writable_mount("--set", "consistency=listing")
    assert os.listdir(a.path) == []
    until = time.monotonic() + 3.5

    def hook(_):
        if trouble == "503" and time.monotonic() < until:
            return s3_error(503, "ServiceUnavailable")
        return time.sleep(max(0, until - time.monotonic()))

    proxy.hook = hook
    assert not (a.path / "other").exists()
    (b.path / "log").write_bytes(b"line\n" * 1000)
    lines = [b"%d\n" % number for number in range(10)]
    for number, line in enumerate(lines):
        append((a, b)[number % 2], line)
    assert destination.tree() == {"log": b"line\n" * 1000 + b"".join(lines)}


def test_an_open_waits_for_the_origin_and_never_shows_an_old_version(a, b, proxy):
    (a.path / "shard").write_bytes(b"old")
    (b.path / "shard").write_bytes(b"new")
    with fault(proxy, lambda _: s3_error(503, "ServiceUnavailable")) as threads:
        reading = threads.submit((a.path / "shard").read_bytes)
        time.sleep(3.5)  # Longer than a check that may be skipped would wait.
        assert not reading.done()
    assert reading.result() == b"new"


@pytest.mark.parametrize("meanwhile", [b"newer", None])
def test_the_retry_of_a_failed_save_undoes_nothing(destination, a, b, proxy, meanwhile):
    (a.path / "model").write_bytes(b"old")
    fail_to_save(a, proxy, "model", b"failed")
    (b.path / "model").write_bytes(meanwhile) if meanwhile else (b.path / "model").unlink()
    proxy.hook = None
    wait_for("the retry", lambda: a.status()["set_aside_files"] == 1)
    stored = {"model": meanwhile} if meanwhile else {}
    assert split_recovered(destination.tree()) == (stored, {"model": b"failed"})
    assert '"model" is not uploaded' in a.command("status").stdout


def test_an_unsent_file_outlives_its_index(destination, a, proxy):
    (a.path / "step").mkdir()
    fail_to_save(a, proxy, "step/model", b"precious")
    a.kill()
    a.erase_index()
    proxy.hook = None
    a.start()
    a.command("sync")
    assert destination.tree() == {"step": None, "step/model": b"precious"}
    assert (a.path / "step/model").read_bytes() == b"precious"


@pytest.mark.parametrize("then", ["nothing", "another append", "a crash"])
def test_an_append_whose_reply_is_lost_is_applied_once(destination, a, b, proxy, then):
    append(a, b"1")
    stored, go_on = threading.Event(), threading.Event()

    def lose_reply(request):
        if request.method != "PUT" or stored.is_set():
            return
        request.forward().read()
        stored.set()
        go_on.wait(60)
        raise ConnectionError

    with fault(proxy, lose_reply) as threads:
        appending = threads.submit(append, a, b"2")
        assert stored.wait(60)
        if then == "another append":
            append(b, b"2")
        if then == "a crash":
            kill_server(a)
        go_on.set()
        appending.result()
    append(a, b"3")
    assert destination.tree() == {"log": b"1223" if then == "another append" else b"123"}


@pytest.mark.parametrize("server", ["ignores them", "rejects them", "refuses quoted ETags"])
def test_a_server_without_working_preconditions_gets_a_check_first(
    destination, writable_mount, b, proxy, server
):
    def hook(request):
        conditions = {"if-match", "if-none-match"} & set(request.headers)
        if request.method != "PUT" or not conditions:
            return None
        if server == "rejects them":
            return s3_error(501, "NotImplemented")
        if server == "ignores them":  # The header is signed, so the write is made for it.
            destination.bucket.put(request.key, request.body or b"")
            etag = destination.bucket.listing()[request.key][1]
            reply = s3_error(200, "").with_body(b"")
            reply.headers["etag"] = etag
            return reply
        quoted = request.headers.get("if-match", "").startswith('"')
        return s3_error(412, "PreconditionFailed") if quoted else None

    proxy.hook = hook
    a = writable_mount()
    append(a, b"1")
    with (a.path / "log").open("ab", buffering=0) as log:
        log.write(b"3")
        append(b, b"2")
    assert destination.tree() == {"log": b"123"}
    if server != "refuses quoted ETags":
        assert a.status()["write_race"]


@pytest.mark.parametrize("stop", ["sync", "SIGTERM", "umount"])
def test_an_orderly_stop_fails_and_names_what_it_cannot_send(destination, a, proxy, stop):
    fail_to_save(a, proxy, "model", b"precious")
    if stop == "sync":
        result = a.command("sync", check=False)
        code, output = result.returncode, result.stderr
    else:
        a.process.terminate() if stop == "SIGTERM" else run("umount", a.path)
        code, output = a.process.wait(60), a.log().splitlines()[-1]
    assert code != 0
    assert '1 file has not reached the origin: "model"' in output
    a.kill()
    proxy.hook = None
    a.start()
    a.stop()
    assert destination.tree() == {"model": b"precious"}


@pytest.mark.parametrize("stop", ["sync", "SIGTERM"])
def test_an_orderly_stop_sends_open_files_and_mapped_pages(destination, b, stop):
    data = b  # A page fault would hold up this process's proxy.
    (data.path / "mapped").write_bytes(b"old")
    log = os.open(data.path / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.write(log, b"record")
    with (data.path / "mapped").open("r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    mapping[:] = b"new"
    data.command("sync") if stop == "sync" else data.stop()
    stored = destination.tree()
    os.closerange(log, log + 1)  # Ignores the error from a mount that has ended.
    mapping.close()
    assert stored == {"log": b"record", "mapped": b"new"}


def thread_count(node):
    return len(list(Path(f"/proc/{node.server_pid()}/task").iterdir()))


@pytest.mark.parametrize(
    "count", [200, pytest.param(5000, marks=[pytest.mark.extended, pytest.mark.timeout(1200)])]
)
def test_unsent_files_take_no_thread_each(destination, writable_mount, proxy, count):
    data = writable_mount()
    waiting = 150  # The others have given up, and closed their files.
    for number in range(waiting, count):
        fail_to_save(data, proxy, f"file-{number}", b"x")
    with (
        ThreadPoolExecutor(waiting) as pool,
        fault(proxy, lambda r: s3_error(503, "SlowDown") if r.method == "PUT" else None),
    ):
        saves = [pool.submit((data.path / f"file-{n}").write_bytes, b"x") for n in range(waiting)]
        wait_for("all to be unsent", lambda: data.status()["unsent_files"] == count)
        counts = [time.sleep(0.05) or thread_count(data) for _ in range(20)]
    assert max(counts) < 100
    assert [save.result() for save in saves] == [1] * waiting
    data.command("sync")
    assert len(destination.bucket.listing()) == count


def test_every_kind_of_waiting_writer_can_be_killed(destination, writable_mount, proxy):
    for name in "appended", "removed", "changed":
        destination.bucket.put(f"out/{name}", b"x")
    data = writable_mount()
    # Each has a directory of its own to wait in, except for those that take no directory's lock.
    for name in "abc":
        (data.path / name).mkdir()
    commands = [
        "dd if=/dev/zero of=appended count=1 oflag=append conv=notrunc",
        "dd if=/dev/zero of=a/new count=1",
        "mkdir b/new",
        "ln -s target c/new",
        "chmod 600 changed",
        "rm removed",
    ]
    proxy.reset()
    proxy.hook = lambda r: None if r.kind in ("head", "list") else s3_error(503, "SlowDown")
    writers = []
    for command in commands:
        seen = {request.key for request in proxy.requests if request.kind in ("get", "other")}
        writers.append(subprocess.Popen(command.split(), cwd=data.path, stderr=subprocess.DEVNULL))
        wait_for(
            f"{command} to reach the origin",
            lambda seen=seen: {r.key for r in proxy.requests if r.kind in ("get", "other")} - seen,
        )
    assert [writer.poll() for writer in writers] == [None] * len(commands)
    for writer in writers:
        writer.kill()
    assert [writer.wait(60) for writer in writers] == [-9] * len(commands)
