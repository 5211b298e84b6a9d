"""What buckets hold and how they change, seen through a mount."""

import errno
import os
import signal
import threading
import time
import urllib.parse

import pytest

from harness.content import content, small_files
from harness.process import wait_for
from harness.servers.proxy import Reply, Traffic, s3_error
from harness.workloads.reading import fault, file_names, read_from_server, read_tree

MIB = 1 << 20


def serve(objects, page_size=1000):
    """A hook that stands in for S3, with keys that S3 can hold and MinIO cannot."""

    def listing(query):
        after = query.get("continuation-token", query.get("start-after", ""))
        keys = sorted(key for key in objects if key.startswith(query["prefix"]) and key > after)
        page, more = keys[:page_size], len(keys) > page_size
        body = f"<EncodingType>url</EncodingType><IsTruncated>{str(more).lower()}</IsTruncated>"
        body += f"<NextContinuationToken>{page[-1]}</NextContinuationToken>" if more else ""
        for key in page:
            body += f"<Contents><Key>{urllib.parse.quote_plus(key)}</Key>"
            body += f"<Size>{len(objects[key])}</Size><ETag>1</ETag></Contents>"
        return Reply(200, {}, []).with_body(f"<ListBucketResult>{body}</ListBucketResult>".encode())

    def hook(request):
        if request.kind == "list":
            return listing(request.query)
        data = objects[request.key]
        first, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        headers = {"etag": '"1"', "content-range": f"bytes {first}-{last}/{len(data)}"}
        return Reply(206, headers, []).with_body(data[first : last + 1])

    return hook


def test_every_key_that_can_be_a_path_reads_right(bucket, mount):
    names = ["line\nbreak", "a+b", "a b", "100%", "a%20b", " ", "数据/集.txt", "?#&=<>", "n" * 255]
    files = {name: f"bytes of {name}".encode() for name in names} | {"empty": b""}
    for name, data in files.items():
        bucket.put(f"p/{name}", data)
    for marker in ["p/", "p/bare/", "p/数据/"]:
        bucket.put(marker, b"")

    mounted = mount(bucket.url("p"))
    assert read_tree(mounted.path) == files
    assert os.listdir(mounted.path / "bare") == []
    assert mounted.status()["skipped"] == 0
    assert not {path.name for path in mounted.cache_dir.rglob("*")} & {*names, "集.txt"}


def test_keys_that_cannot_be_paths_are_skipped_and_named(proxy, mount, tmp_path):
    unfit = ["a//stray", "./stray", "../stray", "a/../../../stray", "/stray", "stray" * 60]
    files = {"a/kept": b"kept", "...": b"dots", "z": b"last"}
    proxy.hook = serve({f"p/{k}": v for k, v in (dict.fromkeys(unfit, b"x") | files).items()})

    mounted = mount("s3://odd/p", endpoint=proxy.endpoint)
    assert read_tree(mounted.path) == files
    mounted.command("prewarm")
    status = mounted.status()
    assert (status["files"], status["skipped"]) == (len(files), len(unfit))
    for key in unfit:
        assert any(f'"{key}": ' in example for example in status["skipped_examples"])
    assert "a//stray" in mounted.command("status").stdout
    assert not list(tmp_path.rglob("*stray*"))


def test_a_directory_hides_a_file_of_its_name_from_another_page(proxy, mount):
    files = {"a.1": b"1", "a.2": b"2", "a.3": b"3", "a/b": b"inside"}
    proxy.hook = serve(files | {"a": b"hidden"}, page_size=2)

    mounted = mount("s3://odd", endpoint=proxy.endpoint)
    assert (mounted.path / "a").is_dir()
    assert [entry.is_dir() for entry in os.scandir(mounted.path) if entry.name == "a"] == [True]
    assert read_tree(mounted.path) == files
    assert len({request.target for request in proxy.requests if request.kind == "list"}) == 3
    assert mounted.status()["skipped_examples"] == ['"a": a directory has the same name']


@pytest.mark.parametrize("path", ["p", "dt=2024"])
def test_a_source_is_one_dataset_however_it_is_written(bucket, proxy, mount, path):
    for key in [f"{path}/a", f"{path}2/b", f"{path}.c"]:
        bucket.put(key, b"data")
    mounted = mount(bucket.url(path), "--set", "refresh=never", endpoint=proxy.endpoint)
    assert read_tree(mounted.path) == {"a": b"data"}
    mounted.command("prewarm")

    proxy.reset()
    for form in ["s3://{}/", "S3://{}", "s3a://{}", "  s3://{} \n"]:
        mounted.stop()
        mounted.source = form.format(f"{bucket.name}/{path}")
        mounted.start()
        assert read_tree(mounted.path) == {"a": b"data"}
    assert proxy.traffic() == Traffic()


def test_a_source_may_be_one_file(bucket, mount):
    bucket.seed({"model.bin": 100, "model.bin.old": 10}, "p/")
    mounted = mount(bucket.url("p/model.bin"))
    assert read_tree(mounted.path) == {"model.bin": content("model.bin", 100)}


def test_credentials_with_a_trailing_newline_work(minio, bucket, mount):
    bucket.put("a", b"data")
    mounted = mount(bucket.url(), env={name: f"{key}\n" for name, key in minio.credentials.items()})
    assert read_tree(mounted.path) == {"a": b"data"}


@pytest.mark.extended
def test_a_walk_costs_a_request_for_a_thousand_keys_and_then_none(bucket, proxy, mount):
    files = small_files(16_000, size=1)
    bucket.seed(files)
    mounted = mount(bucket.url(), "--set", "refresh=never", endpoint=proxy.endpoint)

    def walk():
        return {name: (mounted.path / name).stat().st_size for name in file_names(mounted.path)}

    assert walk() == files
    assert 16 <= len(proxy.requests) <= 24
    assert any("start-after" in request.query for request in proxy.requests), "it was never split"

    proxy.reset()
    assert walk() == files
    mounted.stop()
    mounted.start()
    assert walk() == files
    assert proxy.traffic() == Traffic()


def test_names_that_do_not_exist_cost_no_request(bucket, proxy, mount):
    bucket.put("lib/real.py", b"pass")
    mounted = mount(bucket.url(), endpoint=proxy.endpoint)
    assert file_names(mounted.path) == ["lib/real.py"]

    proxy.reset()
    server = mounted.server_pid()
    os.kill(server, signal.SIGKILL)  # The new server must not ask the origin either.
    mounted.server_pid(other_than=server)
    for n in range(10_000):
        with pytest.raises(FileNotFoundError):
            os.stat(mounted.path / ["", "lib", "none"][n % 3] / f"module{n}.py")
    assert proxy.traffic() == Traffic()


@pytest.mark.parametrize("seconds", [2, pytest.param(30, marks=pytest.mark.soak)])
def test_reads_outlast_a_storm_of_503s(bucket, proxy, mount, seconds):
    files = small_files(20) | {"large": 5 * MIB}
    bucket.seed(files)
    mounted = mount(bucket.url(), endpoint=proxy.endpoint)

    with fault(proxy, lambda request: s3_error(503, "ServiceUnavailable")) as threads:
        reads = {name: threads.submit((mounted.path / name).read_bytes) for name in files}
        wait_for("a refusal", lambda: mounted.status()["origin_errors"])
        time.sleep(seconds)
        assert not any(read.done() for read in reads.values())
    for name, read in reads.items():
        assert read.result() == content(name, files[name])


def cut_later_pages(request):
    return request.forward().cut(5000) if "continuation-token" in request.query else None


def test_a_truncated_listing_is_never_treated_as_complete(bucket, proxy, mount):
    files = small_files(1100, size=1)
    bucket.seed(files)

    with fault(proxy, cut_later_pages) as threads:
        mounted = mount(bucket.url(), endpoint=proxy.endpoint)
        last = threads.submit((mounted.path / max(files)).stat)
        names = threads.submit(file_names, mounted.path)
        wait_for("the listing to fail", lambda: "will list again" in mounted.log())
        assert not mounted.status()["listed"]
    assert last.result().st_size == 1
    assert names.result() == sorted(files)

    with fault(proxy, cut_later_pages):
        assert "cannot list" in mounted.command("refresh", check=False).stderr
        mounted.stop()
        mounted.start()
        assert file_names(mounted.path) == sorted(files)


class RateLimit:
    """A hook that serves up to `limit` requests at once, and replies SlowDown to the rest."""

    def __init__(self, limit):
        self._slots = threading.Semaphore(limit)
        self.served = []
        self.refused = []

    def __call__(self, request):
        if not self._slots.acquire(blocking=False):
            self.refused.append(request.key)
            return s3_error(503, "SlowDown")
        try:
            time.sleep(0.05)
            self.served.append(request.key)
            return request.forward()
        finally:
            self._slots.release()


def test_readers_and_a_prewarm_share_a_rate_limited_origin(bucket, proxy, mount):
    piece = 4096
    bulk = small_files(400, directory="bulk")
    wanted = small_files(192, size=64 * piece, directory="wanted")
    bucket.seed(bulk | wanted)
    mounted = mount(bucket.url(), endpoint=proxy.endpoint)
    assert len(file_names(mounted.path)) == len(bulk | wanted)

    def read(reader):
        """Two readers want each file at once, at places that the kernel does not merge."""
        offset = reader % 2 * 48 * piece
        for name in sorted(wanted)[reader // 2 :: 32]:
            with (mounted.path / name).open("rb", buffering=0) as file:
                data = os.pread(file.fileno(), piece, offset)
            assert data == content(name, wanted[name], offset, piece)

    limit = RateLimit(8)
    with fault(proxy, limit) as threads:
        prewarm = threads.submit(mounted.command, "prewarm")
        wait_for("the prewarm to be throttled", lambda: limit.refused)
        start = len(limit.served)
        list(threads.map(read, range(64)))
        beside_readers = [key for key in limit.served[start:] if key in bulk]
        prewarm.result()

    assert sorted(limit.served) == sorted(bulk | wanted), "each object is fetched once"
    assert len(limit.refused) < len(limit.served) / 2, "concurrency adapts"
    assert len(beside_readers) < len(wanted), "the prewarm yields"


def test_a_replaced_object_is_never_mixed_with_its_old_bytes(bucket, mount):
    blocks, size = 8, 8 * MIB  # In a larger file, a random read is not cached.
    bucket.seed({"shard": size})
    mounted = mount(bucket.url())
    path = mounted.path / "shard"

    def read_block(file, block):
        try:
            data = os.pread(file.fileno(), 4096, block * MIB + 8192)
        except OSError as error:
            return errno.errorcode[error.errno]
        return "old" if data == content("shard", size, block * MIB + 8192, 4096) else "other"

    with path.open("rb", buffering=0) as old:
        # Backwards, so that nothing is read ahead.
        assert {read_block(old, block) for block in reversed(range(0, blocks, 2))} == {"old"}
        wait_for("half to be cached", lambda: mounted.status()["cached_bytes"] == size // 2)
        bucket.seed({"shard": size}, version=1)

        def read_old():
            os.posix_fadvise(old.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return [read_block(old, block) for block in range(blocks)]

        assert read_old() == ["old", "ESTALE"] * (blocks // 2)
        mounted.command("refresh")
        assert path.read_bytes() == content("shard", size, version=1)
        assert read_old() == ["old", "ESTALE"] * (blocks // 2)


def test_a_refresh_shows_every_change_and_fetches_only_those(bucket, proxy, mount):
    before = {"kept": b"same", "d/kept": b"same", "d/replaced": b"old!", "gone/deleted": b"bye"}
    for name, data in before.items():
        bucket.put(name, data)
    mounted = mount(bucket.url(), endpoint=proxy.endpoint)
    # Fill the kernel's caches: pages, directories, names, and names that are missing.
    assert read_tree(mounted.path) == before
    assert not (mounted.path / "d/added").exists()
    assert not (mounted.path / "new").exists()
    mounted.command("prewarm")

    changed = {"d/replaced": b"new!", "d/added": b"hello", "new/added": b"hello"}
    for name, data in changed.items():
        bucket.put(name, data)
    bucket.delete("gone/deleted")
    assert read_tree(mounted.path) == before

    proxy.reset()
    mounted.command("refresh")
    assert {name: (mounted.path / name).read_bytes() for name in changed} == changed
    assert not (mounted.path / "gone/deleted").exists()
    assert sorted(os.listdir(mounted.path)) == ["d", "kept", "new"]
    after = {name: read_from_server(mounted.path / name) for name in file_names(mounted.path)}
    assert after == {"kept": b"same", "d/kept": b"same"} | changed
    assert sorted(r.key for r in proxy.requests if r.kind == "get") == sorted(changed)
