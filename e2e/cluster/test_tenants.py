"""What one namespace can learn about another, and take from the cluster."""

import json

import pytest

from harness.kube.shares import share
from harness.kube.tenant import claim, inline_pod, pod
from harness.kube.warmth import Dataset
from harness.process import wait_for

MIB = 1 << 20


def test_naming_another_namespaces_volume_reveals_nothing(tenant, other_tenant, bucket):
    bucket.put("file", b"x")
    tenant.apply(claim("data", bucket.url(), prewarm="metadata"))
    Dataset(tenant, "data").wait_for("Listed")
    prying = claim("data", "s3://guess/")
    prying["spec"]["volumeName"] = tenant.volume("data")
    created = other_tenant.submit(prying)
    wait_for("a status", lambda: Dataset(other_tenant, "data").status("message"))
    seen = [created.stderr, other_tenant.get("pvc", "data"), other_tenant.get("events")]
    assert bucket.name not in json.dumps(seen)


def test_a_tenant_cannot_use_warmsets_priority(tenant):
    made = pod(
        "job",
        "",
        node=1,
        priorityClassName="warmset-high",
        containers=[{"name": "c", "image": "i"}],
        volumes=[],
    )
    assert "only for warmset's own pods" in tenant.submit(made, "--dry-run=server").stderr
    del made["spec"]["priorityClassName"]
    assert tenant.submit(made, "--dry-run=server").returncode == 0


@pytest.mark.extended
def test_an_index_cannot_outgrow_its_claim(cluster, tenant):
    with share(cluster, 1, "/mnt/share") as directory:
        for number in range(50_000):
            (directory / f"{number:0250}").touch()
        on_node1 = {"prewarm": "metadata", "prewarm-nodes": "kubernetes.io/hostname=node1"}
        tiny = claim("data", "file:///mnt/share/", **on_node1)
        tiny["spec"]["resources"]["requests"]["storage"] = "1Mi"
        tenant.apply(tiny)
        data = Dataset(tenant, "data")
        data.wait_for_reason("ClaimTooSmall")
        assert "too many files" in data.status("message")
        index = f"/var/lib/warmset/index/{tenant.volume('data')}"
        assert int(cluster.node_exec(1, "du", "-sm", index).stdout.split()[0]) <= 32

        larger = '{"spec": {"resources": {"requests": {"storage": "1Gi"}}}}'
        tenant.kubectl("patch", "pvc", "data", "--patch", larger)
        data.wait_for("Listed")
        assert data.detail()["files"] == 50_000
        tenant.kubectl("delete", "pvc", "data")


@pytest.mark.extended
def test_a_quota_bounds_a_namespaces_copies_nodes_and_bytes(cluster, chart, driver, tenant, minio):
    quota = {
        "namespaces": [tenant.namespace],
        "cachePerNode": "32Mi",
        "prewarmCopies": 1,
        "prewarmNodes": "kubernetes.io/hostname=node2",
    }
    first, second = minio.bucket(), minio.bucket()
    for bucket in first, second:
        bucket.seed({"file": 24 * MIB})
    chart.install(config=chart.values["config"] | {"quotas": [quota]})
    try:
        driver.wait_until_ready()
        tenant.apply(claim("data", first.url(), prewarm="all", **{"prewarm-copies": "all"}))
        data = Dataset(tenant, "data")
        data.wait_for("Warm")
        assert data.warmth() == {"node2": 100}

        # An inline volume has no size of its own, and takes its share from the prewarmed claim.
        tenant.apply(inline_pod("job", second.url(), node=2))
        tenant.wait_for_pod("job")
        tenant.kubectl("exec", "job", "--", "python3", "-m", "harness.epochs", "/data")
        wait_for(
            "both to shrink", lambda: 0 < data.detail()["cachedBytes"].get("node2", 0) <= 16 * MIB
        )
        (sidecar,) = driver.pods("sidecar", node=2)
        name = sidecar["metadata"]["name"]
        path = f"/api/v1/namespaces/warmset-system/pods/{name}:9445/proxy/metrics"

        def cached():
            series = f'warmset_cached_bytes{{claim_namespace="{tenant.namespace}"'
            lines = cluster.kubectl("get", "--raw", path).stdout.splitlines()
            sizes = [float(line.split()[-1]) for line in lines if line.startswith(series)]
            return len(sizes) == 2 and all(sizes) and sum(sizes)

        assert wait_for("both to be counted", cached) <= 32 * MIB
    finally:
        tenant.kubectl("delete", "pods,pvc", "--all")
        chart.install()
    driver.wait_until_ready()
