"""Several sources in one `warmset mount`, and the rules that each is read under."""

import json
import time

import pytest

from harness.content import content
from harness.servers.proxy import Reply
from harness.workloads.reading import read_tree


def test_named_sources_of_mixed_kinds_are_directories_and_all_refresh(bucket, mount, tmp_path):
    bucket.put("images/cat", b"cat")
    bucket.put("meta/labels.csv", b"labels")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_bytes(b"old")
    (tmp_path / "link").symlink_to("code")
    data = mount(
        f"images={bucket.url('images')}, labels={bucket.url('meta/labels.csv')}\n"
        f"code=file://{tmp_path}/link"
    )
    files = {"images/cat": b"cat", "labels/labels.csv": b"labels", "code/train.py": b"old"}
    assert read_tree(data.path) == files

    bucket.put("images/dog", b"dog")
    bucket.put("meta/labels.csv", b"LABELS")
    (tmp_path / "code/train.py").write_bytes(b"new")
    data.command("refresh")
    changes = {"images/dog": b"dog", "labels/labels.csv": b"LABELS", "code/train.py": b"new"}
    assert read_tree(data.path) == files | changes


def test_overlapping_sources_are_fetched_once(bucket, proxy, mount, tmp_path):
    bucket.seed({"set/train/a": 3 << 20, "set/b": 5000})
    cache = "--cache-dir", tmp_path / "cache"
    whole = mount(bucket.url("set"), *cache, endpoint=proxy.endpoint)
    whole.command("prewarm")
    whole.stop()

    parts = f"t={bucket.url('set/train')},one={bucket.url('set/b')}"
    data = mount(parts, *cache, endpoint=proxy.endpoint)
    proxy.reset()
    assert read_tree(data.path) == {
        "t/a": content("set/train/a", 3 << 20),
        "one/b": content("set/b", 5000),
    }
    assert proxy.traffic().gets == 0


def test_the_right_id_with_a_wrong_secret_gets_nothing_from_a_warm_cache(bucket, mount):
    bucket.put("a", b"data")
    data = mount(bucket.url(), "--set", "refresh=never")
    data.command("prewarm")
    data.stop()

    data.env["AWS_SECRET_ACCESS_KEY"] = "a-guess"
    with pytest.raises(RuntimeError, match="AWS_SECRET_ACCESS_KEY"):
        data.start()
    assert not data.is_mounted()


def test_sources_of_one_origin_share_its_bandwidth(minio, bucket, mount, tmp_path):
    bucket.seed({"a/file": 2 << 20, "b/file": 2 << 20})
    origin = {"prefix": bucket.url(), "endpoint": minio.endpoint, "bandwidthPerNode": "4Mi"}
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"origins": [origin]}))
    sources = f"a={bucket.url('a')},b={bucket.url('b')}"
    data = mount(sources, "--config", config, "--cache-dir", tmp_path / "cache")
    began = time.monotonic()
    data.command("prewarm")
    assert time.monotonic() - began > 0.9  # A floor, which a slow machine cannot break.


def test_with_no_config_an_hdfs_url_is_the_namenodes_address(proxy, mount):
    refusal = {"RemoteException": {"exception": "AccessControlException", "message": "not you"}}
    proxy.hook = lambda request: Reply(403, {}, []).with_body(json.dumps(refusal).encode())
    with pytest.raises(RuntimeError, match="not you"):
        mount(proxy.endpoint.replace("http", "hdfs") + "/data", env={"HADOOP_USER_NAME": "ada"})
    assert proxy.requests[0].target.startswith("/webhdfs/v1/data")
    assert proxy.requests[0].query["user.name"] == "ada"
