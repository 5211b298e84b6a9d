"""`warmset mount` on a real HDFS."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.content import content, small_files
from harness.epochs import read_epoch, verify_file
from harness.servers.destinations import InHdfs, writable_flags
from harness.servers.hdfs import Hdfs
from harness.servers.proxy import FaultProxy, Reply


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


def as_httpfs_behind_knox(request):
    """Makes a NameNode take what HttpFS takes: only startAfter, and a rename with no options."""
    assert request.target.startswith("/gateway/default/webhdfs/v1/")
    target = re.sub(r"&(startafter|renameoptions)=[^&]*", "", request.target)
    request.target = target.removeprefix("/gateway/default").replace("startAfter", "startafter")


def test_httpfs_behind_a_gateway_is_listed_and_written(hdfs, mount, tmp_path):
    destination = InHdfs(hdfs)
    with FaultProxy.for_url(hdfs.namenodes[0]) as gateway:
        gateway.hook = as_httpfs_behind_knox
        origin = destination.origin | {"namenodes": [f"{gateway.endpoint}/gateway/default/"]}
        out = mount(destination.url, *writable_flags(tmp_path, origin)).path
        for data in b"first", b"second":
            (out / "log").write_bytes(data)
            (out / "next").write_bytes(data)
            (out / "next").rename(out / "latest")
        for name in "tmp", "step":
            (out / name).mkdir()
        (out / "tmp/model").write_bytes(b"weights")
        (out / "tmp").rename(out / "step")
        expected = {"log": b"second", "latest": b"second", "step": None, "step/model": b"weights"}
        assert destination.tree() == expected

        def refuse_the_new_file(request):
            as_httpfs_behind_knox(request)
            refused = "/next?" in request.target and "op=RENAME" in request.target
            return Reply(200, {}, []).with_body(b'{"boolean": false}') if refused else None

        gateway.hook = refuse_the_new_file
        (out / "next").write_bytes(b"third")
        with pytest.raises(OSError, match="Input/output"):
            (out / "next").rename(out / "latest")
        assert destination.tree() == expected | {"next": b"third"}

        hdfs.seed({f"{n:04}": 0 for n in range(1100)}, "paged/")
        assert (
            len(os.listdir(mount(hdfs.url("paged"), *writable_flags(tmp_path, origin)).path))
            == 1100
        )
        assert any("startAfter" in request.query for request in gateway.requests)
