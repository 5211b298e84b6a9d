"""Pods with `hostUsers: false`, on a node whose container runtime can run them."""

import pytest

from harness import docs
from harness.kube.tenant import claim, inline_pod, pod
from harness.process import ROOT, run

pytestmark = [pytest.mark.extended, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def node(chart, bare_cluster):
    programs = run(ROOT / "tools/containerd/build.sh", timeout=1500).stdout.strip()
    with bare_cluster.extra_node(containerd=programs) as added:
        yield added


def run_in_user_namespace(tenant, job, script):
    """Runs the script in /data as the pod's user 1000, and returns the words that it prints."""
    job["spec"]["hostUsers"] = False
    command = f"cat /proc/self/uid_map; cd /data; {script}"
    job["spec"]["containers"][0]["command"] = ["sh", "-ec", command]
    _, root_on_the_node, _, *words = tenant.run(job).split()
    assert root_on_the_node != "0"
    return words


def test_such_pods_read_write_and_have_scratch_layers(tenant, minio, bucket, node):
    bucket.put("in/private", b"origin\n")
    source, owned = bucket.url("in/"), {"uid": "1000", "file-mode": "0400"}
    writable, prefix = docs.bucket(minio, "checkpoints"), f"{tenant.namespace}/"
    tenant.apply(
        claim("data", source, **owned),
        claim("layered", source, scratch="8Mi"),
        claim("out", writable.url(prefix), "ReadWriteMany"),
    )
    read = "cat private; stat -c %u private; touch new 2>&1 | grep -o Read-only"
    for job in pod("claimed", "data", node), inline_pod("inline", source, node, **owned):
        assert run_in_user_namespace(tenant, job, read) == ["origin", "1000", "Read-only"]

    write = "mkdir d; echo 1 >d/new; echo 2 >>d/new; mv d/new d/log; cat d/log; stat -c %u d/log"
    for name in "layered", "out":
        assert run_in_user_namespace(tenant, pod(name, name, node), write) == ["1", "2", "1000"]
    assert list(bucket.listing()) == ["in/private"]
    assert writable.listing()[f"{prefix}d/log"][0] == 4
    tenant.kubectl("delete", "pods", "--all")
