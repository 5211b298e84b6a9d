"""Jobs that use a part of a dataset: lists, pins, `prefetch`, and moving on to another part."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.content import content, small_files
from harness.process import WARMSET, run, wait_for
from harness.servers.proxy import s3_error
from harness.workloads.reading import fault, read_from_server

MIB = 1 << 20
CHOSEN = ["train/a.bin", "train/with space, é.bin", "#hash", "val/x", "val/deep/y"]
SIZES = dict.fromkeys([*CHOSEN, "train/other.bin", "test/z"], 1000)
LINES = [*CHOSEN[:3], "val"]


def fetched(proxy):
    """A read of one byte only checks the credentials."""
    return {r.key for r in proxy.requests if r.kind == "get" and r.reply_bytes > 1}


def away(proxy):
    return fault(proxy, lambda _: s3_error(403, "AccessDenied"))


@pytest.fixture
def volume(bucket, mount, proxy):
    bucket.seed(SIZES)
    return mount(bucket.url(), endpoint=proxy.endpoint)


def test_a_list_is_read_however_it_was_saved(volume, bucket, proxy, tmp_path):
    lists = {
        "clean": "\n".join(LINES) + "\n",
        "no last line end": "\n".join(LINES),
        "windows": "\ufeff" + "\r\n\r\n".join(f"./{line}" for line in LINES * 2),
        "joined": "".join(f"\ufeff{line}\r" for line in LINES),
        "print0": "".join(f"./{line}\0" for line in LINES),
        "padded": "# a comment\n \t\n" + "".join(f"  /{line}\t\n" for line in LINES),
        "csv": "".join(f'"{line}"\n' for line in LINES),
        "absolute": "".join(f"{volume.path}/{line}\n" for line in LINES),
        "urls": "".join(f"{bucket.url(line)}\n" for line in LINES),
    }
    for name, text in lists.items():
        (tmp_path / name).write_bytes(text.encode())
        proxy.reset()
        assert volume.command("prewarm", "--from", tmp_path / name).stdout.startswith("5 files")
        assert fetched(proxy) == set(CHOSEN), name
        volume.command("evict")
        assert volume.status()["cached_bytes"] == 0
    piped = run(WARMSET, "prewarm", volume.path, "test/", "--from", "-", stdin=lists["clean"])
    assert piped.stdout.startswith("6 files")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n".join(LINES).encode("utf-16"), "it is in UTF-16; save it as UTF-8"),
        (b"", "no file matches"),
        (b"x" * 10000, "a line is too long"),
        (b"../train/a.bin", 'no file matches "../train/a.bin"'),
        (b"".join(b"%d\n" % n for n in range(25)), '"9" or 15 more'),
    ],
    ids=["utf-16", "empty", "one long line", "outside", "many missing"],
)
def test_a_bad_list_is_named(volume, tmp_path, text, words):
    (tmp_path / "list").write_bytes(text)
    result = volume.command("prewarm", "--from", tmp_path / "list", check=False)
    assert result.returncode == 1
    assert words in result.stderr


def test_what_matches_nothing_is_named_and_the_rest_is_loaded(volume, proxy, tmp_path):
    (tmp_path / "list").write_text("val/x\nval/mising\nval/mising\n")
    result = volume.command("prewarm", "test/", "trian/", "--from", tmp_path / "list", check=False)
    assert result.returncode == 1
    assert result.stderr.endswith('no file matches "trian/", "val/mising"\n')
    assert fetched(proxy) == {"test/z", "val/x"}
    assert '"trian/"' in volume.command("evict", "test/", "trian/", check=False).stderr
    assert volume.status()["cached_files"] == 2


def test_a_prewarmed_link_reads_with_the_origin_away(mount, tmp_path):
    share = tmp_path / "share"
    for name in "blobs/1", "blobs/2", "blobs/unused", "more/3":
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_text(name)
    (share / "snapshot").mkdir()
    links = {
        "snapshot/model": "../blobs/1",
        "snapshot/more": "../more",
        "config": "blobs/2",
        "loop": "loop",
    }
    for name, target in links.items():
        (share / name).symlink_to(target)
    (tmp_path / "list").write_text("config\n")
    volume = mount(f"file://{share}")
    done = volume.command("prewarm", "snapshot/", "--from", tmp_path / "list")
    assert done.stdout.startswith("3 files")
    assert '"loop"' in volume.command("prewarm", "loop", check=False).stderr
    for name in "blobs/1", "blobs/2", "more/3":
        (share / name).unlink()
    read = [
        (volume.path / name).read_text() for name in ("snapshot/model", "config", "snapshot/more/3")
    ]
    assert read == ["blobs/1", "blobs/2", "more/3"]


def test_globs_select_single_files_through_links_to_directories(mount, tmp_path):
    share = tmp_path / "share"
    for name in "blobs/a.jpg", "blobs/a.idx", "more/b.jpg", "more/b.idx", "snapshot/c.jpg":
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_text(name)
    links = {"train": "blobs", "snapshot/more": "../more", "more/all": "..", "blobs/up": "../more"}
    for name, target in links.items():
        (share / name).symlink_to(target)
    volume = mount(f"file://{share}")
    for globs, files in (
        (["train/*.jpg"], 1),
        (["train/up/b.*"], 2),
        (["/snapshot/more/*.jpg", "/snapshot/*.jpg"], 2),
        (["/snapshot/**/*.jpg"], 3),
        (["/train/", "!*.idx"], 3),
    ):
        assert volume.command("prewarm", *globs).stdout.startswith(f"{files} file"), globs
    assert '"train/*.png"' in volume.command("prewarm", "train/*.png", check=False).stderr
    volume.command("prewarm")
    volume.command("evict", "/train/", "!*.idx")
    assert volume.status()["cached_files"] == 2


def test_a_prewarm_mends_a_listing_that_is_out_of_date(volume, bucket, proxy):
    wait_for("a listing", lambda: volume.status()["fingerprint"])
    bucket.put("val/x", b"new")
    bucket.delete("val/deep/y")
    assert volume.command("prewarm", "val/").stdout.startswith("1 file")
    with away(proxy):
        assert (volume.path / "val/x").read_bytes() == b"new"


def test_a_prewarm_that_fits_takes_the_room_of_what_nobody_keeps(bucket, mount, proxy):
    parts = [small_files(count, 256 << 10, f"part-{n}") for n, count in enumerate([160, 80])]
    bucket.seed(parts[0] | parts[1] | {"pinned": 1000})
    volume = mount(bucket.url(), "--cache-size", "32Mi", endpoint=proxy.endpoint)
    volume.command("prewarm", "pinned", "--pin")
    volume.command("prewarm", "part-0/", check=False)
    proxy.reset()
    volume.command("prewarm", "part-1/")
    assert fetched(proxy) == set(parts[1])

    proxy.reset()
    assert "is full" in volume.command("prewarm", "part-0/", check=False).stderr
    with away(proxy):
        volume.command("prewarm", "part-1/", "pinned")


def test_a_prewarm_that_cannot_fit_beside_a_pin_erases_nothing(bucket, mount, proxy):
    for name, count in ("pinned", 72), ("idle", 24), ("new", 72):
        bucket.seed(small_files(count, 256 << 10, name))
    volume = mount(bucket.url(), "--cache-size", "32Mi", endpoint=proxy.endpoint)
    volume.command("prewarm", "pinned/", "--pin")
    volume.command("prewarm", "idle/")
    assert "is full" in volume.command("prewarm", "new/", check=False).stderr
    with away(proxy):
        volume.command("prewarm", "pinned/", "idle/")


def test_a_pin_outlasts_another_mount_of_its_cache(bucket, mount, tmp_path):
    bucket.seed(SIZES)
    config = tmp_path / "config.yaml"
    config.write_text("retainFor: 0")
    flags = "--config", config, "--cache-dir", tmp_path / "cache"
    pinned, plain = (bucket.url(name) for name in ("val/", "test/"))
    for source, args in (pinned, ["--pin"]), (plain, []):
        volume = mount(source, *flags)
        volume.command("prewarm", *args)
        volume.stop()
    other = mount(bucket.url("train/"), *flags)
    wait_for("the expiry", lambda: "erasing the cache of" in other.log())
    other.stop()
    assert mount(pinned, *flags).status()["prewarm"] is not None


def test_a_list_in_the_volume_is_kept_warm_and_followed(bucket, mount, proxy):
    bucket.seed(SIZES)
    bucket.put("lists/a,b.txt", b"val/x\r\nmissing\r\n")
    settings = "--set", "prewarm=test/", "--set", "prewarm-list=lists/a,b.txt"
    volume = mount(bucket.url(), *settings, endpoint=proxy.endpoint)
    wait_for("Failed", lambda: volume.status()["state"] == "Failed")
    assert volume.status()["prewarm"]["cause"] == 'no file matches "missing"'
    assert fetched(proxy) == {"lists/a,b.txt", "test/z", "val/x"}

    bucket.put("lists/a,b.txt", b"train/a.bin\n")
    volume.command("refresh")
    wait_for("Warm", lambda: volume.status()["state"] == "Warm")
    with away(proxy):
        assert (volume.path / "train/a.bin").read_bytes() == content("train/a.bin", 1000)


def test_a_list_is_read_though_readers_have_filled_the_cache(bucket, mount):
    sizes = small_files(60, 256 << 10)
    bucket.seed(sizes)
    bucket.put("list", "\n".join([max(sizes)] * 20000).encode())
    volume = mount(bucket.url(), "--cache-size", "8Mi")
    volume.command("prewarm", "small/", check=False)
    volume.stop()
    volume.args += ["--set", "prewarm-list=list"]
    volume.start()
    wait_for("Warm", lambda: volume.status()["state"] == "Warm")


def test_a_pin_lasts_until_it_is_evicted(volume, bucket, proxy):
    volume.command("prewarm", "val/", "--pin")
    volume.command("prewarm", "test/", "--pin")
    volume.command("evict", "val/deep/")
    volume.stop()
    bucket.seed(SIZES, version=1)
    proxy.reset()
    volume.start()
    volume.command("refresh")
    wait_for("the new versions", lambda: fetched(proxy) >= {"val/x", "test/z"})
    wait_for("Warm", lambda: volume.status()["state"] == "Warm")
    assert fetched(proxy) == {"val/x", "test/z"}
    volume.command("evict")
    status = volume.status()
    assert (status["prewarm"], status["cached_bytes"]) == (None, 0)


@pytest.mark.parametrize("pinned", [False, True])
def test_the_cache_follows_a_job_to_another_part_unless_it_is_pinned(
    bucket, mount, proxy, tmp_path, pinned
):
    parts = [small_files(count, 256 << 10, f"part-{n}") for n, count in enumerate([128, 96])]
    bucket.seed(parts[0] | parts[1])
    # The least memory, since blocks that the disk refuses are kept there for a while.
    config = tmp_path / "config.yaml"
    config.write_text("memory: 64Mi")
    volume = mount(
        bucket.url(),
        "--cache-size",
        "32Mi",
        "--config",
        config,
        "--cache-dir",
        tmp_path / "cache",
        endpoint=proxy.endpoint,
    )
    if pinned:
        volume.command("prewarm", next(iter(parts[0])), "--pin")
    volume.command("prewarm", "part-0/", check=False)
    for _ in range(3):
        proxy.reset()
        for name in parts[1]:
            assert read_from_server(volume.path / name) == content(name, 256 << 10)
    assert (len(fetched(proxy)) <= len(parts[1]) / 10) != pinned


@pytest.mark.parametrize("prefetch", ["off", "files"])
def test_without_prefetch_a_sample_fetches_only_itself(bucket, mount, proxy, prefetch):
    sizes = small_files(1000)
    bucket.seed(sizes | {"large": 64 * MIB})
    volume = mount(bucket.url(), "--set", f"prefetch={prefetch}", endpoint=proxy.endpoint)
    sample = random.Random(1).sample(sorted(sizes), 100)
    for name in sample * 2:
        read_from_server(volume.path / name)
    assert fetched(proxy) == set(sample)

    proxy.reset()
    with (volume.path / "large").open("rb", buffering=0) as file:
        for _ in range(20):
            file.read(MIB)
    timeout = 120 if prefetch == "files" else 2
    with contextlib.suppress(TimeoutError):
        wait_for("read-ahead", lambda: proxy.traffic().get_bytes > 32 * MIB, timeout=timeout)
    assert (proxy.traffic().get_bytes > 32 * MIB) == (prefetch == "files")


def fetched_at_rest(proxy):
    wait_for("the requests to stop", lambda: time.time() - proxy.requests[-1].time > 1)
    return fetched(proxy)


def read_a_tenth(volume, names, epochs=3):
    rng = random.Random(1)
    sample = rng.sample(sorted(names), len(names) // 10)
    with ThreadPoolExecutor(8) as pool:
        for _ in range(epochs):
            rng.shuffle(sample)
            list(pool.map(read_from_server, (volume.path / name for name in sample)))
    return sample


def test_a_random_tenth_fetches_at_most_three_times_itself(bucket, mount, proxy):
    sizes = small_files(2000)
    bucket.seed(sizes)
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    sample = read_a_tenth(volume, sizes)
    print(f"fetched {len(fetched_at_rest(proxy))} files for {len(sample)}")
    assert len(sample) < len(fetched(proxy)) <= 3 * len(sample)

    for name in random.Random(2).sample(sorted(sizes), 400):
        read_from_server(volume.path / name)
    wait_for("the rest, for a job that reads on", lambda: fetched(proxy) == set(sizes))


def test_prefetch_that_went_unread_makes_the_next_one_back_off(bucket, mount, proxy):
    first, second = small_files(500, directory="a"), small_files(1000, directory="b")
    bucket.seed(first | second)
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    run("find", volume.path)
    read_a_tenth(volume, first)
    wait_for("the listed directory", lambda: fetched(proxy) == set(first))
    time.sleep(11)  # An epoch ends after 10 s without a miss.
    proxy.reset()
    sample = read_a_tenth(volume, second)
    assert len(fetched_at_rest(proxy)) <= 3 * len(sample)


def test_a_sample_that_is_read_in_order_starts_no_prefetch(bucket, mount, proxy):
    sizes = small_files(2000)
    bucket.seed(sizes)
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    sample = sorted(random.Random(1).sample(sorted(sizes), 200))
    for name in sample * 2:
        read_from_server(volume.path / name)
    assert fetched(proxy) == set(sample)


def test_prefetch_stays_in_the_directories_that_are_read(bucket, mount, proxy):
    read = small_files(200, directory="images") | small_files(200, directory="masks")
    bucket.seed(read | small_files(200, directory="logs") | small_files(200, directory="old"))
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    for name in random.Random(1).sample(sorted(read), 100):
        read_from_server(volume.path / name)
    wait_for("the rest of both", lambda: fetched(proxy) >= set(read))
    assert fetched(proxy) == set(read)
