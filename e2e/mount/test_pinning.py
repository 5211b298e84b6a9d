"""`as-of` and `expect`: a mount that shows the same bytes on every day."""

import errno
import os
import re
import signal
import time

import pytest

from harness import history
from harness.content import content, small_files
from harness.process import free_port, wait_for
from harness.servers.clouds import GcsBucket
from harness.servers.hub import REPOSITORY, FakeHub
from harness.servers.proxy import FaultProxy, s3_error
from harness.workloads.reading import fault, read_tree


@pytest.fixture
def versioned(bucket):
    bucket.keep_versions()
    return bucket


def check_history(model, start):
    """`start(*args)` mounts the source with an empty cache."""
    fingerprints = set()
    for moment, files in model.items():
        volume = start("--set", f"as-of={moment}")
        assert read_tree(volume.path) == files, moment
        fingerprints.add(volume.status()["fingerprint"])
        volume.kill()
    assert len(fingerprints) == len(model)


def test_a_versioned_bucket_is_shown_as_it_was(versioned, mount):
    model = history.play(history.writing_to(versioned))
    check_history(model, lambda *args: mount(versioned.url(), *args))


def test_a_google_bucket_is_shown_as_it_was(gcs, mount):
    bucket = GcsBucket(gcs.endpoint, "history", versioned=True)
    model = history.play(history.writing_to(bucket))
    env = {"STORAGE_EMULATOR_HOST": gcs.endpoint}
    check_history(model, lambda *args: mount(bucket.url(), *args, env=env))
    with pytest.raises(RuntimeError, match="versioning is not enabled"):
        mount(gcs.bucket().url(), "--set", f"as-of={history.now()}", env=env)


def test_a_repository_of_the_hub_is_shown_as_it_was(mount):
    nothing = ("127.0.0.1", free_port())
    with FaultProxy(nothing) as api, FaultProxy(nothing) as downloads:
        hub = FakeHub(downloads.endpoint)
        api.hook, downloads.hook = hub.handle, hub.handle_download

        def start(*args):
            return mount(f"hf://{REPOSITORY}", *args, env={"HF_ENDPOINT": api.endpoint})

        check_history(history.play(hub.push), start)
        with pytest.raises(RuntimeError, match="no commit that is so old"):
            start("--set", "as-of=2020-01-01T00:00:00Z")


def test_versions_that_span_pages_are_listed_once(versioned, mount):
    sizes = small_files(1100, size=1)
    versioned.seed(sizes)
    versioned.put("small/busy", b"then")
    moment = history.now()
    versioned.seed(sizes, version=1)
    for n in range(1010):
        versioned.put("small/busy", b"%d" % n)
    volume = mount(versioned.url(), "--set", f"as-of={moment}")
    expected = {name: content(name, 1) for name in sizes} | {"small/busy": b"then"}
    assert read_tree(volume.path) == expected
    one_file = mount(versioned.url("small/busy"), "--set", f"as-of={moment}")
    assert read_tree(one_file.path) == {"busy": b"then"}


def test_a_slow_page_delays_a_pinned_mount(versioned, mount, proxy):
    versioned.seed(small_files(1100, size=1))
    moment = history.now()
    proxy.hook = lambda request: time.sleep(7) if request.query.get("key-marker") else None
    volume = mount(versioned.url(), "--set", f"as-of={moment}", endpoint=proxy.endpoint)
    assert volume.status()["files"] == 1100


def test_times_share_unchanged_bytes_and_a_recorded_fingerprint(versioned, mount, proxy, tmp_path):
    def read(*args):
        proxy.reset()
        volume = mount(
            versioned.url(), "--cache-dir", tmp_path / "cache", *args, endpoint=proxy.endpoint
        )
        seen = read_tree(volume.path), volume.status()["fingerprint"]
        volume.stop()
        return *seen, {r.key for r in proxy.requests if r.kind == "get" and r.reply_bytes > 1}

    versioned.put("same", b"unchanged")
    versioned.put("changed", b"first")
    first, fingerprint, _ = read()
    moment = history.now()
    versioned.put("changed", b"second")
    pin = "--set", f"as-of={moment}", "--set", f"expect={fingerprint}"
    assert read(*pin) == (first, fingerprint, set())

    later, other, fetched = read("--set", f"as-of={history.now()}")
    assert (later, fetched) == (first | {"changed": b"second"}, {"changed"})
    assert other != fingerprint


def test_an_expired_version_is_named_and_never_replaced(versioned, minio, mount):
    versioned.put("a", b"stays")
    old = minio.client.put_object(Bucket=versioned.name, Key="b", Body=b"old")["VersionId"]
    pin = "--set", f"as-of={history.now()}"
    versioned.put("b", b"new")
    volume = mount(versioned.url(), *pin)
    fingerprint = volume.status()["fingerprint"]
    minio.client.delete_object(Bucket=versioned.name, Key="b", VersionId=old)
    volume.command("refresh")
    with pytest.raises(OSError, match="Input/output"):
        (volume.path / "b").read_bytes()
    assert re.search(f"/b: .*no longer has its version .{old}", volume.log())
    assert old in volume.command("prewarm", check=False).stderr
    with pytest.raises(RuntimeError, match=f"pinned to {fingerprint}"):
        mount(versioned.url(), *pin, "--set", f"expect={fingerprint}")


def test_an_upload_that_was_under_way_does_not_slip_in(versioned, minio, mount, proxy):
    versioned.put("a", b"there")
    moment = history.now()
    volume = mount(versioned.url(), "--set", f"as-of={moment}", endpoint=proxy.endpoint)
    fingerprint = volume.status()["fingerprint"]
    versioned.put("late", b"parts")

    def date_it_at_its_start(request):  # As S3 does, and MinIO does not.
        if "versions" not in request.query:
            return None
        reply = request.forward()
        return reply.with_body(re.sub(rb"<LastModified>\d{4}", b"<LastModified>2020", reply.read()))

    proxy.hook = date_it_at_its_start
    server = volume.server_pid()
    os.kill(server, signal.SIGKILL)
    volume.server_pid(other_than=server)
    volume.command("refresh")
    assert os.listdir(volume.path) == ["a"]
    assert volume.status()["fingerprint"] == fingerprint
    with pytest.raises(RuntimeError, match="fingerprint as of"):
        mount(
            versioned.url(),
            "--set",
            f"as-of={moment}",
            "--set",
            f"expect={fingerprint}",
            endpoint=proxy.endpoint,
        )


def test_an_incomplete_history_is_refused(bucket, mount):
    bucket.put("a", b"lost")
    pin = "--set", f"as-of={history.now()}"
    with pytest.raises(RuntimeError, match=r"versioning is not enabled.*`expect`"):
        mount(bucket.url(), *pin)
    bucket.put("a", b"written over it")
    bucket.keep_versions()
    with pytest.raises(RuntimeError, match='"a" was changed later, while versioning was off'):
        mount(bucket.url(), *pin)


@pytest.mark.parametrize(
    ("source", "args", "words"),
    [
        ("az://data@account", ["as-of=2024-01-01T00:00:00Z"], "az:// cannot tell .* set `expect`"),
        ("s3://data", ["as-of=2024-01-01"], "a time with its zone"),
        ("s3://data", ["as-of=2999-01-01T00:00:00Z"], "in the future"),
        ("s3://data", ["as-of=created"], "only a claim has a time of creation"),
        ("s3://data", ["expect=abc"], "not a fingerprint"),
        ("s3://data", [f"expect={'a' * 32}", "always-fresh=*"], "cannot have always-fresh"),
        ("s3://data", [f"expect={'a' * 32}", "--writable"], "cannot be writable"),
    ],
)
def test_a_pin_that_cannot_hold_is_refused(mount, source, args, words):
    with pytest.raises(RuntimeError, match=words):
        mount(source, *(arg if arg.startswith("--") else f"--set={arg}" for arg in args))


def test_expect_holds_any_source_to_one_listing(bucket, mount, proxy):
    bucket.put("a", b"one")
    bucket.put("b", b"two")
    plain = mount(bucket.url())
    fingerprint = wait_for("a listing", lambda: plain.status()["fingerprint"])
    assert fingerprint == "0f5471875eadd2d68b11e07c6a768a66", "users have recorded such values"
    settings = "--set", f"expect={fingerprint.upper()}", "--set", "refresh=on-start; 1s"
    volume = mount(bucket.url(), *settings, endpoint=proxy.endpoint)
    assert (volume.path / "a").read_bytes() == b"one"

    bucket.put("b", b"2")
    bucket.put("c", b"three")
    volume.command("refresh")
    for _ in range(2):
        with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
            (volume.path / "b").read_bytes()
    volume.stop()
    with fault(proxy, lambda _: s3_error(500, "InternalError")):
        volume.start()
        assert sorted(os.listdir(volume.path)) == ["a", "b"]

    plain.command("refresh")
    now = plain.status()["fingerprint"]
    with pytest.raises(RuntimeError, match=f"is {now}, but the volume is pinned to {fingerprint}"):
        mount(bucket.url(), *settings)
