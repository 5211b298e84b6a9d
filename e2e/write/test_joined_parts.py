"""On GCS and HDFS, a large file's parts are hidden files, which `close` joins."""

import json
import os
import threading
import time

import pytest

from harness.content import content
from harness.process import wait_for
from harness.servers.destinations import tree_of, writable_flags
from harness.servers.proxy import FaultProxy, Reply
from harness.workloads.kills import kill_server

PART = 16 << 20
BIG = content("big", 2 * PART + 1000)
HIDDEN = ".warmset-upload-"

extended = pytest.mark.extended
on_both = pytest.mark.parametrize(
    "destination", ["hdfs", pytest.param("gcs", marks=extended)], indirect=True
)
on_hdfs = pytest.mark.parametrize("destination", ["hdfs"], indirect=True)
on_gcs = pytest.mark.parametrize(
    "destination", [pytest.param("gcs", marks=extended)], indirect=True
)


@pytest.fixture
def node(writable_mount):
    return lambda **settings: writable_mount("--set", "upload-interval=1h", **settings)


@pytest.fixture
def proxy(destination):
    with FaultProxy.for_url(destination.origin["endpoint"]) as server:
        yield server


def write_parts(destination, file):
    """Writes the rest of BIG, and waits until the origin has both of its whole parts."""

    def parts():
        return {data for name, data in destination.tree().items() if name.startswith(HIDDEN)}

    file.write(BIG[file.tell() :])
    wait_for("the parts", lambda: parts() >= {BIG[:PART], BIG[PART : 2 * PART]})


def is_compose(request):
    return request.key.endswith("/compose")


def gcs_error(status, reason):
    error = {"code": status, "message": "injected fault", "errors": [{"reason": reason}]}
    return Reply(status, {}, []).with_body(json.dumps({"error": error}).encode())


def sent_bytes(proxy):
    return sum(request.body_bytes for request in proxy.requests)


@on_both
def test_close_joins_the_parts_and_nobody_sees_the_file_before(destination, node):
    data = node()
    (data.path / "big").write_bytes(b"old")
    with (data.path / "big").open("wb", buffering=0) as file:
        write_parts(destination, file)
        other = node()
        assert tree_of(other.path) == {"big": b"old"}
        os.fchmod(file.fileno(), 0o751)
    assert destination.tree() == {"big": BIG}
    assert (other.path / "big").stat().st_mode == 0o100751


@on_hdfs
@pytest.mark.parametrize("first_part", ["replaced", "deleted"])
def test_close_relies_on_the_parts_while_they_last(destination, hdfs, node, first_part):
    with (node().path / "big").open("wb", buffering=0) as file:
        write_parts(destination, file)
        (name,) = (name for name, data in destination.tree().items() if data == BIG[:PART])
        if first_part == "replaced":
            destination.replace(name, bytes(PART))
        else:
            hdfs.delete(f"{destination.url.removeprefix(hdfs.url())}/{name}")
    start = bytes(PART) if first_part == "replaced" else BIG[:PART]
    assert destination.tree() == {"big": start + BIG[PART:]}


@on_hdfs
@pytest.mark.parametrize(("name", "join"), [("plain", False), ("with,comma", True)])
def test_hdfs_gets_no_parts_that_are_not_to_be_joined(destination, node, name, join):
    data = node(joinParts=join)
    (data.path / name).mkdir()
    with (data.path / name / "big").open("wb", buffering=0) as file:
        file.write(BIG)
        time.sleep(1)
        assert destination.tree() == {name: None}
    assert destination.tree() == {name: None, f"{name}/big": BIG}


@on_both
@pytest.mark.parametrize("change", ["patch", "kill", "unlink", "rename its directory", "truncate"])
def test_a_change_to_an_open_file_leaves_no_part(destination, node, change):
    data = node()
    path = data.path / "tmp/big"
    path.parent.mkdir()
    expected = {"tmp": None, "tmp/big": BIG}
    with path.open("wb", buffering=0) as file:
        write_parts(destination, file)
        if change == "patch":
            os.pwrite(file.fileno(), b"header", 0)
            expected["tmp/big"] = b"header" + BIG[6:]
        elif change == "kill":
            kill_server(data)
        elif change == "unlink":
            path.unlink()
            path.parent.rmdir()
            expected = {}
        elif change == "rename its directory":
            path.parent.rename(data.path / "done")
            expected = {"done": None, "done/big": BIG}
        else:
            file.truncate(5)
            expected["tmp/big"] = BIG[:5]
    wait_for("the parts to go", lambda: destination.tree() == expected, 30)


@on_both
def test_parts_are_sent_early_after_an_fsync_too(destination, node):
    with (node().path / "big").open("wb", buffering=0) as file:
        file.write(BIG[: PART + 1000])
        os.fsync(file.fileno())
        wait_for("its part to go", lambda: list(destination.tree()) == ["big"])
        write_parts(destination, file)
    assert destination.tree() == {"big": BIG}


@on_gcs
@pytest.mark.parametrize("arrives", [False, True])
def test_a_kill_at_the_compose_sends_no_part_again(destination, node, proxy, arrives):
    def kill(request):
        if is_compose(request):
            proxy.hook = None
            if arrives:
                request.forward().read()
            kill_server(data)
            raise ConnectionError

    data = node(endpoint=proxy.endpoint)
    proxy.hook = kill
    (data.path / "big").write_bytes(BIG)
    assert data.status()["server_restarts"] == 1
    assert sent_bytes(proxy) < len(BIG) + 100_000
    wait_for("the parts to go", lambda: destination.tree() == {"big": BIG}, 30)


@on_gcs
def test_appends_are_composed_and_never_delete_the_old_version(destination, node, proxy):
    def note_compose(request):
        if is_compose(request):
            deletes.append(json.loads(request.body).get("deleteSourceObjects", False))

    deletes, proxy.hook = [], note_compose
    nodes = node(endpoint=proxy.endpoint), node(endpoint=proxy.endpoint)
    (nodes[0].path / "log").write_bytes(BIG)
    proxy.reset()
    for number in range(10):
        with (nodes[number // 2 % 2].path / "log").open("ab") as log:
            log.write(b"%d" % number)
    assert deletes == [True] + [False] * 10
    assert sent_bytes(proxy) + sum(request.reply_bytes for request in proxy.requests) < 200_000
    assert destination.tree() == {"log": BIG + b"0123456789"}
    with (nodes[0].path / "log").open("r+b") as log:
        log.write(b"header")
    assert destination.tree() == {"log": b"header" + BIG[6:] + b"0123456789"}


@on_gcs
@pytest.mark.parametrize("why", ["turned off", "may not delete"])
def test_no_parts_are_made_that_would_stay(destination, node, proxy, why):
    refusal = gcs_error(403, "forbidden")
    proxy.hook = lambda r: refusal if r.method == "DELETE" and why == "may not delete" else None
    data = node(endpoint=proxy.endpoint, joinParts=why != "turned off")
    (data.path / "big").write_bytes(BIG)
    assert not any(HIDDEN in request.query.get("name", "") for request in proxy.requests)
    assert destination.tree() == {"big": BIG}


@on_gcs
def test_a_failure_of_the_last_compose_wastes_none_of_the_others(destination, node, proxy):
    def as_google_does(request):
        """The emulator ignores deleteSourceObjects."""
        if not is_compose(request):
            return None
        sources = {source["name"] for source in json.loads(request.body)["sourceObjects"]}
        if request.key.endswith("/big/compose") and next(failures, None):
            return gcs_error(503, "backendError")
        if sources & deleted:
            return gcs_error(404, "notFound")
        deleted.update(sources)
        return None

    failures, deleted, proxy.hook = iter([True]), set(), as_google_does
    parts = [content("part", PART, version=number) for number in range(33)]
    with (node(endpoint=proxy.endpoint).path / "big").open("wb") as file:
        file.writelines(parts)
    assert next(failures, None) is None
    assert sent_bytes(proxy) < 34 * PART
    stored = destination.tree()
    assert (list(stored), stored["big"] == b"".join(parts)) == (["big"], True)


@on_gcs
def test_a_part_that_is_on_its_way_when_its_file_goes_is_removed_too(destination, node, proxy):
    def delay(request):
        if request.body_bytes < PART:
            return None
        sent.set()
        time.sleep(2)
        try:
            return request.forward()
        finally:
            stored.set()

    sent, stored, proxy.hook = threading.Event(), threading.Event(), delay
    path = node(endpoint=proxy.endpoint).path / "big"
    with path.open("wb", buffering=0) as file:
        file.write(BIG[:PART])
        assert sent.wait(30)
        path.unlink()
    assert stored.wait(30)
    wait_for("the part to go", lambda: destination.tree() == {}, 10)


@on_hdfs
def test_a_source_that_a_large_file_makes_is_not_private(destination, mount, tmp_path):
    data = mount(f"{destination.url}/new", *writable_flags(tmp_path, destination.origin))
    with (data.path / "big").open("wb", buffering=0) as file:
        file.write(BIG)
        wait_for("the parts' directory", lambda: len(destination.tree()) > 1)
    assert destination.mode("new") == 0o755
