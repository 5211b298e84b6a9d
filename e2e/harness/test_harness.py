"""The other tests rely on the harness, so these check that it detects failures."""

import http.client
import urllib.error
import urllib.request

import pytest

from harness.content import content, small_files
from harness.epochs import read_epoch
from harness.servers.proxy import Traffic, s3_error


def test_any_range_of_content_agrees_with_the_whole():
    whole = content("a", 200_000)
    assert len(whole) == 200_000
    assert content("a", 200_000, 65_000, 70_000) == whole[65_000:135_000]
    assert content("a", 200_000, 199_990, 100) == whole[199_990:]
    assert whole not in (content("b", 200_000), content("a", 200_000, version=1))


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-4] + b"oops"])
def test_an_epoch_notices_damage(tmp_path, damage):
    (tmp_path / "a").write_bytes(content("a", 5000))
    assert read_epoch(tmp_path).bytes == 5000
    (tmp_path / "a").write_bytes(damage(content("a", 5000)))
    with pytest.raises(ValueError, match="a: wrong bytes"):
        read_epoch(tmp_path)


def test_the_proxy_counts_reads_and_injects_faults(bucket, proxy):
    sizes = small_files(3) | {"large": 33 << 20}
    bucket.seed(sizes, prefix="p/")
    assert {key[2:]: size for key, (size, _) in bucket.listing().items()} == sizes

    def get(name):
        params = {"Bucket": bucket.name, "Key": f"p/{name}"}
        url = bucket.client.generate_presigned_url("get_object", params)
        host = url.split("/")[2]
        request = urllib.request.Request(
            url.replace(f"http://{host}", proxy.endpoint), headers={"Host": host}
        )
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()

    for name, size in sizes.items():
        assert get(name) == content(name, size)
    assert proxy.traffic() == Traffic(gets=4, get_bytes=sum(sizes.values()))

    proxy.hook = lambda request: s3_error(503, "SlowDown")
    with pytest.raises(urllib.error.HTTPError, match="503"):
        get("large")
    proxy.hook = lambda request: request.forward().cut(10)
    with pytest.raises(http.client.IncompleteRead):
        get("large")
