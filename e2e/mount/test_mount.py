"""`warmset mount`, `prewarm` and `status`, and what a mount does for ordinary programs."""

import errno
import hashlib
import mmap
import os
import random
import shutil
import signal
import subprocess

import lmdb
import pytest

from harness.content import content, small_files
from harness.mount import s3_environment
from harness.process import WARMSET, as_user, run, wait_for

MIB = 1 << 20
NOBODY = 65534


def read_all(volume, files):
    for name, size in files.items():
        assert (volume.path / name).read_bytes() == content(name, size), name


def allocated_bytes(directory):
    return sum(path.lstat().st_blocks * 512 for path in directory.rglob("*"))


def test_a_restart_is_warm(mount, bucket, proxy):
    files = small_files(300) | {"empty": 0, "one": 1, "block": MIB, "large": 20 * MIB + 1}
    bucket.seed(files)
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    read_all(volume, files)
    assert volume.status()["origin_bytes"] == sum(files.values())
    inodes = {name: (volume.path / name).stat().st_ino for name in files}

    volume.stop()
    proxy.reset()
    volume.start()
    read_all(volume, files)
    assert proxy.traffic().gets == 0
    assert inodes == {name: (volume.path / name).stat().st_ino for name in files}


@pytest.mark.parametrize("seed", [1, 2])
def test_random_trees_and_reads_match_the_origin(mount, bucket, seed):
    rng = random.Random(seed)
    volume, model = None, {}
    for version in range(1, 5):
        for name in rng.sample(sorted(model), len(model) // 4):
            bucket.delete(name)
            del model[name]
        changed = {}
        for _ in range(40):
            directories = [rng.choice(["a", "a.b", "c d", "é"]) for _ in range(rng.randrange(4))]
            edge = rng.choice([0, 4096, 4096, 100_000, MIB, 3 * MIB])
            changed["/".join([*directories, f"f{rng.randrange(6)}"])] = max(
                0, edge + rng.randint(-2, 2)
            )
        bucket.seed(changed, version=version)
        model |= {name: content(name, size, version=version) for name, size in changed.items()}

        if volume is None:
            volume = mount(bucket.url(), "--cache-size", "16Mi")
        elif version == 3:
            volume.kill()
            volume.start()
        else:
            os.kill(volume.server_pid(), signal.SIGKILL)
            volume.command("refresh")

        files = [path for path in volume.path.rglob("*") if not path.is_dir()]
        sizes = {str(path.relative_to(volume.path)): path.stat().st_size for path in files}
        assert sizes == {name: size for name, (size, _) in bucket.listing().items()}
        for name in rng.choices(sorted(model), k=200):
            offset = rng.randrange(len(model[name]) + 2)
            length = rng.choice([1, 5000, 2 * MIB])
            fd = os.open(volume.path / name, rng.choice([os.O_RDONLY, os.O_DIRECT]))
            assert os.pread(fd, length, offset) == model[name][offset : offset + length], name
            os.close(fd)


def test_files_in_the_page_cache_need_no_server(mount, bucket):
    files = small_files(50)
    bucket.seed(files)
    volume = mount(bucket.url())
    script = f"cd {volume.path} && find . -type f | xargs cat | wc -c && ! test -e missing"
    run("sh", "-c", script)
    os.kill(server := volume.server_pid(), signal.SIGSTOP)
    try:
        assert int(run("sh", "-c", script, timeout=60).stdout) == sum(files.values())
    finally:
        os.kill(server, signal.SIGCONT)


def test_a_large_file_is_fetched_once_in_multi_block_requests(mount, bucket, proxy):
    bucket.seed({"large": 128 * MIB, "peeked": 64 * MIB})
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    wait_for("the listing", lambda: volume.status()["listed"])
    proxy.reset()
    with (volume.path / "peeked").open("rb", buffering=0) as file:
        assert file.read(100) == content("peeked", 64 * MIB, 0, 100)
    read_all(volume, {"large": 128 * MIB})
    assert volume.status()["origin_bytes"] == 129 * MIB
    assert proxy.traffic().get_bytes <= 145 * MIB, "only a lagging range is asked for again"
    assert proxy.traffic().gets < 64


def test_the_start_of_a_shuffled_epoch_prefetches_the_rest(mount, bucket, proxy):
    train = small_files(500, directory="train")
    bucket.seed(train | small_files(100, directory="val"))
    volume = mount(bucket.url(), endpoint=proxy.endpoint)
    proxy.reset()
    run("find", volume.path / "train")
    for name in random.Random(1).sample(list(train), 50):
        assert (volume.path / name).read_bytes() == content(name, 4096)
    wait_for("the rest", lambda: volume.status()["cached_files"] == len(train))
    assert {r.key for r in proxy.requests if r.kind == "get"} == set(train)
    assert volume.status()["origin_bytes"] == sum(train.values())


def test_a_mapping_without_read_ahead_gives_the_right_pages(mount, bucket):
    size = (3 << 20) + 1234
    bucket.seed({"large": size})
    volume = mount(bucket.url())
    volume.command("prewarm")
    rng = random.Random(1)
    with (volume.path / "large").open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    with mapping:
        mapping.madvise(mmap.MADV_RANDOM)
        for at in [size - 110_000, *(rng.randrange(size) for _ in range(40))]:
            assert mapping[at : at + 110_000] == content("large", size, at, 110_000)


def test_prewarm_loads_what_is_asked_for_and_no_more(mount, bucket, proxy):
    train = small_files(150, directory="train") | {"train/big.tar": 5 * MIB}
    files = train | {"test/a.bin": 1000, "README": 10}
    bucket.seed(files)
    volume = mount(bucket.url(), endpoint=proxy.endpoint)

    assert "151 files" in volume.command("prewarm", "train/").stdout
    status = volume.status()
    assert (status["files"], status["bytes"]) == (153, sum(files.values()))
    assert (status["cached_files"], status["cached_bytes"]) == (151, sum(train.values()))
    assert "99%" in volume.command("status").stdout

    proxy.reset()
    volume.command("prewarm")
    assert proxy.traffic().get_bytes == 1010
    # Killed with no chance to flush: what prewarm reported as loaded must already be on disk.
    volume.kill()
    volume.start()
    proxy.reset()
    read_all(volume, files)
    assert proxy.traffic().gets == 0

    missed = volume.command("prewarm", "*.jpg", check=False)
    assert missed.returncode == 1
    assert "no file matches" in missed.stderr


def test_a_dataset_larger_than_the_cache_is_read_and_stays_within_it(mount, bucket):
    files = small_files(500, 20_000) | {"large": 60 * MIB}
    bucket.seed(files)
    volume = mount(bucket.url(), "--cache-size", "24Mi")
    short = volume.command("prewarm", check=False)
    assert short.returncode == 1
    assert "is missing" in short.stderr
    read_all(volume, files)
    assert (
        16 * MIB < volume.status()["cached_bytes"] < allocated_bytes(volume.cache_dir) <= 24 * MIB
    )


@pytest.mark.parametrize("filled", ["before the mount", "under the mount"])
def test_a_full_disk_costs_only_speed(mount, bucket, public_directory, filled):
    files = small_files(100) | {"large": 20 * MIB}
    bucket.seed(files)
    run("mount", "-t", "tmpfs", "-o", "size=100m", "disk", public_directory)

    def fill():
        full = run("dd", "if=/dev/zero", f"of={public_directory}/hog", "bs=1M", check=False)
        assert "No space left" in full.stderr

    if filled == "before the mount":
        fill()
    volume = mount(bucket.url(), "--cache-dir", public_directory / "cache")
    assert os.listdir(volume.path) == ["large", "small"]
    if filled == "under the mount":
        fill()
    os.kill(volume.server_pid(), signal.SIGKILL)
    read_all(volume, files)
    assert volume.status()["cached_bytes"] == 0

    (public_directory / "hog").unlink()
    wait_for("the disk to be used", lambda: volume.command("prewarm", check=False).returncode == 0)
    volume.stop()


def test_a_flipped_byte_is_noticed_on_every_path(mount, bucket):
    files = {"whole": 300_000, "range": 300_000, "mapped": 300_000}
    bucket.seed(files)
    volume = mount(bucket.url())
    volume.command("prewarm")
    volume.stop()
    for segment in (path for path in volume.cache_dir.rglob("*") if path.is_file()):
        data = bytearray(segment.read_bytes())
        for name, size in files.items():
            if (at := data.find(content(name, size))) >= 0:
                data[at + 123_456] ^= 1
                segment.write_bytes(data)
    volume.start()

    assert (volume.path / "whole").read_bytes() == content("whole", 300_000)
    fd = os.open(volume.path / "range", os.O_DIRECT)
    assert os.pread(fd, 7, 123_453) == content("range", 300_000, 123_453, 7)
    os.close(fd)
    with (volume.path / "mapped").open("rb") as file:
        assert mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:] == content("mapped", 300_000)
    status = volume.status()
    assert status["disks"][0]["checksum_failures"] >= 3
    assert status["origin_bytes"] == status["cached_bytes"] == 900_000


@pytest.mark.parametrize("part", ["index/*", "warmset-store"])
def test_a_cache_of_a_newer_format_is_refused_and_left_alone(mount, bucket, part):
    bucket.seed({"file": 5000})
    volume = mount(bucket.url())
    volume.command("prewarm")
    volume.stop()
    (directory,) = volume.cache_dir.glob(part)
    (stamp,) = directory.rglob("format")
    line = stamp.read_text().splitlines()[0].replace("1", "99") + "\n"
    stamp.write_text(line + hashlib.sha256(line.encode()).hexdigest() + "\n")
    before = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}

    with pytest.raises(RuntimeError, match="newer"):
        volume.start()
    assert before == {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_source_may_be_one_file(mount, bucket):
    bucket.seed({"models/weights.bin": 5000, "models/weights.bin.old": 10})
    volume = mount(bucket.url("models/weights.bin"))
    assert os.listdir(volume.path) == ["weights.bin"]
    assert (volume.path / "weights.bin").read_bytes() == content("models/weights.bin", 5000)


def test_modes_are_enforced_and_nothing_can_be_written(mount, bucket, public_directory):
    bucket.seed({"file": 10})
    volume = mount(bucket.url(), "--set", "uid=1000", "--set", "file-mode=0440")
    run("mount", "--bind", volume.path, public_directory)
    file = public_directory / "file"
    assert (file.stat().st_uid, file.stat().st_mode) == (1000, 0o100440)
    assert file.read_bytes() == content("file", 10)
    assert as_user(NOBODY, file.stat) == 0
    assert as_user(NOBODY, file.read_bytes) == errno.EACCES
    for write in (file.unlink, (public_directory / "new").touch, lambda: file.open("r+")):
        with pytest.raises(OSError, match="Read-only file system"):
            write()


def test_lmdb_opens_with_default_locking_for_any_user(mount, bucket, tmp_path, public_directory):
    with lmdb.open(str(tmp_path / "db")) as database, database.begin(write=True) as transaction:
        transaction.put(b"key", b"value")
    for file in (tmp_path / "db").iterdir():
        bucket.put(file.name, file.read_bytes())
    run("mount", "--bind", mount(bucket.url()).path, public_directory)

    def read():
        assert lmdb.open(str(public_directory), readonly=True).begin().get(b"key") == b"value"

    assert as_user(NOBODY, read) == 0


def test_a_second_mount_is_refused_but_a_dead_one_is_replaced(mount, bucket):
    bucket.seed({"file": 10})
    volume = mount(bucket.url())
    again = run(WARMSET, "mount", bucket.url(), volume.path, env=volume.env, check=False)
    assert again.returncode == 1
    assert "already mounted" in again.stderr

    volume.process.kill()
    wait_for("the mount to die", lambda: run("stat", "-f", volume.path, check=False).returncode)
    command = [WARMSET, "mount", bucket.url(), volume.path, "--cache-dir", volume.cache_dir]
    with subprocess.Popen(command, env=volume.env, stderr=subprocess.PIPE, text=True) as successor:
        assert "is mounted" in successor.stderr.readline()
        read_all(volume, {"file": 10})
        run("umount", volume.path)
        assert successor.wait(timeout=60) == 0
    assert not volume.is_mounted()


def test_a_user_mounts_without_root(bucket, minio, public_directory):
    bucket.seed({"file": 3 * MIB})
    shutil.copy(WARMSET, public_directory)
    shutil.chown(public_directory, NOBODY)
    # Most systems let anybody open /dev/fuse. The script makes that so in its own namespace alone.
    script = f"""
        mkdir dev && mount -t tmpfs dev dev && mknod -m 666 dev/fuse c 10 229
        mount --bind dev/fuse /dev/fuse
        exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups sh -ec '
            mkdir mnt
            ./warmset mount {bucket.url()} mnt --cache-dir cache &
            until [ -e mnt/file ]; do kill -0 $!; sleep 0.1; done
            ./warmset prewarm mnt >&2
            sha256sum <mnt/file
            kill $! && wait $! && ls mnt'
    """
    env = s3_environment(minio.endpoint, minio.credentials)
    result = run("unshare", "--mount", "--wd", public_directory, "sh", "-ec", script, env=env)
    assert result.stdout == hashlib.sha256(content("file", 3 * MIB)).hexdigest() + "  -\n"
