"""Nodes take data and listings from each other, and together hold what none could alone."""

import os
import time

import pytest

from harness.content import content, small_files
from harness.epochs import parse_epochs
from harness.kube.cluster import NODES
from harness.kube.tenant import claim, pod
from harness.kube.warmth import Dataset
from harness.process import wait_for
from harness.servers.proxy import s3_error
from harness.servers.synthetic import SyntheticBucket, flat_key, tree_key

EPOCH = ["python3", "-m", "harness.epochs", "/data"]
SIZES = small_files(600, 50_000) | {f"shard{n}.tar": 20 << 20 for n in range(3)}
BYTES = sum(SIZES.values())


def origin_off(_request):
    raise ConnectionError


def only(node):
    return f"kubernetes.io/hostname=node{node}"


def epochs_of(tenant, name):
    tenant.wait_for_pod(name, "Succeeded")
    return parse_epochs(tenant.kubectl("logs", name).stdout)


def test_three_cold_nodes_read_the_origin_about_once(tenant, bucket, cluster_proxy):
    bucket.seed(SIZES)
    tenant.apply(claim("data", bucket.url()), *(pod(f"job{n}", "data", n, EPOCH) for n in NODES))
    epochs = [epoch for n in NODES for epoch in epochs_of(tenant, f"job{n}")]
    assert [epoch.bytes for epoch in epochs] == [BYTES] * 3
    share = cluster_proxy.traffic().get_bytes / BYTES
    print(f"the origin gave {share:.3f} times the dataset")
    assert 1 <= share <= 1.15


def test_a_new_node_needs_neither_listing_nor_bytes_from_the_origin(
    cluster, tenant, bucket, cluster_proxy
):
    sizes = small_files(100) | {"flipped": 300_000}
    bucket.seed(sizes)
    tenant.apply(claim("data", bucket.url(), prewarm="all", **{"prewarm-nodes": only(1)}))
    data = Dataset(tenant, "data")
    data.wait_for("Warm")
    for path in (cluster.node_root(1) / "var/lib/warmset/cache").rglob("*"):
        if path.is_file() and (at := path.read_bytes().find(content("flipped", 300_000))) >= 0:
            with path.open("r+b", buffering=0) as file:
                os.pwrite(file.fileno(), b"flip", at + 1000)

    cluster_proxy.reset()
    data.annotate(prewarm_copies="2", prewarm_nodes="kubernetes.io/hostname in (node1,node2)")
    data.wait_for("Warm")
    data.wait_for_warmth(node1=100, node2=100)
    assert {(r.kind, r.key) for r in cluster_proxy.requests} == {("get", "flipped")}
    tenant.wait_for_event("data", "CacheDamaged: on node1")

    cluster_proxy.hook = origin_off
    (epoch,) = tenant.train("job", "data", node=3)
    assert epoch.bytes == sum(sizes.values())
    tenant.wait_for_event("data", "on node3", "starting on the listing of")


def test_unverified_credentials_get_nothing_from_peers(tenant, bucket, cluster_proxy):
    bucket.seed({"file": 1000})
    options = {"prewarm": "all", "refresh": "never", "prewarm-nodes": only(1)}
    tenant.apply(claim("data", bucket.url(), **options))
    Dataset(tenant, "data").wait_for("Warm")
    cluster_proxy.hook = lambda request: s3_error(403, "AccessDenied")
    tenant.secret("other", {"AWS_ACCESS_KEY_ID": "other", "AWS_SECRET_ACCESS_KEY": "other"})
    Dataset(tenant, "data").annotate(secret="other")
    tenant.apply(pod("job", "data", node=2))
    tenant.wait_for_event("job", "FailedMount", "AccessDenied", kind="Pod")


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("key_of", [flat_key, tree_key])
def test_a_second_node_lists_ten_million_files_with_no_request(tenant, cluster_proxy, key_of):
    files = 10_000_000
    cluster_proxy.hook = SyntheticBucket(files, key_of, delay=0.02).handle
    began = time.time()
    tenant.apply(claim("data", "s3://synthetic/", prewarm="metadata"))
    data = Dataset(tenant, "data")
    wait_for("the first listing", lambda: data.status("state") == "Listed", timeout=600)
    first = time.time() - began
    assert cluster_proxy.traffic().lists >= files / 1000

    cluster_proxy.reset()
    began = time.time()
    data.annotate(prewarm_copies="2")
    wait_for("the second listing", lambda: data.status("state") == "Listed", timeout=600)
    print(f"from the origin: {first:.0f} s; from the first node: {time.time() - began:.0f} s")
    assert cluster_proxy.requests == []
    assert data.status("message").count("node") == 2
    assert data.detail()["files"] == files


@pytest.fixture(params=["claim", pytest.param("disk", marks=pytest.mark.soak)])
def claim_size(request, chart, driver):
    """A claim size with which a node can cache 64 MiB, limited by the claim or by a small disk."""
    config = {"memory": "128Mi"}  # Or the rest of the data would stay in the node's memory.
    if request.param == "disk":
        path = f"/var/lib/warmset/small{os.getpid()}"
        config["tiers"] = [{"name": "disk", "paths": [path], "size": "64Mi"}]
    chart.install(config=chart.values["config"] | config)
    driver.wait_until_ready()
    yield "2Gi" if request.param == "disk" else "64Mi"
    chart.install()
    driver.wait_until_ready()


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_a_copy_too_big_for_one_node_is_spread_and_outlives_a_power_cut(
    cluster, claim_size, tenant, driver, bucket, cluster_proxy
):
    sizes = small_files(1200, 128 << 10) | {"shard.tar": 10 << 20}
    assert sum(sizes.values()) == 2.5 * (64 << 20)
    bucket.seed(sizes)
    made = claim("data", bucket.url(), prewarm="all", refresh="never")
    made["spec"]["resources"]["requests"]["storage"] = claim_size
    tenant.apply(made)
    data = Dataset(tenant, "data")
    data.wait_for("Warm")
    assert data.status("message") == "All 160 MiB are spread over node1, node2, node3."

    cluster_proxy.hook = origin_off
    tenant.apply(*(pod(f"job{n}", "data", n, EPOCH) for n in NODES))
    for node in NODES:
        assert [e.bytes for e in epochs_of(tenant, f"job{node}")] == [sum(sizes.values())]
    assert data.status("state") == "Warm"

    # These pods read continuously, bypassing the page cache, until they are deleted.
    cluster_proxy.hook = None
    cluster_proxy.reset()
    for node in 1, 2:
        tenant.apply(pod(f"long{node}", "data", node, [*EPOCH, "1000000", "--uncached"]))

    def epochs(node):
        tenant.wait_for_pod(f"long{node}")
        return parse_epochs(tenant.kubectl("logs", f"long{node}").stdout)

    wait_for("the readers to be under way", lambda: epochs(1) and epochs(2))
    assert cluster_proxy.traffic().gets == 0
    try:
        cut = time.time()
        cluster.halt(3)
        for node in 1, 2:
            wait_for("more epochs", lambda n=node: sum(e.started > cut for e in epochs(n)) >= 2)
        assert cluster_proxy.traffic().gets > 0
        print("epochs, in s:", [round(e.ended - e.started, 1) for e in epochs(1)])
        data.wait_for("Partial")
    finally:
        tenant.kubectl("delete", "pods", "long1", "long2")
        cluster.reboot(3)
    driver.wait_until_ready()
    data.wait_for("Warm")

    # The webhook ends the state Warm at an edit. It fails open, and may have been on that node.
    invalid = claim("invalid", "no source")
    wait_for("the webhook", lambda: tenant.submit(invalid, "--dry-run=server").returncode != 0)

    # A refresh reaches every shard of the copy.
    bucket.seed({f"new/{n}": 1000 for n in range(30)})
    data.annotate(refresh_now="1")
    data.wait_for("Warm")
    cluster_proxy.hook = origin_off
    (epoch,) = tenant.train("last", "data", node=3)
    assert epoch.files == len(sizes) + 30
