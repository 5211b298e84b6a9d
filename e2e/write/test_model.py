"""Three mounts of one source under random faults lose, double and mix no acknowledged write."""

import collections
import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from compat.release import released_program
from harness.process import WARMSET, wait_for
from harness.servers.destinations import InBucket, InCloud, InHdfs, writable_flags
from harness.servers.proxy import FaultProxy
from harness.workloads import history
from harness.workloads.history import NameGuard, Operation
from harness.workloads.kills import kill_server

ROUND = 1000  # Operations for each node. The names start empty in each round.


class FaultyNode:
    """A mount with a network of its own, except on a share."""

    def __init__(self, stack, destination, mount, tmp_path, seed, program):
        self.counts, self._rng, self._down_until = collections.Counter(), random.Random(seed), 0
        self.calm = False
        origin = dict(destination.origin)
        if isinstance(destination, InBucket | InCloud):
            origin["endpoint"] = self._proxy(stack, origin["endpoint"])
        elif isinstance(destination, InHdfs):
            origin["namenodes"] = [self._proxy(stack, origin["namenodes"][0])]
        self.mount = mount(destination.url, *writable_flags(tmp_path, origin), program=program)

    def _proxy(self, stack, url):
        proxy = stack.enter_context(FaultProxy.for_url(url))
        proxy.hook = self._disturb
        self._forget_requests = proxy.reset
        return proxy.endpoint

    def _disturb(self, request):
        self._forget_requests()
        chance = 1 if self.calm else self._rng.random()
        if time.monotonic() < self._down_until:
            raise ConnectionError
        if chance > 0.04:
            return None
        reply = request.forward()
        reply = reply if request.method == "HEAD" else reply.with_body(reply.read())
        time.sleep(self._rng.uniform(0, 0.1))
        self.counts["slow reply" if chance > 0.02 else "lost reply"] += 1
        if chance > 0.02:
            return reply
        raise ConnectionError

    def suffer(self, fault):
        self.counts[fault] += 1
        if fault == "outage":
            self._down_until = time.monotonic() + 0.3
            return
        if fault == "lost index":
            self.mount.erase_index()
        kill_server(self.mount)


def run_round(nodes, seed, count, guard, large=False):
    done = threading.Event()

    def inject():
        rng = random.Random(seed)
        faults = ["kill", "outage", "lost index", "kill"]
        while not done.wait(rng.uniform(0.05, 3 if large else 0.6)):
            faults.append(faults.pop(0))
            rng.choice(nodes).suffer(faults[-1])

    with ThreadPoolExecutor(len(nodes) + 1) as pool:
        injecting = pool.submit(inject)
        runs = [
            pool.submit(history.run_node, node.mount.path, name, seed, count, guard, large)
            for name, node in zip("abc", nodes, strict=True)
        ]
        try:
            operations = [operation for run in runs for operation in run.result()]
        finally:
            done.set()
        injecting.result()
    return operations


def check_round(nodes, operations):
    """Ends the faults, and checks the history together with what each node then reads."""
    for node in nodes:
        node.calm = True
        # The kernel reports the last close only after it has returned.
        wait_for("a sync", lambda m=node.mount: not m.command("sync", check=False).returncode)
    final = [
        history.perform(node.mount.path, Operation("final", "read", name))
        for node in nodes
        for name in history.NAMES
    ]
    assert [str(read) for read in final if read.error] == []
    assert history.violations(operations + final)[:10] == []

    # A history in which little succeeds would prove little.
    writes = [op for op in operations if op.kind in ("append", "overwrite", "rename")]
    failed = [str(write) for write in writes if write.error]
    assert len(failed) < len(writes) / 10, failed


@pytest.fixture
def start_nodes(destination, mount, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda program: [
            FaultyNode(stack, destination, mount, tmp_path, seed, program) for seed in range(3)
        ]


def guard_for(destination):
    # This release of MinIO lets If-Match pass on a key that has been deleted, and warmset says so.
    return NameGuard() if isinstance(destination, InBucket) else None


SOAK = [pytest.mark.soak, pytest.mark.timeout(2 * 3600)]
# An operation takes three times as long on MinIO as on a share, and twenty times as long on HDFS.
SOAK_OPERATIONS = {"share": 100_000, "bucket": 30_000, "hdfs": 3000, "gcs": 30_000, "azure": 10_000}


@pytest.mark.parametrize(
    ("destination", "total"),
    [
        pytest.param(kind, total, marks=marks)
        for kind, most in SOAK_OPERATIONS.items()
        for total, marks in [(180, []), (1500, [pytest.mark.extended]), (most, SOAK)]
    ],
    indirect=["destination"],
)
def test_no_acknowledged_write_is_lost_doubled_or_mixed(destination, start_nodes, total):
    nodes = start_nodes(WARMSET)
    for seed, done in enumerate(range(0, total, 3 * ROUND)):
        count = min(ROUND, -((done - total) // 3))
        operations = run_round(nodes, seed, count, guard_for(destination))
        check_round(nodes, operations)
        for name in history.NAMES:
            (nodes[0].mount.path / name).unlink(missing_ok=True)
        for node in nodes:
            node.calm = False
    assert sum(node.counts["kill"] for node in nodes) > 0


@pytest.mark.extended
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("destination", ["bucket"], indirect=True)
def test_the_same_holds_for_files_that_are_sent_in_parts(destination, start_nodes):
    nodes = start_nodes(WARMSET)
    first = Operation("first", "overwrite", "log", bytes(history.LARGE) + b"\n")
    destination.bucket.put("out/log", first.line)
    client, bucket = destination.bucket.client, destination.bucket.name

    def uploads():
        listed = client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])
        return [{"Bucket": bucket, "Key": u["Key"], "UploadId": u["UploadId"]} for u in listed]

    def has_no_parts():
        with contextlib.suppress(client.exceptions.NoSuchUpload):  # It has just been aborted.
            return not any(client.list_parts(**upload).get("Parts") for upload in uploads())
        return False

    try:
        check_round(nodes, [first, *run_round(nodes, 0, 40, guard_for(destination), large=True)])
        assert sum(node.counts["kill"] for node in nodes) > 0
        # An empty upload is left if the reply that begins it is lost.
        wait_for("the parts to go", has_no_parts)
    finally:  # MinIO would list them for every other bucket too.
        for upload in uploads():
            client.abort_multipart_upload(**upload)


@pytest.mark.extended
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("destination", ["bucket"], indirect=True)
def test_the_first_release_fails_the_same_check(destination, start_nodes):
    operations = run_round(start_nodes(released_program()), 0, 150, guard_for(destination))
    assert any(": lost: " in violation for violation in history.violations(operations))


@pytest.mark.parametrize(
    ("seen", "problem"),
    [
        (b"2\n3\n", None),
        (b"2\n", "lost"),
        (None, "lost"),
        (b"2\n3\n3\n", "doubled"),
        (b"2\n3", "mixed"),
        (b"2\n1\n3\n", "brought back"),
    ],
)
def test_the_checker_names_each_kind_of_violation(seen, problem):
    kinds = {1: "append", 2: "overwrite", 3: "append"}
    writes = [Operation(str(n), k, "file-0", b"%d\n" % n, n, n + 0.5) for n, k in kinds.items()]
    found = history.violations([*writes, Operation("4", "read", "file-0", b"", 4, 5, None, seen)])
    assert any(problem in text for text in found) if problem else not found
