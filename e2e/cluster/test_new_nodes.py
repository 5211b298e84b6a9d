"""Nodes that join a running cluster, as an autoscaler adds them."""

import time

import pytest

from harness.kube.shares import share
from harness.kube.tenant import claim, pod
from harness.kube.warmth import Dataset
from harness.process import wait_for

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

GIB = 1 << 30
# Kubelet's own defaults, which the other nodes turn off.
EVICTION_THRESHOLDS = {
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
    "imagefs.available": "15%",
    "imagefs.inodesFree": "5%",
}


@pytest.fixture
def restores_chart(chart, driver, tenant):
    yield
    tenant.kubectl("delete", "pods,pvc", "--all")
    chart.install()
    driver.wait_until_ready()


@pytest.mark.usefixtures("restores_chart")
def test_a_waiting_pod_gets_a_node_from_a_pool_of_none(cluster, chart, driver, tenant, bucket):
    bucket.put("file", b"x")
    chart.install(nodes={"nodeSelector": {"pool": "gpu"}})
    wait_for("the driver to leave", lambda: not driver.pods("plugin", "sidecar"), timeout=200)
    tenant.apply(claim("data", bucket.url(), placement="require"))
    tenant.apply(pod("job", "data", 0, ["ls", "/data"], nodeSelector={"pool": "gpu"}))

    # An autoscaler acts on an unschedulable pod, and only if its claims would allow the new node.
    wait_for(
        "the pod to be unschedulable",
        lambda: "Unschedulable" in str(tenant.get("pod", "job")["status"]),
    )
    wait_for(
        "the claim to be bound", lambda: tenant.get("pvc", "data")["status"]["phase"] == "Bound"
    )

    keys = "warmset.io/not-ready", "startup-taint.cluster-autoscaler.kubernetes.io/warmset"
    taints = [{"key": key, "effect": "NoSchedule"} for key in keys]
    with cluster.extra_node(registerWithTaints=taints) as node:
        assert cluster.get("node", f"node{node}")["spec"]["taints"] == taints
        cluster.kubectl("label", "node", f"node{node}", "pool=gpu")
        tenant.wait_for_pod("job", "Succeeded")
        assert tenant.kubectl("logs", "job").stdout == "file\n"
        assert not any("FailedMount" in event for event in tenant.events("Pod", "job"))
        volume = tenant.volume("data")
        tenant.kubectl("delete", "pods,pvc", "--all")
        wait_for("the volume to go", lambda: volume not in str(cluster.get("pv")))


@pytest.mark.usefixtures("restores_chart")
def test_a_full_cache_yields_to_a_pod_that_writes_fast(cluster, chart, tenant):
    chart.install(config={"origins": chart.values["config"]["origins"]})  # The default tiers.
    with cluster.extra_node("6G", evictionHard=EVICTION_THRESHOLDS) as node:
        source = cluster.node_root(node) / "mnt/share"
        source.mkdir()
        with (source / "sparse").open("wb") as file:
            file.truncate(5 * GIB)
        name = f"node{node}"
        large = claim(
            "data",
            "file:///mnt/share/",
            prewarm="all",
            **{"prewarm-nodes": f"kubernetes.io/hostname={name}"},
        )
        large["spec"]["resources"]["requests"]["storage"] = "10Gi"
        tenant.apply(large)
        data = Dataset(tenant, "data")

        def free_fraction():
            free, size = cluster.node_exec(
                node, "stat", "-f", "--format=%a %b", "/var/lib"
            ).stdout.split()
            return int(free) / int(size)

        wait_for("the cache to fill", lambda: free_fraction() < 0.28, timeout=400)
        wait_for("its count", lambda: data.detail().get("cachedBytes", {}).get(name, 0) > 2.5 * GIB)

        # More than the free space, so the write succeeds only if the pinned data gives way.
        write = (
            "dd if=/dev/zero of=/scratch/file bs=1M count=2400 conv=fsync && touch /scratch/done"
        )
        writer = pod("writer", "data", node, ["sh", "-c", f"{write} && sleep infinity"])
        writer["spec"]["volumes"].append({"name": "scratch", "emptyDir": {}})
        writer["spec"]["containers"][0]["volumeMounts"].append(
            {"name": "scratch", "mountPath": "/scratch"}
        )
        tenant.apply(writer)
        tenant.wait_for_pod("writer")
        done = ["exec", "writer", "--", "test", "-e", "/scratch/done"]
        free = []

        def has_written():
            free.append(free_fraction())
            return tenant.kubectl(*done, check=False).returncode == 0

        wait_for("the write", has_written)
        print(f"the least free space that was seen: {min(free):.1%}")
        assert min(free) > 0.15  # Kubelet might miss a short dip.
        time.sleep(30)  # Kubelet looks every 10 s, at figures that may be as old.

        assert free_fraction() > 0.2
        conditions = {
            c["type"]: c["status"] for c in cluster.get("node", name)["status"]["conditions"]
        }
        assert conditions["DiskPressure"] == "False"  # It would last for five minutes.
        assert tenant.get("pod", "writer")["status"]["phase"] == "Running"
        tenant.kubectl("exec", "writer", "--", "cmp", "--bytes=64M", "/data/sparse", "/dev/zero")
        tenant.kubectl("delete", "pods,pvc", "--all")


@pytest.mark.usefixtures("restores_chart")
def test_the_cache_yields_for_inodes_and_an_index_for_bytes(cluster, chart, tenant, bucket):
    chart.install(config={"origins": chart.values["config"]["origins"]})  # The default tiers.
    with cluster.extra_node("3G") as node:
        here = {"prewarm-nodes": f"kubernetes.io/hostname=node{node}"}

        def file_system(fields):
            output = cluster.node_exec(node, "stat", "-f", f"--format={fields}", "/var/lib").stdout
            return map(int, output.split())

        def other_program(script):
            cluster.node_exec(
                node, "sh", "-ec", f"mkdir -p /var/lib/other; cd /var/lib/other; {script}"
            )

        bucket.seed({"file": 64 << 20})
        tenant.apply(claim("data", bucket.url(), prewarm="all", **here))
        data = Dataset(tenant, "data")
        data.wait_for("Warm")
        free, inodes = file_system("%d %c")
        other_program(f"seq {free - inodes * 7 // 100} | xargs touch")  # Kubelet evicts at 5%.
        wait_for("the cache to give way", lambda: not data.warmth())
        other_program("find . -type f -delete")
        data.wait_for("Warm")

        free, blocks, block_bytes = file_system("%a %b %S")
        other_program(f"fallocate -l {(free - blocks * 12 // 100) * block_bytes} large")
        with share(cluster, node, "/mnt/share") as directory:
            for number in range(50_000):
                (directory / f"{number:0250}").touch()
            tenant.apply(claim("many", "file:///mnt/share/", prewarm="metadata", **here))
            many = Dataset(tenant, "many")
            many.wait_for_reason("NoRoom")
            assert "index does not fit" in many.status("message")
            other_program("rm large")
            many.wait_for("Listed")
            tenant.kubectl("delete", "pvc", "--all")
