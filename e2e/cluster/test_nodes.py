"""Node restarts, drains and deletions leave no hung pod, stale mount or stuck finalizer."""

import pytest

from harness.content import small_files
from harness.kube.chart import NAMESPACE, RELEASE
from harness.kube.cluster import NODES
from harness.kube.tenant import Readers, claim, pod
from harness.kube.warmth import Dataset
from harness.process import wait_for
from harness.workloads import verifier

SIZES = verifier.FILES | small_files(500) | {"large.bin": 32 << 20}


@pytest.fixture
def data(tenant, bucket):
    bucket.seed(SIZES)
    tenant.apply(claim("data", bucket.url()))


@pytest.mark.extended
def test_a_kubelet_restart_and_then_a_drain(cluster, tenant, driver, data):
    readers = Readers(tenant, "job", "data", node=2)
    volume = tenant.volume("data")
    mounts = driver.mounts(2, volume)
    (plugin,) = driver.pods("plugin", node=2)
    registered = driver.logs(plugin).count("registered with kubelet")

    cluster.node_exec(2, "sh", "-c", 'kill -KILL "$(cat /run/kubelet.pid)"')

    def registered_again():
        name = plugin["metadata"]["name"]
        logs = cluster.kubectl("logs", "--namespace", NAMESPACE, name, check=False).stdout
        return logs.count("registered with kubelet") > registered

    wait_for("the plugin to register again", registered_again)
    assert "large.bin" in tenant.run(pod("after", "data", 2, ["ls", "/data"]))
    readers.wait_for_progress()
    wait_for("the mounts to be as before", lambda: driver.mounts(2, volume) == mounts)

    try:
        flags = ["--ignore-daemonsets", "--delete-emptydir-data", "--force", "--timeout=120s"]
        cluster.kubectl("drain", "node2", *flags)
        wait_for("the node to have no mounts", lambda: not driver.mounts(2))
    finally:
        cluster.kubectl("uncordon", "node2")
    driver.wait_until_ready()


@pytest.mark.extended
def test_after_a_power_cut_pods_come_back_to_a_warm_cache(
    cluster, tenant, driver, data, cluster_proxy
):
    readers = Readers(tenant, "job", "data", node=3)
    epoch = ["exec", "job", "--", "python3", "-m", "harness.epochs", "/data"]
    dataset = Dataset(tenant, "data")
    dataset.annotate(prewarm="all", prewarm_nodes="kubernetes.io/hostname=node3")
    dataset.wait_for("Warm")
    assert cluster_proxy.traffic().get_bytes >= sum(SIZES.values())

    cluster.halt(3)
    cluster_proxy.reset()
    cluster.reboot(3)
    readers.wait_for_progress()
    wait_for(
        "the pod to take commands",
        lambda: tenant.kubectl("exec", "job", "--", "true", check=False).returncode == 0,
    )
    tenant.kubectl(*epoch)
    dataset.wait_for("Warm")
    assert cluster_proxy.traffic().gets == 0
    driver.wait_until_ready()


@pytest.mark.extended
def test_nothing_waits_for_a_deleted_node(cluster, tenant, driver, data):
    Readers(tenant, "job", "data", node=3)
    volume = tenant.volume("data")
    cluster.halt(3)
    try:
        cluster.kubectl("delete", "node", "node3")
        # The pod garbage collector would do this a minute later.
        on_node = ["--all-namespaces", "--field-selector=spec.nodeName=node3"]
        cluster.kubectl("delete", "pods", *on_node, "--force", "--grace-period=0")
        tenant.kubectl("delete", "pvc", "data", "--timeout=120s")
        cluster.kubectl("wait", "--for=delete", f"pv/{volume}", "--timeout=120s")
    finally:
        cluster.reboot(3)
    driver.wait_until_ready()


@pytest.mark.extended
def test_uninstall_is_refused_while_a_claim_exists_and_then_leaves_nothing(
    cluster, chart, tenant, driver, data
):
    readers = Readers(tenant, "job", "data", node=1)
    refused = cluster.helm("uninstall", RELEASE, "--namespace", NAMESPACE, check=False)
    assert refused.returncode != 0
    assert f"{tenant.namespace}/data" in refused.stderr
    readers.wait_for_progress()

    cluster.kubectl("delete", "pods,pvc", "--all", "--namespace", tenant.namespace, "--wait=false")
    # No claim has this name, so only the uninstall can remove the gate.
    gates = [{"name": "warmset.io/wait"}, {"name": "example.com/quota"}]
    tenant.apply(pod("gated", "absent", node=1, schedulingGates=gates))
    cluster.kubectl("label", "node", "node1", "--overwrite", "warm.warmset.io/0123=50")
    cluster.kubectl("annotate", "node", "node1", "--overwrite", "status.warmset.io/room=1")
    try:
        chart.uninstall()
        assert cluster.get("pv")["items"] == []
        wait_for("warmset's pods to go", lambda: not driver.pods("controller", "plugin", "sidecar"))
        assert [driver.mounts(node) for node in NODES] == [[], [], []]
        assert not any(node["spec"]["drivers"] for node in cluster.get("csinodes")["items"])
        assert tenant.get("pod", "gated")["spec"]["schedulingGates"] == gates[1:]
        nodes = [node["metadata"] for node in cluster.get("nodes")["items"]]
        keys = {key for node in nodes for key in node["labels"] | node["annotations"]}
        assert "kubernetes.io/hostname" in keys
        assert [key for key in keys if "warmset.io/" in key] == []
        assert cluster.get("mutatingwebhookconfigurations")["items"] == []
    finally:
        chart.install()
