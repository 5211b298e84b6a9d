"""One annotation warms a dataset, and the default scheduler puts pods where the bytes are."""

import contextlib
import threading

import pytest

from harness.content import small_files
from harness.epochs import parse_epochs
from harness.kube.chart import NAMESPACE
from harness.kube.tenant import claim, pod
from harness.kube.warmth import Dataset
from harness.process import wait_for
from harness.servers.proxy import s3_error

SIZES = small_files(50, directory="a") | small_files(50, directory="b")
SIZES |= {"a/large.bin": 24 << 20, "b/large.bin": 24 << 20}
EPOCH = ["python3", "-m", "harness.epochs", "/data"]


@pytest.fixture
def data(tenant, bucket):
    bucket.seed(SIZES)
    tenant.apply(claim("data", bucket.url()))
    return Dataset(tenant, "data")


def free_pod(name, claim="data", command=("sleep", "infinity"), options=None, **spec):
    """A pod that may run on any node."""
    made = pod(name, claim, 0, command, **{"nodeSelector": {}} | spec)
    made["metadata"]["annotations"] = {f"warmset.io/{k}": v for k, v in (options or {}).items()}
    return made


def only(*nodes):
    return f"kubernetes.io/hostname in ({','.join(nodes)})"


def scheduled(tenant, count):
    """The nodes of the tenant's pods, once there are `count` and each has one."""

    def nodes():
        found = [p["spec"].get("nodeName") for p in tenant.get("pods")["items"]]
        return found if len(found) == count and all(found) else None

    return wait_for(f"{count} pods to be scheduled", nodes)


def place(tenant, *objects):
    """Returns the nodes that the pods of `objects` are scheduled on, and deletes the pods."""
    tenant.apply(*objects)
    nodes = scheduled(tenant, len(objects))
    tenant.kubectl("delete", "jobs,statefulsets,deployments", "--all")
    tenant.kubectl("delete", "pods", "--all", "--force", "--grace-period=0")
    wait_for("the pods to go", lambda: not tenant.get("pods")["items"])
    return nodes


def probe(name, *claims):
    """A pod that is scheduled and never starts, which is quicker."""
    made = free_pod(name)
    made["spec"]["volumes"] += [
        {"name": other, "persistentVolumeClaim": {"claimName": other}} for other in claims
    ]
    made["spec"]["containers"][0] |= {"image": "localhost/absent:1", "imagePullPolicy": "Never"}
    made["spec"]["containers"][0]["volumeMounts"] = []
    return made


def workload(api, kind, restart):
    labels = {"app": kind.lower()}
    template = {"metadata": {"labels": labels}, "spec": probe("")["spec"]}
    template["spec"]["restartPolicy"] = restart
    spec = {"template": template} | ({} if kind == "Job" else {"selector": {"matchLabels": labels}})
    return {"apiVersion": api, "kind": kind, "metadata": {"name": kind.lower()}, "spec": spec}


@contextlib.contextmanager
def cordoned(cluster, node):
    cluster.kubectl("cordon", node)
    try:
        yield
    finally:
        cluster.kubectl("uncordon", node)


@contextlib.contextmanager
def stalled(proxy):
    """In the block, the origin lists but sends no bytes."""
    go = threading.Event()

    def hold(request):
        if request.kind == "get":
            go.wait(200)

    proxy.hook = hold
    try:
        yield
    finally:
        go.set()


def gated(tenant, name):
    return bool(tenant.get("pod", name)["spec"].get("schedulingGates"))


def test_annotate_wait_and_train_with_the_origin_off(tenant, data, bucket, minio, cluster_proxy):
    data.annotate(prewarm="metadata")
    data.wait_for("Listed")
    assert cluster_proxy.traffic(bucket=bucket.name).get_bytes < 10
    data.annotate(prewarm="all")
    data.wait_for("Warm")
    ((warm, percent),) = data.warmth().items()
    assert percent == 100
    assert data.detail()["cachedBytes"] == {warm: sum(SIZES.values())}
    assert cluster_proxy.traffic(bucket=bucket.name).get_bytes < sum(SIZES.values()) + 10
    tenant.wait_for_event("data", "Warm: ", warm)

    minio.stop()
    try:
        (epoch,) = parse_epochs(tenant.run(free_pod("job", command=EPOCH)))
    finally:
        minio.start()
    assert scheduled(tenant, 1) == [warm]
    assert (epoch.files, epoch.bytes) == (len(SIZES), sum(SIZES.values()))


@pytest.mark.extended
def test_pods_are_scheduled_on_the_currently_warmest_node(cluster, tenant, data, bucket):
    data.annotate(prewarm="a/", prewarm_nodes=only("node1"))
    data.wait_for("Warm")
    data.annotate(prewarm="all", prewarm_nodes=only("node2"))
    data.wait_for("Warm")
    data.wait_for_warmth(node1=50, node2=100)
    ten = [probe(f"p{n}") for n in range(10)]
    assert place(tenant, *ten) == ["node2"] * 10
    owners = [
        workload("batch/v1", "Job", "Never"),
        workload("apps/v1", "StatefulSet", "Always"),
        workload("apps/v1", "Deployment", "Always"),
    ]
    assert place(tenant, *owners) == ["node2"] * 3

    # Of two datasets, the larger one decides.
    bucket.seed({"tiny": 100}, prefix="c/")
    tenant.apply(claim("tiny", bucket.url("c/"), prewarm="all", **{"prewarm-nodes": only("node3")}))
    Dataset(tenant, "tiny").wait_for("Warm")
    assert place(tenant, probe("both", "tiny")) == ["node2"]

    with cordoned(cluster, "node2"):
        assert place(tenant, *ten) == ["node1"] * 10
        with cordoned(cluster, "node1"):
            assert "a" in tenant.run(free_pod("cold", command=["ls", "/data"]))
            assert scheduled(tenant, 1) == ["node3"]
            tenant.kubectl("delete", "pod", "cold")

    # The prewarm moves to node1, and keeps what it names there.
    data.annotate(prewarm="a/", prewarm_nodes=only("node1"))
    data.wait_for("Warm")
    data.annotate(evict_now="1")
    wait_for("node2 to be cold", lambda: "node2" not in data.warmth())
    assert place(tenant, *ten) == ["node1"] * 10
    assert data.status("state") == "Warm"


@pytest.mark.extended
def test_capacity_steers_a_first_pod_but_blocks_no_oversized_claim(cluster, tenant, data, minio):
    data.annotate(prewarm="all", prewarm_copies="2", prewarm_nodes=only("node1", "node3"))
    data.wait_for("Warm")

    def room():
        found = {}
        for item in cluster.get("csistoragecapacities", "--namespace", NAMESPACE)["items"]:
            (node,) = item["nodeTopology"]["matchLabels"].values()
            number = item["capacity"].rstrip("KMGi")
            shift = {"": 0, "Ki": 10, "Mi": 20, "Gi": 30}[item["capacity"][len(number) :]]
            found[node] = int(number) << shift
        # Until a copy's size is known, the claim's whole size is reserved for it.
        short = [found.get("node2", 0) - found.get(node, 0) for node in ("node1", "node3")]
        return found["node2"] - min(short) if all(24 < n >> 20 < 72 for n in short) else None

    other = minio.bucket()
    other.seed({"file": 1})
    for name, size in ("new", str(wait_for("the room", room) + (1 << 20))), ("vast", "1Pi"):
        made = claim(name, other.url())
        made["spec"]["resources"]["requests"]["storage"] = size
        tenant.apply(made)
    away = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["node2"]}
    terms = [{"weight": 100, "preference": {"matchExpressions": [away]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    tenant.apply(free_pod("first", "new", ["true"], affinity=affinity))
    assert scheduled(tenant, 1) == ["node2"]
    assert "file" in tenant.run(free_pod("large", "vast", ["ls", "/data"]))


def test_a_pod_waits_until_warm_or_until_timeout_or_failure(tenant, data, bucket, cluster_proxy):
    data.annotate(placement="wait")
    with stalled(cluster_proxy):
        tenant.apply(
            free_pod("patient", command=EPOCH),
            free_pod("hasty", command=["true"], options={"wait-timeout": "3s"}),
            free_pod("misfit", nodeSelector={"pool": "yet-to-come"}),
        )
        tenant.wait_for_event("hasty", "NotWarm", "wait-timeout of 3s", kind="Pod")
        tenant.wait_for_event("misfit", "NotWarm", "no node", kind="Pod")
        assert data.status("state") != "Warm"
        assert [gated(tenant, name) for name in ("patient", "hasty", "misfit")] == [1, 0, 0]
    tenant.wait_for_event("data", "Warm: ")
    node = tenant.wait_for_pod("patient", "Succeeded")["spec"]["nodeName"]
    assert data.warmth()[node] == 100
    assert not any("NotWarm" in event for event in tenant.events("Pod", "patient"))

    cluster_proxy.hook = lambda request: s3_error(403, "AccessDenied")
    tenant.apply(claim("denied", bucket.url("a/"), placement="wait", prewarm="all"))
    tenant.apply(free_pod("doomed", "denied"))
    tenant.wait_for_event("doomed", "NotWarm", "AccessDenied", kind="Pod")
    assert not gated(tenant, "doomed")
    assert Dataset(tenant, "denied").status("state") == "Failed"
    Dataset(tenant, "denied").wait_for_reason("WrongSecret")


def test_a_pod_made_before_its_claim_still_requires_it_and_can_be_applied_again(tenant, bucket):
    bucket.seed(small_files(5))
    linux = {
        "matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}]
    }
    own = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [linux]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": linux}],
    }
    made = free_pod("job", affinity={"nodeAffinity": own})
    tenant.apply(made)
    assert gated(tenant, "job")
    tenant.apply(claim("data", bucket.url(), placement="require"))
    (node,) = scheduled(tenant, 1)
    assert Dataset(tenant, "data").warmth() == {node: 100}

    before = tenant.get("pod", "job")["spec"]["affinity"]
    assert "NotIn" in str(before)
    made["metadata"]["labels"] = {"edited": "yes"}
    tenant.apply(made)
    assert tenant.get("pod", "job")["spec"]["affinity"] == before


@pytest.mark.extended
def test_a_required_pod_is_not_tied_to_a_warm_node_that_is_full(tenant, data):
    data.annotate(prewarm="all", prewarm_nodes=only("node1"))
    data.wait_for("Warm")
    large = {"requests": {"cpu": "1"}}  # Over half of what the node has left.
    stranger = pod("stranger", "", 1, volumes=[{"name": "data", "emptyDir": {}}])
    job = free_pod("job", options={"placement": "require"})
    for made in stranger, job:
        made["spec"]["containers"][0]["resources"] = large
    tenant.apply(stranger)
    tenant.wait_for_pod("stranger")
    tenant.apply(job)
    assert tenant.wait_for_pod("job")["spec"]["nodeName"] != "node1"
    tenant.wait_for_event("job", "NotWarm", "other pods fill them", kind="Pod")
    tenant.kubectl("delete", "pods", "--all")


@pytest.mark.extended
def test_a_required_pod_outlives_an_eviction_and_a_kubelet_restart(cluster, tenant, data):
    tenant.apply(free_pod("job", options={"placement": "require"}))
    spec = tenant.wait_for_pod("job")["spec"]
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    cold = sorted({"node1", "node2", "node3"} - {spec["nodeName"]})
    pin = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": cold}
    assert required == {"nodeSelectorTerms": [{"matchExpressions": [pin]}]}
    assert data.warmth() == {spec["nodeName"]: 100}

    data.wait_for("Cold")
    data.annotate(evict_now="1")
    data.wait_for_warmth()
    node = int(spec["nodeName"].removeprefix("node"))
    cluster.node_exec(node, "sh", "-c", 'kill -KILL "$(cat /run/kubelet.pid)"')
    # Kubelet admits its existing pods before any new one.
    tenant.run(pod("later", "data", node, ["true"]))
    tenant.kubectl("exec", "job", "--", *EPOCH)
    status = tenant.get("pod", "job")["status"]
    assert (status["phase"], status["containerStatuses"][0]["restartCount"]) == ("Running", 0)


def test_a_prewarm_reports_a_claim_too_small_and_resumes_after_expansion(
    tenant, bucket, driver, cluster_proxy
):
    bucket.seed(SIZES)
    small = claim("data", bucket.url(), prewarm="all", **{"prewarm-nodes": only("node1")})
    small["spec"]["resources"]["requests"]["storage"] = "30Mi"
    tenant.apply(small)
    data = Dataset(tenant, "data")
    data.wait_for("Partial")
    assert "takes 49Mi, but the claim's size is 30Mi" in data.status("message")
    assert data.detail()["reason"] == "ClaimTooSmall"

    driver.kill_sidecar(1)
    driver.delete(driver.pods("controller"), "--wait=false")
    cluster_proxy.reset()
    larger = '{"spec": {"resources": {"requests": {"storage": "1Gi"}}}}'
    tenant.kubectl("patch", "pvc", "data", "--patch", larger)
    data.wait_for("Warm")
    assert 0 < cluster_proxy.traffic().get_bytes < 30 << 20
    driver.wait_until_ready()


@pytest.mark.extended
def test_a_lost_copy_is_made_again_and_a_refresh_keeps_it_warm(tenant, data, bucket, driver):
    data.annotate(prewarm="all", refresh="* * * * *")
    data.wait_for("Warm")
    (first,) = data.warmth()
    bucket.seed({"new.bin": 1000})
    with driver.node_pods_blocked():
        driver.kill_sidecar(int(first.removeprefix("node")))
        wait_for("a copy elsewhere", lambda: data.warmth().keys() - {first})
        data.wait_for("Warm")
        ((second, percent),) = data.warmth().items()
        assert (second != first, percent) == (True, 100)
    data.annotate(prewarm_nodes=only(second))

    bucket.seed({"newer.bin": 1000})
    whole = sum(SIZES.values()) + 2000
    wait_for("the cron line", lambda: data.detail()["cachedBytes"].get(second) == whole)
    data.wait_for("Warm")
    driver.wait_until_ready()
