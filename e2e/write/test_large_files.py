"""A large file's parts are sent while it is written, and its unchanged ranges are never sent."""

import collections
import itertools
import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness.content import content
from harness.process import wait_for
from harness.servers.destinations import split_recovered, writable_flags
from harness.servers.proxy import FaultProxy, s3_error
from harness.workloads.kills import kill_server
from harness.workloads.reading import read_from_server

RWF_NOAPPEND = 0x20  # Since Linux 6.9.
MIB = 1 << 20
PART = 16 * MIB
BIG = content("big", 2 * PART + 1000)

on_s3_and_azure = pytest.mark.parametrize(
    "destination", ["bucket", pytest.param("azure", marks=pytest.mark.extended)], indirect=True
)
on_s3 = pytest.mark.parametrize("destination", ["bucket"], indirect=True)


@pytest.fixture
def proxy(destination):
    with FaultProxy.for_url(destination.origin["endpoint"]) as server:
        yield server


@pytest.fixture
def node(destination, mount, proxy, tmp_path):
    """`node()` mounts the destination through the proxy. Nothing is uploaded at an interval."""
    origin = destination.origin | {"endpoint": proxy.endpoint}
    return lambda: mount(
        destination.url, *writable_flags(tmp_path, origin), "--set", "upload-interval=1h"
    )


@pytest.fixture
def data(node):
    return node()


def is_part(request):
    return request.body_bytes > 0 and bool({"partNumber", "blockid"} & request.query.keys())


def is_completion(request):
    return request.method == "POST" and "uploadId" in request.query


def sent_parts(proxy):
    """The size of each part that was sent with its bytes."""
    return sorted(request.body_bytes for request in proxy.requests if is_part(request))


def sent_bytes(proxy):
    return sum(request.body_bytes for request in proxy.requests)


def write_parts(file, proxy, data):
    """Writes `data`, and waits until the origin has been sent each of its whole parts."""
    expected = len(sent_parts(proxy)) + len(data) // PART
    file.write(data)
    wait_for("the parts", lambda: len(sent_parts(proxy)) == expected)


def records(data, suffix):
    cache = Path(data.args[data.args.index("--cache-dir") + 1])
    return list(cache.rglob(f"*{suffix}"))


@on_s3_and_azure
def test_close_sends_only_the_tail_and_nobody_sees_the_file_before(destination, data, proxy):
    (data.path / "big").write_bytes(b"old")
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        assert destination.tree()["big"] == b"old"
        assert sent_parts(proxy) == [PART, PART]
    assert sent_parts(proxy) == [1000, PART, PART]
    assert destination.tree() == {"big": BIG}
    assert records(data, ".parts") == records(data, ".intent") == []


@on_s3_and_azure
def test_a_part_that_is_written_again_is_sent_again(destination, data, proxy):
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        os.pwrite(file.fileno(), b"header", 0)
    assert sent_parts(proxy) == [1000, PART, PART, PART]
    assert destination.tree() == {"big": b"header" + BIG[6:]}


@on_s3
def test_a_part_that_is_written_on_its_way_is_sent_again(destination, data, proxy):
    with (data.path / "big").open("wb", buffering=0) as file:
        patches = iter([b"header"])

        def patch(request):
            if request.query.get("partNumber") == "1" and (header := next(patches, None)):
                os.pwrite(file.fileno(), header, 0)

        proxy.hook = patch
        file.write(BIG)
        wait_for("the patch", lambda: read_from_server(data.path / "big").startswith(b"header"))
    assert destination.tree() == {"big": b"header" + BIG[6:]}


@on_s3_and_azure
@pytest.mark.parametrize("patched", [False, True])
def test_a_new_server_resumes_from_the_parts_that_arrived(destination, data, proxy, patched):
    expected = b"header" + BIG[6:] if patched else BIG
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG[:PART])
        write_parts(file, proxy, BIG[PART:])
        wait_for("the receipts", lambda: receipts_saved(data) == 2)
        os.pwrite(file.fileno(), expected[:6], 0)
        kill_server(data)
        proxy.reset()
    assert sent_parts(proxy) == ([1000, PART] if patched else [1000])
    assert destination.tree() == {"big": expected}


def receipts_saved(data):
    """Each entry of a .parts record has its part's size, which is this varint."""
    return sum(path.read_bytes().count(b"\x80\x80\x80\x08") for path in records(data, ".parts"))


@on_s3
@pytest.mark.parametrize("times", [6, pytest.param(100, marks=pytest.mark.extended)])
def test_kills_between_parts_lose_nothing_and_leave_no_upload(destination, data, proxy, times):
    rng, kills, budget = random.Random(times), itertools.count(1), collections.deque()

    def kill_around(request):
        if not is_part(request) and not is_completion(request):
            return None
        try:
            arrives = budget.popleft()
        except IndexError:
            return None
        if arrives is None:
            return None
        if arrives:
            request.forward().read()
        with one_at_a_time:
            kill_server(data)
            next(kills)
        raise ConnectionError

    one_at_a_time = threading.Lock()
    proxy.hook = kill_around
    for number in range(times):
        # The kill comes at one of the three parts or at the completion, before or after it arrives.
        budget.extend([None] * (number % 4) + [rng.random() < 0.5])
        version = content("big", len(BIG), version=number)
        (data.path / "big").write_bytes(version)
        assert destination.read("big") == version
        proxy.reset()
    wait_for("the uploads to go", lambda: destination.tree() == {"big": version}, 30)
    with one_at_a_time:
        assert data.status()["server_restarts"] == next(kills) - 1 == times


@on_s3
@pytest.mark.parametrize("change", ["unlink", "rename", "rename its directory", "truncate"])
def test_a_change_to_an_open_file_leaves_no_upload(destination, data, proxy, change):
    path = data.path / "tmp/big"
    path.parent.mkdir()
    with path.open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        assert destination.uploads() == ["out/tmp/big"]
        if change == "unlink":
            path.unlink()
            expected = {"tmp": None}
        elif change == "rename":
            path.rename(data.path / "big")
            expected = {"tmp": None, "big": BIG}
        elif change == "rename its directory":
            path.parent.rename(data.path / "done")
            expected = {"done": None, "done/big": BIG}
        else:
            file.truncate(5)
            expected = {"tmp": None, "tmp/big": BIG[:5]}
        wait_for("the upload to go", lambda: not destination.uploads())
    assert destination.tree() == expected


@on_s3
def test_a_file_that_shrinks_and_grows_has_none_of_its_old_parts(destination, data, proxy):
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        file.truncate(PART + 5)
        file.truncate(len(BIG))
    assert destination.tree() == {"big": BIG[: PART + 5].ljust(len(BIG), b"\0")}


@on_s3
def test_a_killed_writer_leaves_the_old_file_and_no_upload(destination, data, proxy):
    (data.path / "big").write_bytes(b"old")
    script = (
        "import sys; f = open(sys.argv[1], 'wb', 0); f.write(bytes(17 << 20)); print(); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-uc", script, data.path / "big"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as job:
        job.stdout.readline()
        wait_for("the first part", lambda: sent_parts(proxy))
        job.kill()
    expected = {"big": b"old"}, {"big": bytes(17 * MIB)}
    wait_for("it to be set aside", lambda: split_recovered(destination.tree()) == expected)


@on_s3_and_azure
def test_attributes_that_are_set_after_the_parts_cost_no_second_trip(data, node, proxy):
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        os.fchown(file.fileno(), 1234, 1235)
        os.fchmod(file.fileno(), 0o751)
        os.utime(file.fileno(), (0, 1_234_567_890.5))
    assert sent_parts(proxy) == [1000, PART, PART]
    for path in data.path / "big", node().path / "big":
        seen = path.stat()
        assert (seen.st_uid, seen.st_mode, seen.st_mtime) == (1234, 0o100751, 1_234_567_890.5)
        assert path.read_bytes() == BIG


@on_s3
def test_storing_those_attributes_does_not_undo_a_later_save(destination, data, proxy):
    def save_after_completion(request):
        if not is_completion(request):
            return None
        proxy.hook = None
        reply = request.forward()
        reply = reply.with_body(reply.read())
        destination.bucket.put("out/big", b"newer")
        return reply

    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        os.fchmod(file.fileno(), 0o600)
        proxy.hook = save_after_completion
    assert destination.tree() == {"big": b"newer"}


@on_s3_and_azure
def test_the_last_to_close_wins_over_a_save_between_its_parts(destination, data, node, proxy):
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        (node().path / "big").write_bytes(b"quick")
    assert destination.tree() == {"big": BIG}


@on_s3
def test_an_upload_that_began_before_another_save_is_not_completed(destination, data, proxy):
    """On AWS, the upload that began last makes the current version, whichever completes last."""
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        destination.bucket.put("out/big", b"quick")
    completed = [r.query["uploadId"] for r in proxy.requests if is_completion(r)]
    assert next(r.query["uploadId"] for r in proxy.requests if is_part(r)) not in completed
    assert destination.tree() == {"big": BIG}


@on_s3
def test_an_upload_that_the_origin_has_aborted_starts_again(destination, data, proxy):
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        upload = next(request for request in proxy.requests if is_part(request)).query["uploadId"]
        destination.bucket.client.abort_multipart_upload(
            Bucket=destination.bucket.name, Key="out/big", UploadId=upload
        )
    assert destination.tree() == {"big": BIG}


def fail_first(count, matches=lambda request: True):
    calls = itertools.count()
    return lambda r: s3_error(500, "InternalError") if matches(r) and next(calls) < count else None


@on_s3
def test_an_outage_at_close_does_not_waste_the_parts(destination, data, proxy):
    (data.path / "big").write_bytes(b"old")
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG[: 2 * PART])
        wait_for("the receipts", lambda: receipts_saved(data) == 2)
        proxy.hook = fail_first(12)
    assert sent_parts(proxy) == [PART, PART]
    assert destination.tree() == {"big": BIG[: 2 * PART]}


@on_s3
def test_an_abort_that_fails_is_repeated(destination, data, proxy):
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(file, proxy, BIG)
        proxy.hook = fail_first(2, lambda r: r.method == "DELETE" and "uploadId" in r.query)
        file.truncate(5)
    assert destination.tree() == {"big": BIG[:5]}


def append(path, record):
    with path.open("ab") as file:
        file.write(record)


@on_s3_and_azure
@pytest.mark.parametrize(
    "size", [20_000_000, pytest.param(200_000_000, marks=pytest.mark.extended)]
)
def test_ten_appends_neither_fetch_nor_send_the_old_bytes(destination, node, proxy, size):
    expected = content("log", size)
    destination.bucket.put("out/log", expected)
    nodes = node(), node()
    for number in range(10):
        record = content("record", 1000, version=number)
        append(nodes[number // 2 % 2].path / "log", record)
        expected += record
    assert sent_parts(proxy) == [1000] * 10
    assert sent_bytes(proxy) < 100_000
    assert sum(request.reply_bytes for request in proxy.requests) < 100_000
    assert destination.tree() == {"log": expected}


@on_s3
def test_appends_of_two_open_descriptors_arrive_once_each_through_kills(destination, node, proxy):
    destination.bucket.put("out/log", BIG)
    nodes = node(), node()
    with (
        (nodes[0].path / "log").open("ab", buffering=0) as first,
        (nodes[1].path / "log").open("ab", buffering=0) as second,
    ):
        for number in range(6):
            file = (first, second)[number % 2]
            file.write(b"%d" % number)
            kill_server(nodes[number // 3])
            os.fsync(file.fileno())
    assert sent_parts(proxy) == [1] * 6
    assert proxy.traffic().get_bytes <= len(nodes)  # Each reads a byte to test its credentials.
    assert destination.tree() == {"log": BIG + b"012345"}


@on_s3
@pytest.mark.parametrize("then", ["patch", "truncate", "link"])
def test_a_file_that_is_being_appended_to_can_be_read_and_changed(destination, data, then):
    destination.bucket.put("out/log", BIG)
    path = data.path / "log"
    with path.open("ab", buffering=0) as log:
        log.write(b"more")
        assert read_from_server(path) == BIG + b"more"
        if then == "patch":
            with path.open("r+b") as file:
                file.write(b"header")
            expected = {"log": b"header" + BIG[6:] + b"more"}
        elif then == "truncate":
            log.truncate(PART + 5)
            expected = {"log": BIG[: PART + 5]}
        else:
            os.link(path, data.path / "copy")
            expected = {"log": BIG + b"more", "copy": BIG + b"more"}
    assert destination.tree() == expected


@on_s3
def test_one_read_spans_two_old_blocks_and_the_appended_bytes(destination, data):
    destination.bucket.put("out/log", BIG)
    with (data.path / "log").open("ab", buffering=0) as log:
        log.write(b"more")
        file = os.open(data.path / "log", os.O_RDONLY | os.O_DIRECT)
        try:
            assert os.pread(file, 4000, len(BIG) - 2000) == BIG[-2000:] + b"more"
        finally:
            os.close(file)
    assert data.status()["server_restarts"] == 0


@on_s3
def test_a_write_at_an_offset_of_an_appending_descriptor_arrives(destination, node):
    destination.bucket.put("out/log", BIG)
    with (node().path / "log").open("ab", buffering=0) as log:
        log.write(b"more")
        os.pwritev(log.fileno(), [b"header"], 0, RWF_NOAPPEND)
    assert destination.tree() == {"log": b"header" + BIG[6:] + b"more"}


@on_s3
def test_a_write_over_an_append_whose_reply_was_lost_arrives(destination, data, proxy):
    def kill_after_completion(request):
        if is_completion(request):
            proxy.hook = lambda _: s3_error(403, "AccessDenied")
            request.forward().read()
            kill_server(data)
            raise ConnectionError

    destination.bucket.put("out/log", BIG)
    data.command("refresh")
    with (data.path / "log").open("ab", buffering=0) as log:
        log.write(b"more")
        proxy.hook = kill_after_completion
        data.command("sync", check=False)
        proxy.hook = None
        os.pwritev(log.fileno(), [b"M"], len(BIG), RWF_NOAPPEND)
    assert destination.tree() == {"log": BIG + b"More"}


@on_s3
def test_an_append_that_another_overtakes_fetches_nothing(destination, node, proxy):
    def overtake(request):
        if "x-amz-copy-source" in request.headers:
            proxy.hook = None
            append(second.path / "log", b"first")

    destination.bucket.put("out/log", BIG)
    first, second = node(), node()
    with (first.path / "log").open("ab") as log:
        log.write(b"second")
        proxy.reset()
        proxy.hook = overtake
    assert [request.target for request in proxy.requests if request.kind == "get"] == []
    assert destination.tree() == {"log": BIG + b"firstsecond"}


@on_s3
def test_an_append_to_a_file_that_appears_during_an_outage_arrives(destination, data, proxy):
    def create_and_fail(_):
        proxy.hook = None
        destination.bucket.put("out/log", b"first")
        return s3_error(500, "InternalError")

    (data.path / "other").touch()  # After its first upload, a server knows the bucket's conditions.
    with (data.path / "log").open("ab") as log:
        log.write(b"second")
        proxy.hook = create_and_fail
    assert destination.tree() == {"other": b"", "log": b"firstsecond"}


@on_s3_and_azure
def test_a_patch_sends_only_the_ranges_around_it(destination, node, proxy):
    destination.bucket.put("out/big", BIG)
    expected = bytearray(BIG)
    with (node().path / "big").open("r+b", buffering=0) as file:
        for offset in PART + 5, 0:
            proxy.reset()
            os.pwrite(file.fileno(), b"patch", offset)
            os.fsync(file.fileno())
            expected[offset : offset + 5] = b"patch"
            assert sent_parts(proxy) == [8 * MIB]
            assert destination.tree() == {"big": expected}


@on_s3
@pytest.mark.parametrize(
    ("status", "code", "tries"),
    # InvalidPart is for parts of unequal size, and also for an upload that someone has aborted.
    [(501, "NotImplemented", 1), (412, "PreconditionFailed", 1), (400, "InvalidPart", 2)],
)
def test_an_origin_that_cannot_copy_ranges_gets_the_whole_file(
    destination, data, proxy, status, code, tries
):
    destination.bucket.put("out/log", BIG)
    copying = set()

    def refuse(request):
        if is_copy := "x-amz-copy-source" in request.headers:
            copying.add(request.query["uploadId"])
        completes = is_completion(request) and request.query["uploadId"] in copying
        refused = completes if code == "InvalidPart" else is_copy
        return s3_error(status, code) if refused else None

    proxy.hook = refuse
    with (data.path / "log").open("ab", buffering=0) as log:
        for record in b"more", b" and more":
            log.write(record)
            os.fsync(log.fileno())
    assert len(copying) == tries
    assert proxy.traffic().get_bytes < 2 * len(BIG)
    assert destination.tree() == {"log": BIG + b"more and more"}
