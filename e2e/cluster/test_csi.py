"""The driver as CSI's own suite, csi-resizer, kubelet and the scheduler see it."""

import json
import shutil

import pytest
import yaml

from harness.kube.chart import NAMESPACE
from harness.kube.cluster import NODES
from harness.kube.images import csi_sanity
from harness.kube.tenant import claim, pod
from harness.process import ROOT, run, wait_for

GIB = 1 << 30
TOPOLOGY = "topology.warmset.io/node"

# csi-sanity skips the specs of a capability that a driver does not advertise. These specs show that
# it ran those of every capability that warmset has.
SANITY_SPECS = [
    "CreateVolume should fail when requesting to create a volume with already existing name",
    "DeleteVolume should return appropriate values",
    "GetCapacity should return capacity",
    "ExpandVolume [Controller Server] should work",
    "NodeGetInfo should return appropriate values",
    "NodeStageVolume should fail when no volume capability is provided",
    "NodeUnpublishVolume should remove target path",
    "NodeGetVolumeStats should fail when volume does not exist on the specified path",
    "Node Service should work",
    "Node Service should be idempotent",
]


def quantity(text):
    for power, suffix in enumerate(["Ki", "Mi", "Gi"], start=1):
        if text.endswith(suffix):
            return int(text.removesuffix(suffix)) << (10 * power)
    return int(text)


def test_csi_sanity_passes(cluster, tenant, driver, bucket):
    # csi-sanity's volumes get no PersistentVolume, so only the replica that created them knows
    # them. They belong to a real claim, and the node may mount them because it runs a pod that uses
    # that claim.
    replica = wait_for("a leader", driver.leader)
    node = int(replica["spec"]["nodeName"].removeprefix("node"))
    bucket.put("file", b"x")
    tenant.apply(claim("data", bucket.url()), pod("user", "data", node))
    tenant.wait_for_pod("user")

    kubelet = "/var/lib/kubelet"  # The plugin sees no other directory of the node.
    there = f"{kubelet}/sanity-{tenant.namespace}"
    here = cluster.node_root(node) / there.lstrip("/")
    here.mkdir()
    shutil.copy(csi_sanity(), here)
    parameters = {"pvc/namespace": tenant.namespace, "pvc/name": "data"}
    (here / "parameters").write_text(
        json.dumps({f"csi.storage.k8s.io/{key}": value for key, value in parameters.items()})
    )
    volumes = f"{kubelet}/pods/{replica['metadata']['uid']}/volumes"
    cluster.node_exec(
        node,
        f"{there}/csi-sanity",
        f"--csi.endpoint={kubelet}/plugins/csi.warmset.io/csi.sock",
        f"--csi.controllerendpoint={volumes}/kubernetes.io~empty-dir/run/csi.sock",
        f"--csi.stagingdir={there}/staging",
        f"--csi.mountdir={there}/mount",
        f"--csi.testvolumeparameters={there}/parameters",
        f"--ginkgo.json-report={there}/report",
        "--ginkgo.no-color",
    )

    (suite,) = json.loads((here / "report").read_text())
    passed = [
        " ".join([*spec["ContainerHierarchyTexts"], spec["LeafNodeText"]])
        for spec in suite["SpecReports"]
        if spec["State"] == "passed" and spec["LeafNodeType"] == "It"
    ]
    print(f"csi-sanity passed {len(passed)} specs")
    assert [name for name in SANITY_SPECS if not any(name in spec for spec in passed)] == []
    assert [path for path in driver.mounts(node) if path.startswith(there)] == []
    (plugin,) = driver.pods("plugin", node=node)
    assert "mounted sanity-node-full" in driver.logs(plugin)


def test_kubelet_sees_the_cached_bytes_and_a_budget_that_grows_in_use(cluster, tenant, bucket):
    bucket.seed({"read": 100_000, "also-read": 200_000})
    command = ["sh", "-c", "cat /data/* >/dev/null && exec sleep infinity"]
    tenant.apply(claim("data", bucket.url()), pod("user", "data", 1, command))
    tenant.wait_for_pod("user")

    def usage():
        summary = cluster.kubectl("get", "--raw=/api/v1/nodes/node1/proxy/stats/summary").stdout
        for stats in json.loads(summary)["pods"]:
            for volume in stats.get("volume", []):
                if volume.get("pvcRef") == {"name": "data", "namespace": tenant.namespace}:
                    keys = ["capacityBytes", "usedBytes", "availableBytes", "inodes", "inodesUsed"]
                    return [volume.get(key) for key in keys]
        return None

    def wait_for_usage(budget):
        expected = [budget, 300_000, budget - 300_000, 2, 2]
        wait_for(f"the usage to be {expected}", lambda: usage() == expected)

    wait_for_usage(2 * GIB)
    larger = {"spec": {"resources": {"requests": {"storage": "1Ti"}}}}  # Larger than any cache.
    tenant.kubectl("patch", "pvc", "data", "--patch", json.dumps(larger))
    tenant.kubectl(
        "wait", "pvc/data", "--for=jsonpath={.status.capacity.storage}=1Ti", "--timeout=2m"
    )
    wait_for_usage(1024 * GIB)
    assert "nodeAffinity" not in cluster.get("pv", tenant.volume("data"))["spec"]


def test_each_nodes_capacity_is_published_to_the_scheduler(cluster):
    def published():
        objects = cluster.get("csistoragecapacities", "--namespace", NAMESPACE)["items"]
        return {
            o["nodeTopology"]["matchLabels"][TOPOLOGY]: quantity(o["capacity"]) for o in objects
        }

    def rooms():
        nodes = [node["metadata"] for node in cluster.get("nodes")["items"]]
        assert [node["labels"][TOPOLOGY] for node in nodes] == [f"node{n}" for n in NODES]
        key = "status.warmset.io/room"
        return {node["name"]: quantity(node["annotations"].get(key, "0")) for node in nodes}

    def agreed():
        now = rooms()
        return now if all(now.values()) and published() == now else None

    assert max(wait_for("every node's room", agreed).values()) <= 4 * GIB


@pytest.mark.parametrize(
    ("settings", "labels"), [([], []), (["--set=nodes.nodeSelector.pool=gpu"], ["pool=gpu"])]
)
def test_the_controller_is_told_when_only_some_nodes_run_the_driver(settings, labels):
    rendered = run("helm", "template", ROOT / "charts/warmset", *settings).stdout
    (controller,) = [o for o in yaml.safe_load_all(rendered) if o and o["kind"] == "Deployment"]
    args = controller["spec"]["template"]["spec"]["containers"][0]["args"]
    flag = "--node-label="
    assert [arg.removeprefix(flag) for arg in args if arg.startswith(flag)] == labels


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_pods_run_only_on_nodes_that_run_the_driver(cluster, chart, tenant, driver, bucket):
    bucket.put("file", b"x")
    cluster.kubectl("label", "node", "node2", "--overwrite", "pool=gpu")
    try:
        chart.install(nodes={"nodeSelector": {"pool": "gpu"}})
        wait_for("the old replicas to go", lambda: len(driver.pods("controller")) == 2)
        tenant.apply(claim("data", bucket.url()))
        assert tenant.run(pod("first", "data", 2, ["cat", "/data/file"])) == "x"
        tenant.apply(pod("elsewhere", "data", node=1))
        tenant.wait_for_event(
            "elsewhere", "FailedScheduling", "PersistentVolume's node affinity", kind="Pod"
        )
    finally:
        chart.install()
        cluster.kubectl("label", "node", "node2", "pool-")
    driver.wait_until_ready()
