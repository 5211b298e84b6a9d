"""What becomes of written data that a bucket has not taken, or may not have."""

import contextlib
import errno
import json
import mmap
import os
import subprocess
import sys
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


@pytest.mark.parametrize("meanwhile", [b"newer", b"old", None])
def test_the_retry_of_a_failed_save_undoes_nothing(destination, a, b, proxy, meanwhile):
    (a.path / "model").write_bytes(b"old")
    fail_to_save(a, proxy, "model", b"failed")
    (b.path / "model").write_bytes(meanwhile) if meanwhile else (b.path / "model").unlink()
    proxy.hook = None
    wait_for("the retry", lambda: a.status()["set_aside_files"] == 1)
    stored = {"model": meanwhile} if meanwhile else {}
    assert split_recovered(destination.tree()) == (stored, {"model": b"failed"})
    assert '"model" is not uploaded' in a.command("status").stdout


def test_the_retry_of_a_new_file_does_not_bring_a_removed_name_back(destination, a, b, proxy):
    fail_to_save(a, proxy, "model", b"failed")
    (b.path / "model").write_bytes(b"newer")
    (a.path / "model").unlink()
    proxy.hook = None
    wait_for("the retry", lambda: a.status()["unsent_files"] == 0)
    assert split_recovered(destination.tree()) == ({}, {"model": b"failed"})


@contextlib.contextmanager
def reply_withheld(proxy, method, call):
    """Runs the block after the origin has acted on `call`'s request, whose reply is then a 503."""
    stored, go_on = threading.Event(), threading.Event()

    def hook(request):
        if request.method != method or stored.is_set() or ".warmset-" in request.key:
            return None
        request.forward().read()
        stored.set()
        go_on.wait(60)
        return s3_error(503, "ServiceUnavailable")

    with fault(proxy, hook) as threads:
        called = threads.submit(call)
        assert stored.wait(60)
        yield called
        go_on.set()


def test_a_retried_unlink_spares_a_lock_file_that_another_node_has_made(destination, a, b, proxy):
    (a.path / "lock").touch(exist_ok=False)
    with reply_withheld(proxy, "DELETE", (a.path / "lock").unlink) as unlinking:
        (b.path / "lock").touch(exist_ok=False)
    assert destination.tree() == {"lock": b""}
    assert unlinking.exception().errno == errno.EBUSY


def test_a_retried_rename_spares_an_append_to_its_target(destination, a, b, proxy):
    (a.path / "new").write_bytes(b"1")
    with reply_withheld(proxy, "PUT", lambda: (a.path / "new").replace(a.path / "log")) as renaming:
        append(b, b"2")
    renaming.result()
    assert destination.tree() == {"log": b"12"}
    assert (a.path / "log").read_bytes() == b"12"


def test_the_upload_of_a_writer_killed_in_close_spares_a_later_save(destination, a, b, proxy):
    sending, go_on = threading.Event(), threading.Event()

    def hold_parts(request):
        if request.query.get("partNumber") == "2":  # Sent by the close.
            sending.set()
            go_on.wait(60)

    script = "import pathlib, sys; pathlib.Path(sys.argv[1]).write_bytes(bytes(17 << 20))"
    with fault(proxy, hold_parts):
        job = subprocess.Popen([sys.executable, "-c", script, a.path / "model"])
        assert sending.wait(60)
        job.kill()
        job.wait(60)
        (b.path / "model").write_bytes(b"newer")
        go_on.set()
    wait_for("the upload's end", lambda: a.status()["unsent_files"] == 0)
    assert len(destination.read("model")) == len(b"newer")


def test_an_fsync_after_an_interval_upload_ends_the_replacing(destination, a, b):
    with (a.path / "log").open("wb", buffering=0) as log:
        log.write(b"1")
        wait_for("the interval's upload", lambda: a.status()["unsent_files"] == 0)
        os.fsync(log.fileno())
        append(b, b"2")
        log.write(b"3")
        with pytest.raises(OSError, match="Stale"):
            log.close()
    assert destination.read("log") == b"12"


def test_an_unsent_file_outlives_its_tier(destination, mount, proxy, tmp_path):
    def start(tier):
        (tmp_path / tier).mkdir()
        tiers = [{"name": "ssd", "paths": [str(tmp_path / tier)], "keepFree": "64Mi"}]
        config = tmp_path / "config.yaml"
        config.write_text(json.dumps({"origins": [destination.origin], "tiers": tiers}))
        home = {"XDG_CACHE_HOME": str(tmp_path)}
        return mount(destination.url, "--writable", "--config", config, env=home)

    node = start("old")
    fail_to_save(node, proxy, "model", b"precious")
    node.kill()
    assert list((tmp_path / "old/warmset-staging").glob("*/*.data"))
    proxy.hook = None
    start("new").command("sync")
    assert destination.tree() == {"model": b"precious"}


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


def test_an_orderly_stop_lets_the_test_of_preconditions_remove_its_object(destination, a, proxy):
    fail_to_save(a, proxy, "model", b"precious")
    a.kill()
    written = threading.Event()

    def delay_the_test(request):
        if request.method == "PUT" and ".warmset-upload-" in request.key:
            reply = request.forward()
            if reply.status == 200:
                written.set()
                time.sleep(2)
            return reply
        return None

    proxy.hook = delay_the_test
    a.start()
    assert written.wait(60)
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
