"""Several tiers, and a dataset that is larger than its cache."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.content import content, small_files
from harness.process import run, wait_for
from harness.workloads.reading import read_from_server

KIB = 1 << 10
MIB = 1 << 20


class Node:
    """Memory, two SSDs in one tier, and an HDD. The second SSD is a file system of its own."""

    def __init__(self, directory):
        self.directory = directory
        self.config = directory / "config.yaml"
        for name in "memory", "ssd1", "ssd2", "hdd":
            (directory / name).mkdir()
        run("mount", "-t", "tmpfs", "-o", "size=64m", "memory", directory / "memory")
        run("mkfs.ext4", "-q", directory / "image", "64M")
        run("mount", "-o", "loop", directory / "image", directory / "ssd2")

    def configure(self, **sizes):
        tiers = [
            {"name": name, "paths": [f"{self.directory}/{name}*"], "size": size}
            for name, size in sizes.items()
        ]
        self.config.write_text(json.dumps({"tiers": tiers}))
        return "--config", self.config

    def data_on(self, disk):
        """The MiB of data on `disk`. Segments may be deleted while `du` runs."""
        segments = self.directory / disk / "warmset-store/segments"
        return int((run("du", "-sk", segments, check=False).stdout or "0").split()[0]) // KIB


@pytest.fixture
def node(tmp_path):
    try:
        yield Node(tmp_path)
    finally:
        for name in "memory", "ssd2":
            run("umount", "--lazy", tmp_path / name, check=False)


def read_all(volume, files, order=None):
    for name in order or files:
        assert read_from_server(volume.path / name) == content(name, files[name]), name


def fetched_by_reading(volume, files, order=None):
    before = volume.status()["origin_bytes"]
    read_all(volume, files, order)
    return volume.status()["origin_bytes"] - before


def test_data_overflows_to_a_slower_tier_and_outlives_a_lost_disk(node, mount, bucket):
    files = small_files(40, MIB)
    bucket.seed(files)
    volume = mount(bucket.url(), *node.configure(memory="32Mi", ssd="16Mi", hdd="64Mi"))
    volume.command("prewarm")
    assert [disk["tier"] for disk in volume.status()["disks"]] == ["memory", "ssd", "ssd", "hdd"]
    assert node.data_on("memory") == 0
    lost = node.data_on("ssd2")
    assert min(node.data_on("ssd1"), lost) >= 13
    assert 8 <= node.data_on("hdd") <= 14
    assert fetched_by_reading(volume, files) == 0

    volume.stop()
    run("umount", node.directory / "ssd2")
    (node.directory / "ssd2").rmdir()
    volume.start()
    read_all(volume, files)
    status = volume.status()
    assert (status["origin_bytes"], status["cached_bytes"]) == (lost * MIB, 40 * MIB)

    # With a larger fast disk, what is in use moves up.
    volume.stop()
    node.configure(memory="32Mi", ssd="64Mi", hdd="64Mi")
    volume.start()
    wait_for("the move", lambda: read_all(volume, files) or node.data_on("hdd") == 0)
    assert node.data_on("ssd1") == 40
    assert volume.status()["origin_bytes"] == 0


def test_a_named_tier_is_the_only_one_used_and_data_follows_an_edit(node, mount, bucket):
    files = small_files(12, MIB)
    bucket.seed(files)
    config = node.configure(memory="8Mi", hdd="64Mi")
    with pytest.raises(RuntimeError, match='tier: unknown value "memroy"; did you mean "memory"'):
        mount(bucket.url(), *config, "--set", "tier=memroy")

    volume = mount(bucket.url(), *config, "--set", "tier=memory")
    assert "is full" in volume.command("prewarm", check=False).stderr
    held = node.data_on("memory")
    assert held >= 6
    assert node.data_on("hdd") == 0
    volume.stop()

    volume = mount(bucket.url(), *config, "--set", "tier=hdd")
    wait_for("the move", lambda: node.data_on("memory") == 0)
    assert fetched_by_reading(volume, files) == (12 - held) * MIB


def test_a_directory_that_two_tiers_match_belongs_to_the_faster_tier(node, mount, bucket):
    bucket.seed(small_files(1))
    tiers = [{"name": name, "paths": [f"{node.directory}/{name}*"]} for name in ("ssd2", "ssd")]
    node.config.write_text(json.dumps({"tiers": tiers}))
    disks = mount(bucket.url(), "--config", node.config).status()["disks"]
    assert [(disk["tier"], disk["path"]) for disk in disks] == [
        ("ssd2", f"{node.directory}/ssd2/warmset-store"),
        ("ssd", f"{node.directory}/ssd1/warmset-store"),
    ]


@pytest.mark.parametrize("tiers", [["tape"], ["tape", "hdd"]], ids=["no disk", "not that tier"])
def test_a_node_without_the_disk_reads_from_the_origin(node, mount, bucket, tiers):
    files = small_files(20) | {"large": 3 * MIB}
    bucket.seed(files)
    config = node.configure(**dict.fromkeys(tiers, "64Mi"))
    home = {"HOME": str(node.directory), "XDG_CACHE_HOME": str(node.directory)}
    volume = mount(bucket.url(), *config, "--set", "tier=tape", env=home)
    read_all(volume, files)
    assert volume.status()["cached_bytes"] == 0
    assert 'no cache disk in the tier "tape"' in volume.command("prewarm", check=False).stderr


@pytest.mark.parametrize(
    ("shuffled", "count", "size"),
    [
        (False, 160, 256 * KIB),
        (True, 160, 256 * KIB),
        pytest.param(True, 512, MIB, marks=pytest.mark.soak),
    ],
)
def test_epochs_over_twice_the_cache_hit_half(mount, bucket, tmp_path, shuffled, count, size):
    """Only hits on the disk count: the server's memory holds some of what the disk refuses."""
    files = small_files(count, size)
    total = sum(files.values())
    bucket.seed(files, "first/")
    cache = "--cache-dir", tmp_path / "cache", "--cache-size", str(total // 2)
    volume = mount(bucket.url("first"), *cache)
    order = sorted(files)
    for epoch in range(5):
        if shuffled:
            random.Random(epoch).shuffle(order)
        before = volume.status()
        read_all(volume, files, order)
        after = volume.status()
        hits, fetched = (
            (after[key] - before[key]) / total
            for key in ("served_from_cache_bytes", "origin_bytes")
        )
        print(f"epoch {epoch}: {hits:.1%} from the disk, {fetched:.1%} from the origin")
        assert epoch == 0 or 0.45 <= hits <= 0.5
    volume.stop()

    others = small_files(12, MIB)
    bucket.seed(others, "second/")
    volume = mount(bucket.url("second"), *cache)
    read_all(volume, others)
    status = volume.status()
    assert status["cached_bytes"] == 12 * MIB
    assert 11 * MIB <= status["disks"][0]["evicted_bytes"] <= 16 * MIB


def test_the_space_of_replaced_files_is_used_again_while_reads_go_on(mount, bucket):
    steady = small_files(16, 128 * KIB, "steady")
    changing = small_files(32, 128 * KIB, "changing")
    bucket.seed(steady | changing)
    volume = mount(bucket.url(), "--cache-size", "16Mi")
    volume.command("prewarm")
    over = threading.Event()

    def keep_reading():
        while not over.wait(0.05):
            read_all(volume, steady)

    with ThreadPoolExecutor() as threads:
        reader = threads.submit(keep_reading)
        try:
            for version in range(1, 4):  # 18 MiB in all.
                bucket.seed(changing, version=version)
                volume.command("refresh")
                wait_for("room", lambda: volume.command("prewarm", check=False).returncode == 0)
        finally:
            over.set()
        reader.result()
    before = volume.status()["origin_bytes"]
    for name, size in changing.items():
        assert read_from_server(volume.path / name) == content(name, size, version=3)
    read_all(volume, steady)
    assert volume.status()["origin_bytes"] == before
