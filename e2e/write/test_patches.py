"""A change to part of a large file neither fetches nor sends the rest of it."""

import errno
import os
import random
import zipfile

import pytest

from harness.content import content
from harness.process import wait_for
from harness.servers.destinations import split_recovered
from harness.servers.proxy import FaultProxy, s3_error
from harness.workloads.kills import kill_server
from harness.workloads.reading import read_from_server

MIB = 1 << 20
CHUNK = 8 * MIB
OLD = content("big", 12 * CHUNK + 1000)

on_s3 = pytest.mark.parametrize("destination", ["bucket"], indirect=True)
on_s3_and_azure = pytest.mark.parametrize(
    "destination", ["bucket", pytest.param("azure", marks=pytest.mark.extended)], indirect=True
)


@pytest.fixture
def proxy(destination):
    with FaultProxy.for_url(destination.origin["endpoint"]) as server:
        yield server


@pytest.fixture
def data(destination, writable_mount, proxy):
    destination.bucket.put("out/big", OLD)
    return writable_mount("--set", "upload-interval=1h", endpoint=proxy.endpoint)


def patched(old, offset, text):
    return old[:offset].ljust(offset, b"\0") + text + old[offset + len(text) :]


def sent_and_fetched(proxy):
    return sum(r.body_bytes for r in proxy.requests), sum(r.reply_bytes for r in proxy.requests)


def read_directly(path, offset, size):
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        return os.pread(file, size, offset)
    finally:
        os.close(file)


@on_s3_and_azure
@pytest.mark.parametrize("killed", [False, True])
def test_a_patch_moves_only_the_chunk_around_it(destination, data, proxy, killed):
    with (data.path / "big").open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"patch", 3 * CHUNK + 5)
        if killed:
            kill_server(data)
    assert max(sent_and_fetched(proxy)) < CHUNK + 2 * MIB
    assert destination.tree() == {"big": patched(OLD, 3 * CHUNK + 5, b"patch")}


@on_s3
def test_adding_to_a_zip_archive_moves_only_its_end(destination, data, proxy, tmp_path):
    def add(path, name, text):
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(zipfile.ZipInfo(name), text)

    add(tmp_path / "a.zip", "old", OLD)
    destination.bucket.put("out/a.zip", (tmp_path / "a.zip").read_bytes())
    for directory in tmp_path, data.path:
        add(directory / "a.zip", "new", b"text")
    assert max(sent_and_fetched(proxy)) < 2 * CHUNK
    assert destination.read("a.zip") == (tmp_path / "a.zip").read_bytes()


@on_s3
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(2, 30))]
)
def test_random_changes_give_what_they_give_in_memory(destination, data, seed):
    rng, path, model = random.Random(seed), data.path / "big", OLD

    def near_a_boundary():
        edge = rng.choice([len(model), rng.randrange(len(model) // CHUNK + 1) * CHUNK])
        return max(0, edge + rng.randint(-3000, 3000))

    with path.open("r+b", buffering=0) as file, path.open("ab", buffering=0) as log:
        for _ in range(25):
            text, at = rng.randbytes(rng.randint(1, 4000)), near_a_boundary()
            match rng.choice(["patch", "patch", "append", "resize", "fsync", "kill"]):
                case "patch":
                    os.pwrite(file.fileno(), text, at)
                    model = patched(model, at, text)
                case "append":
                    log.write(text)
                    model += text
                case "resize":
                    size = max(at, len(model) - CHUNK - 5)
                    file.truncate(size)
                    model = model[:size].ljust(size, b"\0")
                case "fsync":
                    os.fsync(file.fileno())
                case "kill":
                    kill_server(data)
            for start in max(0, at - 4000), near_a_boundary():
                assert read_directly(path, start, 9000) == model[start : start + 9000]
    assert destination.tree() == {"big": model}


@on_s3
def test_an_origin_that_refuses_the_copies_gets_the_whole_file(destination, data, proxy):
    proxy.hook = lambda request: (
        s3_error(501, "NotImplemented") if "x-amz-copy-source" in request.headers else None
    )
    with (data.path / "big").open("r+b") as file:
        file.write(b"patch")
    assert destination.tree() == {"big": patched(OLD, 0, b"patch")}


@on_s3
def test_a_conflict_sets_aside_the_chunks_that_were_changed(destination, data):
    file = (data.path / "big").open("r+b", buffering=0)
    os.pwrite(file.fileno(), b"patch", CHUNK)
    destination.bucket.put("out/big", b"theirs")
    with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
        file.close()
    ours = patched(bytes(len(OLD)), CHUNK, b"patch" + OLD[CHUNK + 5 : 2 * CHUNK])
    expected = {"big": b"theirs"}, {"big": ours}
    wait_for("it to be set aside", lambda: split_recovered(destination.tree()) == expected)


@on_s3
def test_the_rest_can_be_read_after_an_upload_whose_reply_was_lost(destination, data, proxy):
    def kill_after_completion(request):
        if request.method == "POST" and "uploadId" in request.query:
            request.forward().read()
            proxy.hook = lambda _: s3_error(403, "AccessDenied")
            kill_server(data)
            raise ConnectionError

    with (data.path / "big").open("r+b", buffering=0) as file:
        file.write(b"patch")
        proxy.hook = kill_after_completion
        data.command("sync", check=False)
        proxy.hook = None
        assert os.pread(file.fileno(), 100, 6 * CHUNK) == OLD[6 * CHUNK :][:100]
    assert destination.tree() == {"big": patched(OLD, 0, b"patch")}


@on_s3
@pytest.mark.parametrize("change", ["removed", "replaced"])
def test_later_writes_are_kept_although_the_old_bytes_are_gone(destination, data, change):
    path = data.path / "big"
    file = path.open("r+b", buffering=0)
    file.write(b"first")
    if change == "removed":
        path.unlink()
    else:
        destination.bucket.put("out/big", b"theirs")
    os.pwrite(file.fileno(), b"x" * 8192, 6 * CHUNK)
    file.truncate(7 * CHUNK)
    assert os.pread(file.fileno(), 8192, 6 * CHUNK) == b"x" * 8192
    with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
        os.pread(file.fileno(), 100, 6 * CHUNK + 8192)
    if change == "removed":
        file.close()
        assert destination.tree() == {}
        return
    with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
        file.close()
    ours = patched(patched(bytes(7 * CHUNK), 0, b"first" + OLD[5:CHUNK]), 6 * CHUNK, b"x" * 8192)
    expected = {"big": b"theirs"}, {"big": ours}
    wait_for("it to be set aside", lambda: split_recovered(destination.tree()) == expected, 20)


@on_s3
def test_a_cached_file_stays_cached(data, proxy):
    data.command("prewarm")
    with (data.path / "big").open("r+b") as file:
        file.write(b"patch")
    wait_for("the cache", lambda: data.status()["cached_bytes"] == len(OLD), 20)
    proxy.reset()
    assert read_from_server(data.path / "big") == patched(OLD, 0, b"patch")
    assert proxy.traffic().get_bytes == 0
