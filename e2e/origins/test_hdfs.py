"""`warmset mount` on a real HDFS."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.content import content, small_files
from harness.epochs import read_epoch, verify_file
from harness.servers.hdfs import Hdfs


@pytest.fixture
def config(hdfs: Hdfs, tmp_path: Path) -> Path:
    file = tmp_path / "config.yaml"
    (tmp_path / "ssd").mkdir()
    tier = {"name": "ssd", "paths": [str(tmp_path / "ssd")], "size": "1Gi", "keepFree": "1Mi"}
    file.write_text(json.dumps({"tiers": [tier], "origins": [hdfs.origin()]}))
    return file


def test_every_byte_is_read_through_failovers(hdfs, config, mount):
    sizes = small_files(120) | {"a b+c%20=/数据": 100, "big": 24 << 20, "last": 3 << 20}
    hdfs.seed(sizes, "train/")
    data = mount(hdfs.url("train"), "--config", config)
    verify_file(data.path, "a b+c%20=/数据")

    hdfs.failover()
    verify_file(data.path, "last")
    assert f"the active NameNode is {hdfs.namenodes[1]}" in data.log()
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_epoch, data.path)
        hdfs.failover()
        epoch = reading.result()
    assert (epoch.files, epoch.bytes) == (len(sizes), sum(sizes.values()))


def test_a_source_may_be_one_file(hdfs, config, mount):
    hdfs.seed({"model.bin": 5000}, "models/")
    data = mount(hdfs.url("models/model.bin"), "--config", config)
    assert (data.path / "model.bin").read_bytes() == content("model.bin", 5000)


def test_a_directory_of_another_user_is_refused_with_the_reason(hdfs, config, mount):
    hdfs.seed({"a": 1}, "private/")
    hdfs.command("reserve", "/private", "alice")
    with pytest.raises(RuntimeError, match="Permission denied: user=training"):
        mount(hdfs.url("private"), "--config", config)
