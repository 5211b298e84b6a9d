"""Killing the server pauses readers, and fails none."""

import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from harness.content import content, small_files
from harness.process import run, wait_for
from harness.workloads.kills import kill_server
from harness.workloads.stress_readers import PATTERNS, StressReaders

both_replays = pytest.mark.parametrize("replay", ["auto", "own"])

# 1.5 times the cache's size, so that both hits and misses are in flight at each kill.
FILES = {"a.bin": 9_000_001, "same.bin": 3_000_000, "sub/same.bin": 12_345_678, "sub/small": 5000}
CACHE = ("--cache-size", "16Mi")


@contextlib.contextmanager
def sub_path(source, target):
    """A bind mount, like the one that kubelet makes for a subPath."""
    target.mkdir()
    run("mount", "--bind", source, target)
    try:
        yield target
    finally:
        run("umount", "--lazy", target)


def waits_for_fuse(pid):
    return Path(f"/proc/{pid}/wchan").read_text() == "request_wait_answer"


def stuck_invalidator(volume):
    """The supervisor's child that is waiting for a directory's lock, if there is one."""
    children = run("pgrep", "--parent", str(volume.process.pid)).stdout.split()
    return next((c for c in children if "inval" in Path(f"/proc/{c}/wchan").read_text()), None)


class Gate:
    """A hook for the proxy that holds the requests which `wanted` picks, until it is opened."""

    def __init__(self, wanted):
        self.wanted = wanted
        self.held = []
        self.opened = threading.Event()

    def __call__(self, request):
        if self.wanted(request):
            self.held.append(request)
            self.opened.wait(120)

    def wait_for(self, count):
        wait_for(f"{count} held requests", lambda: len(self.held) >= count)


@both_replays
@pytest.mark.parametrize(
    "kills", [25, pytest.param(1000, marks=[pytest.mark.soak, pytest.mark.timeout(3600)])]
)
def test_readers_see_no_error_through_kills(mount, bucket, tmp_path, capsys, replay, kills):
    bucket.seed(FILES)
    volume = mount(bucket.url(), "--replay", replay, *CACHE)
    rng = random.Random(kills)
    pauses = []
    with (
        sub_path(volume.path / "sub", tmp_path / "subpath") as sub,
        StressReaders(FILES) as readers,
    ):
        for pattern in PATTERNS:
            readers.add(pattern, volume.path)
        readers.add("read", sub, "sub/")
        readers.check()
        for _ in range(kills):
            time.sleep(rng.uniform(0, 0.03))
            pauses.append(kill_server(volume) * 1000)
            reads = readers.check()

    assert volume.status()["server_restarts"] == kills
    assert "a reader gets an error" not in volume.log()
    resends = replay == "auto" and tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 9)
    assert volume.log().count("the kernel resends" if resends else "from the journal") == kills
    with capsys.disabled():
        median, longest = statistics.median(pauses), max(pauses)
        print(f"\n{kills} kills, {reads} reads; pause: median {median:.0f} ms, max {longest:.0f}")


@both_replays
def test_a_read_that_waits_for_the_origin_outlives_its_server(mount, bucket, proxy, replay):
    bucket.seed({"file": 5000})
    volume = mount(bucket.url(), "--replay", replay, endpoint=proxy.endpoint)
    wait_for("the listing", lambda: volume.status()["listed"])
    proxy.hook = gate = Gate(lambda request: request.kind == "get")
    command = ["dd", f"if={volume.path}/file", "iflag=direct", "bs=1M", "status=none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
        for attempt in (1, 2, 3):
            gate.wait_for(attempt)
            kill_server(volume)
        gate.opened.set()
        assert reader.communicate(timeout=60)[0] == content("file", 5000)
    assert reader.returncode == 0


def test_a_waiting_reader_can_be_killed_and_survives_other_signals(mount, bucket, proxy):
    bucket.seed({"doomed": 5000, "spared": 5000})
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    wait_for("the listing", lambda: volume.status()["listed"])
    proxy.hook = gate = Gate(lambda request: request.kind == "get")
    # With no read-ahead, a page fault waits in the request itself, where no signal reaches it.
    script = (
        "import mmap, os, signal, sys; signal.signal(signal.SIGUSR1, lambda *_: None);"
        "m = mmap.mmap(os.open(sys.argv[1], 0), 0, prot=mmap.PROT_READ);"
        "m.madvise(mmap.MADV_RANDOM); os.write(1, m[:])"
    )
    doomed, spared = (
        subprocess.Popen([sys.executable, "-c", script, volume.path / name], stdout=subprocess.PIPE)
        for name in ("doomed", "spared")
    )
    gate.wait_for(2)
    spared.send_signal(signal.SIGUSR1)
    doomed.kill()
    assert doomed.wait(timeout=60) < 0
    assert spared.poll() is None
    gate.opened.set()
    assert spared.communicate(timeout=60)[0] == content("spared", 5000)


@both_replays
def test_a_refresh_takes_effect_though_its_server_is_killed(mount, bucket, replay):
    """The lookup of "slow" holds the root's lock, and the invalidation is stuck behind it."""
    bucket.seed({"old": 10, "kept": 10})
    volume = mount(bucket.url(), "--replay", replay)
    assert sorted(os.listdir(volume.path)) == ["kept", "old"]
    bucket.delete("old")
    bucket.seed({"new": 20})

    # Stop the supervisor, so that the server commits the change and then waits for the
    # invalidation.
    server = volume.server_pid()
    volume.process.send_signal(signal.SIGSTOP)
    refresh = threading.Thread(target=volume.command, args=["refresh"])
    refresh.start()
    wait_for("the change", lambda: volume.status()["bytes"] == 30)
    os.kill(server, signal.SIGSTOP)
    with subprocess.Popen(["test", "!", "-e", volume.path / "slow"]) as lookup:
        wait_for("the lookup", lambda: waits_for_fuse(lookup.pid))
        volume.process.send_signal(signal.SIGCONT)
        stuck = wait_for("the invalidation", lambda: stuck_invalidator(volume))
        # The invalidator may be unkillable, so it must hold nothing that a new server needs.
        assert [fd.readlink() for fd in Path(f"/proc/{stuck}/fd").iterdir()] == [Path("/dev/fuse")]
        os.kill(server, signal.SIGKILL)
        volume.server_pid(other_than=server)
        assert lookup.wait(timeout=60) == 0

    refresh.join()
    assert sorted(os.listdir(volume.path)) == ["kept", "new"]
    assert not (volume.path / "old").exists()
    assert (volume.path / "new").read_bytes() == content("new", 20)


def test_mappings_and_locks_outlive_forks_and_kills(mount, bucket):
    size = 6_000_000
    bucket.seed({"file": size})
    volume = mount(bucket.url())
    script = f"""
import fcntl, mmap, os, sys
from harness.content import content

fd = os.open(sys.argv[1], os.O_RDONLY)
fcntl.flock(fd, fcntl.LOCK_EX)
def both():
    return [mmap.mmap(fd, 0, how, mmap.PROT_READ) for how in (mmap.MAP_SHARED, mmap.MAP_PRIVATE)]
maps, expected, workers = both(), content("file", {size}), []
os.set_blocking(0, False)
for number in range(8):
    if pid := os.fork():
        workers.append(pid)
        continue
    maps += both()
    while number % 2 and sys.stdin.buffer.read() is None:
        for mapping in maps:
            mapping.madvise(mmap.MADV_DONTNEED)
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            assert mapping[:] == expected
        assert os.pread(fd, {size}, 0) == expected
        os.write(1, b".")
    os._exit(0)
sys.exit(any(os.waitpid(pid, 0)[1] for pid in workers))
"""
    command = [sys.executable, "-c", script, volume.path / "file"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        for _ in range(5):
            assert job.stdout.read(1000)
            kill_server(volume)
        assert run("flock", "--nonblock", volume.path / "file", "true", check=False).returncode == 1
        job.communicate(timeout=120)
    assert job.returncode == 0


@pytest.mark.parametrize("damage", ["scribble", "truncate", "delete"])
def test_a_damaged_index_is_rebuilt_under_a_live_mount(mount, bucket, proxy, tmp_path, damage):
    """Reads must resume before the full listing finishes, which this test blocks."""
    files = small_files(300, 100, "sub")
    bucket.seed(files | {"was-open": 100})
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    volume.command("prewarm")
    assert len(list(volume.path.rglob("*.bin"))) == len(files)  # The kernel has all their names.
    old = os.open(volume.path / "was-open", os.O_DIRECT)
    old_inode = os.fstat(old).st_ino
    with sub_path(volume.path / "sub", tmp_path / "subpath") as sub:
        proxy.hook = gate = Gate(lambda r: r.kind == "list" and "delimiter" not in r.query)
        os.kill(server := volume.server_pid(), signal.SIGSTOP)
        index = max(volume.cache_dir.glob("index/*/*"), key=lambda file: file.stat().st_blocks)
        if damage == "delete":
            index.unlink()
        elif damage == "truncate":
            os.truncate(index, 8192)
        else:
            with index.open("r+b") as file:
                file.seek(8192)
                file.write(random.Random(1).randbytes(index.stat().st_size - 8192))
        os.kill(server, signal.SIGKILL)
        volume.server_pid(other_than=server)
        # Names are dropped in order, so "sub" has gone before this one.
        wait_for("a new index", lambda: (volume.path / "was-open").stat().st_ino != old_inode)

        for name, size in files.items():
            assert (volume.path / name).read_bytes() == content(name, size)
            assert (sub / name.removeprefix("sub/")).read_bytes() == content(name, size)
    with pytest.raises(OSError, match="Stale file handle"):
        os.pread(old, 4096, 0)
    os.close(old)
    assert volume.status()["origin_bytes"] == 0
    gate.opened.set()
