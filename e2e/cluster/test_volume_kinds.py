"""Volumes other than a provisioned claim, and a pod's fsGroup."""

import contextlib

import pytest
import yaml

from harness import docs
from harness.content import small_files
from harness.kube.tenant import claim, inline_pod, pod
from harness.kube.warmth import Dataset
from harness.process import wait_for

PAGE = "docs/volumes.md"
FILES = small_files(10) | {"large": 3 << 20}
EPOCH = ["python3", "-m", "harness.epochs", "/data"]


def test_pods_with_one_inline_volume_share_a_mount_and_fetch_once(
    tenant, driver, bucket, cluster_proxy
):
    bucket.seed(FILES)
    example = docs.substitute(
        docs.block(PAGE, "nodePublishSecretRef"),
        {"s3://models/llama/": bucket.url(), "s3-reader": "keys"},
    )
    volumes = yaml.safe_load(example)["volumes"]
    volumes[0]["name"] = "data"
    nodes = {"first": 1, "second": 1, "far": 2}
    tenant.apply(*(pod(name, "", node, volumes=volumes) for name, node in nodes.items()))
    for name in nodes:
        tenant.wait_for_pod(name)
    device = ["stat", "--format=%d", "/data"]
    assert (
        len({tenant.kubectl("exec", name, "--", *device).stdout for name in ("first", "second")})
        == 1
    )

    cluster_proxy.reset()
    tenant.kubectl("exec", "first", "--", *EPOCH)
    tenant.kubectl("exec", "far", "--", *EPOCH)
    assert cluster_proxy.traffic(bucket=bucket.name).get_bytes < 1.5 * sum(FILES.values())
    assert (
        "Read-only" in tenant.kubectl("exec", "far", "--", "touch", "/data/x", check=False).stderr
    )

    uids = [tenant.get("pod", name)["metadata"]["uid"] for name in nodes]
    tenant.kubectl("delete", "pod", "first")
    tenant.kubectl("exec", "second", "--", *EPOCH, "1", "--uncached")
    tenant.kubectl("delete", "pods", "--all")
    wait_for(
        "the mounts to go",
        lambda: (
            not any(uid in path for uid in uids for path in driver.mounts(1) + driver.mounts(2))
        ),
    )


def test_an_inline_volume_obeys_the_origins_even_past_the_webhook(tenant, minio, bucket):
    bucket.put("file", b"x")
    forbidden = inline_pod("nosy", "file:///mnt/speech/", node=1)
    assert "not open to namespace" in tenant.submit(forbidden).stderr
    forbidden["spec"]["nodeName"] = "node1"  # The webhook skips a pod that has a node.
    tenant.apply(forbidden, inline_pod("early", bucket.url(), node=2, secret="later"))
    tenant.wait_for_event("nosy", "FailedMount", "not open to namespace", kind="Pod")

    tenant.wait_for_event("early", "FailedMount", "later", kind="Pod")
    tenant.secret("later", minio.credentials)
    tenant.wait_for_pod("early")


def test_a_volume_written_by_hand_can_be_made_again_for_another_source(cluster, tenant, minio):
    name = f"corpus-{tenant.namespace}"
    for file in "first", "second":
        bucket = minio.bucket()
        bucket.put(file, b"x")
        changes = {
            "s3://datasets/corpus/": bucket.url(),
            "s3-reader": "keys",
            "speech": tenant.namespace,
            "corpus-v1": name,
        }
        volume, static = yaml.safe_load_all(
            docs.substitute(docs.block(PAGE, "volumeHandle"), changes)
        )
        volume["spec"]["csi"]["volumeAttributes"]["refresh"] = "never"
        tenant.apply(volume, static)
        try:
            assert tenant.run(pod("job", "corpus", 1, ["ls", "/data"])).split() == [file]
            Dataset(tenant, "corpus").wait_for("Cold")
        finally:
            tenant.kubectl("delete", "pods,pvc", "--all")
            cluster.kubectl("delete", "pv", name)


@contextlib.contextmanager
def static_volume(tenant, source):
    """The page's volume and its claim, "corpus"."""
    name = f"corpus-{tenant.namespace}"
    changes = {
        "s3://datasets/corpus/": source,
        "s3-reader": "keys",
        "namespace: speech": f"namespace: {tenant.namespace}",
        "corpus-v1": name,
    }
    volume, static = yaml.safe_load_all(docs.substitute(docs.block(PAGE, "volumeHandle"), changes))
    if source.startswith("file:"):
        del volume["spec"]["csi"]["volumeAttributes"]["secret"]
    try:
        tenant.apply(static, volume)  # The webhook would check a claim that came after its volume.
        yield Dataset(tenant, "corpus")
    finally:
        tenant.kubectl("delete", "pods,pvc", "--all")
        tenant.cluster.kubectl("delete", "pv", name)


@pytest.mark.extended
def test_a_volume_written_by_hand_obeys_the_origins_and_the_quota(chart, driver, tenant, bucket):
    with static_volume(tenant, "file:///mnt/speech/"):
        tenant.apply(pod("job", "corpus", 0, nodeName="node1", nodeSelector={}))
        tenant.wait_for_event("job", "FailedMount", "not open to namespace", kind="Pod")

    bucket.seed({"file": 24 << 20})
    quota = {"namespaces": [tenant.namespace], "cachePerNode": "16Mi"}
    chart.install(config=chart.values["config"] | {"quotas": [quota]})
    try:
        driver.wait_until_ready()
        with static_volume(tenant, bucket.url()) as data:
            tenant.start("job", "corpus", 1)
            tenant.kubectl("exec", "job", "--", *EPOCH)
            wait_for(
                "the cache", lambda: data.detail().get("cachedBytes", {}).get("node1", 0) > 8 << 20
            )
            tenant.kubectl("exec", "job", "--", *EPOCH, "1", "--uncached")
            assert data.detail()["cachedBytes"]["node1"] <= 16 << 20
    finally:
        chart.install()
    driver.wait_until_ready()


def test_a_copied_volume_handle_does_not_mount_another_namespaces_data(
    cluster, tenant, other_tenant, bucket
):
    bucket.put("file", b"secret")
    tenant.apply(claim("data", bucket.url()), pod("owner", "data", 1, ["sleep", "600"]))
    tenant.wait_for_pod("owner")
    name = f"corpus-{other_tenant.namespace}"
    changes = {"speech": other_tenant.namespace, "corpus-v1": name}
    volume, static = yaml.safe_load_all(docs.substitute(docs.block(PAGE, "volumeHandle"), changes))
    volume["spec"]["csi"]["volumeHandle"] = tenant.get("pvc", "data")["spec"]["volumeName"]
    try:
        # The webhook would refuse a claim that came after its volume.
        other_tenant.apply(static, volume, pod("job", "corpus", 1, ["ls", "/data"]))
        wait_for("the refusal", lambda: "another namespace" in str(other_tenant.get("events")))
        assert other_tenant.get("pod", "job")["status"]["phase"] == "Pending"
    finally:
        other_tenant.kubectl("delete", "pods,pvc", "--all")
        cluster.kubectl("delete", "pv", name)


def test_files_belong_to_the_pods_fs_group(tenant, bucket):
    bucket.put("dir/file", b"secret")
    private = {"file-mode": "0440", "dir-mode": "0550"}
    tenant.apply(claim("data", bucket.url(), **private), claim("owned", bucket.url(), gid="7"))
    show = ["sh", "-c", "stat --format=%g /data/dir/file && cat /data/dir/file"]
    pods = {"member": ("data", 1, 3000), "other": ("data", 2, 4000), "told": ("owned", 3, 3000)}
    for name, (volume, node, group) in pods.items():
        tenant.apply(pod(name, volume, node, show, securityContext={"fsGroup": group}))
    for name, group in {"member": "3000", "other": "4000", "told": "7"}.items():
        tenant.wait_for_pod(name, "Succeeded")
        assert tenant.kubectl("logs", name).stdout.split() == [group, "secret"]
