"""`--set prewarm` and `--set refresh`: a mount that keeps itself warm and fresh."""

import contextlib
import os
import pty
import signal
import subprocess

from harness.content import content, small_files
from harness.process import WARMSET, wait_for
from harness.servers.proxy import s3_error
from harness.workloads.reading import fault, read_from_server, read_tree

MIB = 1 << 20
SHARDS = {f"shard-{n:02}": MIB for n in range(16)}


def wait_for_state(volume, state, files=None):
    def reached():
        status = volume.status()
        right = status["state"] == state and files in (None, status["files"])
        return status if right else None

    return wait_for(state, reached)


def contents(files):
    return {name: content(name, size) for name, size in files.items()}


def test_a_failed_prewarm_recovers_and_stays_warm_in_an_outage(mount, bucket, proxy):
    files = small_files(50) | {"archived": 3000}
    bucket.seed(files)

    def refuse(request):
        return s3_error(403, "AccessDenied") if request.key == "archived" else None

    with fault(proxy, refuse):
        volume = mount(bucket.url(), "--set", "prewarm=all", endpoint=proxy.endpoint)
        short = wait_for_state(volume, "Failed")["prewarm"]
        assert "archived" in short["cause"]
        assert short["bytes"] - short["cached_bytes"] == 3000
        proxy.reset()
    wait_for_state(volume, "Warm")
    assert proxy.traffic().get_bytes < 4096, "only what was missing is fetched"

    volume.kill()
    volume.args += ["--set", "refresh=never"]
    with fault(proxy, lambda _: s3_error(500, "InternalError")):
        volume.start()
        wait_for_state(volume, "Warm")
        assert "Warm: " in volume.command("status").stdout
        assert read_tree(volume.path) == contents(files)


def test_too_small_a_cache_gives_partial(mount, bucket):
    bucket.seed(SHARDS)
    volume = mount(bucket.url(), "--set", "prewarm=all", "--cache-size", "10Mi")
    short = wait_for_state(volume, "Partial")["prewarm"]
    assert "is full" in short["cause"]
    assert short["bytes"] == 16 * MIB
    assert 7 * MIB <= short["cached_bytes"] <= 10 * MIB
    assert volume.status()["disks"][0]["evicted_bytes"] == 0


def test_a_prewarm_obeys_its_bandwidth_limit_and_resumes_after_a_crash(mount, bucket, proxy):
    bucket.seed(SHARDS)
    settings = ["--set", "prewarm=all", "--set", "prewarm-bandwidth=8Mi"]
    volume = mount(bucket.url(), *settings, endpoint=proxy.endpoint)
    wait_for("some of it", lambda: volume.status()["cached_bytes"] >= 4 * MIB)
    server = volume.server_pid()
    os.kill(server, signal.SIGKILL)
    volume.server_pid(other_than=server)
    assert wait_for_state(volume, "Warm")["origin_bytes"] <= 12 * MIB

    began = proxy.requests[0].time
    for request in proxy.requests:
        fetched = proxy.traffic(until=request.time).get_bytes
        assert fetched <= 8 * MIB * (request.time - began) + MIB


def test_lost_segments_are_prewarmed_again(mount, bucket, proxy):
    files = small_files(20)
    bucket.seed(files)
    volume = mount(bucket.url(), "--set", "prewarm=all", endpoint=proxy.endpoint)
    wait_for_state(volume, "Warm")
    volume.stop()
    for segment in volume.cache_dir.glob("*/segments/*"):
        segment.unlink()
    volume.start()
    assert wait_for_state(volume, "Warm")["origin_bytes"] == sum(files.values())
    proxy.reset()
    assert {name: read_from_server(volume.path / name) for name in files} == contents(files)
    assert proxy.traffic().gets == 0


def test_a_scheduled_refresh_brings_new_files_into_a_warm_volume(mount, bucket, proxy):
    bucket.seed({"old": MIB})
    settings = ["--set", "prewarm=all", "--set", "refresh=1s"]
    volume = mount(bucket.url(), *settings, endpoint=proxy.endpoint)
    wait_for_state(volume, "Warm")
    assert not (volume.path / "new").exists()
    proxy.reset()
    bucket.seed({"new": 5000})
    assert wait_for_state(volume, "Warm", files=2)["cached_bytes"] == MIB + 5000
    wait_for("the kernel to be told", (volume.path / "new").exists)
    assert read_tree(volume.path) == contents({"old": MIB, "new": 5000})
    assert proxy.traffic().get_bytes == 5000


def test_the_prewarm_command_shows_its_rate_and_the_time_left(mount, bucket):
    bucket.seed(SHARDS)
    volume = mount(bucket.url(), "--set", "prewarm-bandwidth=16Mi")
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([WARMSET, "prewarm", volume.path], stderr=theirs) as prewarm:
        os.close(theirs)
        with contextlib.suppress(OSError):  # A terminal ends with EIO.
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert prewarm.returncode == 0
    for text in (b"[#", b"100%", b"/s ", b"s left"):
        assert text in shown
