"""The server's memory does not grow with the files that are walked, or open."""

import contextlib
import resource

import pytest

from harness.process import memory_mib, run, wait_for
from harness.servers.synthetic import SyntheticBucket, tree_key


def listed_mount(mount, proxy, bucket):
    proxy.hook = bucket.handle
    volume = mount("s3://synthetic/", "--cache-size", "10Gi", endpoint=proxy.endpoint)
    volume.command("refresh")
    wait_for("the listing", lambda: volume.status()["listed"])
    assert volume.status()["files"] == bucket.count
    return volume


def count_by_stat(directory):
    found = run("find", directory, "-type", "f", "-size", "+0", "-printf", ".", timeout=1000)
    return len(found.stdout)


@pytest.mark.parametrize(
    ("files", "max_growth_mib"),
    [(200_000, 2), pytest.param(5_000_000, 8, marks=[pytest.mark.soak, pytest.mark.timeout(3600)])],
)
def test_memory_stays_flat_over_two_walks(mount, proxy, files, max_growth_mib):
    volume = listed_mount(mount, proxy, SyntheticBucket(files, tree_key))
    server = volume.server_pid()
    mib = [memory_mib(server, "RssAnon")]
    for _ in range(2):
        assert count_by_stat(volume.path) == files
        mib.append(memory_mib(server, "RssAnon"))
    print("anonymous MiB after the listing and each walk:", *(f"{each:.1f}" for each in mib))
    assert max(mib) - mib[0] <= max_growth_mib

    # Memory that the listing freed can hide growth, so repeat with a server that has not listed.
    volume.stop()
    volume.start()
    server = volume.server_pid()
    assert count_by_stat(volume.path / "part0000/class00") == 1000
    before = memory_mib(server, "RssAnon")
    assert count_by_stat(volume.path) == files
    after = memory_mib(server, "RssAnon")
    print(f"after a restart: {before:.1f}, and after a walk: {after:.1f}")
    assert after - before <= max_growth_mib


def test_memory_stays_flat_as_files_are_held_open(mount, proxy):
    # The neighbours of smaller files would stay in memory for some seconds.
    bucket = SyntheticBucket(2000, tree_key, file_bytes=20_000)
    volume = listed_mount(mount, proxy, bucket)
    volume.command("prewarm")
    server = volume.server_pid()
    with contextlib.ExitStack() as stack:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        mib = []
        for numbers in range(200), range(200, bucket.count):  # The first 200 warm up the workers.
            for n in numbers:
                file = stack.enter_context((volume.path / bucket.key_of(n)).open("rb"))
                assert file.read() == bucket.bytes_of(n)
            mib.append(memory_mib(server, "RssAnon"))
    print("anonymous MiB with 200 and 2,000 files open:", *(f"{each:.1f}" for each in mib))
    assert mib[1] - mib[0] <= 1
