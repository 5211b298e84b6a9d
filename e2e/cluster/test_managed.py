"""What managed clusters and their administrators do to a release."""

import contextlib
import os
import re
import subprocess
import time

import pytest

from harness import docs
from harness.kube.chart import NAMESPACE, RELEASE
from harness.kube.cluster import NODES
from harness.kube.faults import TO_PODS, firewall
from harness.kube.simulated_nodes import simulated_nodes
from harness.kube.tenant import Readers, claim, pod
from harness.kube.warmth import Dataset
from harness.process import CommandError, wait_for
from harness.workloads import verifier

pytestmark = [pytest.mark.extended, pytest.mark.timeout(600)]


def helm_test(cluster):
    result = cluster.helm("test", RELEASE, "--namespace", NAMESPACE, check=False)
    return result.returncode, result.stdout + result.stderr


def test_host_networking_serves_an_api_server_that_cannot_reach_pods(
    cluster, chart, driver, tenant, bucket
):
    bucket.put("file", b"x")
    with firewall(cluster, 0, f"{TO_PODS} tcp dport != 10250"):  # As GKE's does.
        assert helm_test(cluster)[0] == 0
    try:
        with firewall(cluster, 0, TO_PODS):
            code, output = helm_test(cluster)
            assert (code != 0, "the webhook does not answer" in output) == (True, True), output
            chart.install(controller=chart.values["controller"] | {"hostNetwork": True})
            driver.wait_until_ready()
            assert helm_test(cluster)[0] == 0
            tenant.apply(claim("data", bucket.url()))
            assert tenant.run(pod("job", "data", 2, ["ls", "/data"])) == "file\n"
    finally:
        chart.install()
    driver.wait_until_ready()


def test_no_node_pod_is_made_for_a_node_that_cannot_run_it(cluster, driver):
    kinds = {
        "fargate": {"eks.amazonaws.com/compute-type": "fargate"},
        "virtual": {"type": "virtual-kubelet"},
        "ordinary": {},
    }
    linux = {"kubernetes.io/os": "linux"}
    nodes = [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": n, "labels": labels | linux}}
        for n, labels in kinds.items()
    ]
    cluster.apply(*nodes)
    try:
        # The ordinary node comes last, so the DaemonSets have seen the others by then.
        wait_for(
            "pods for the ordinary node",
            lambda: str(driver.pods("plugin", "sidecar")).count("['ordinary']") == 2,
        )
        assert len(driver.pods("plugin", "sidecar")) == 2 * 4
    finally:
        cluster.kubectl("delete", "nodes", *kinds)
        # Kubernetes never removes a DaemonSet's pod whose node went before it was scheduled.
        driver.kubectl("delete", "pods", "--field-selector=spec.nodeName=")
    driver.wait_until_ready()


def test_the_affinity_values_place_the_node_pods_and_the_controller(chart, driver):
    def affinity(operator):
        match = {"key": "kubernetes.io/hostname", "operator": operator, "values": ["node3"]}
        terms = {"nodeSelectorTerms": [{"matchExpressions": [match]}]}
        return {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        }

    def nodes_of(*components):
        return {pod["spec"].get("nodeName") for pod in driver.pods(*components)}

    chart.install(nodes=affinity("NotIn"), controller=chart.values["controller"] | affinity("In"))
    try:
        wait_for("the node pods", lambda: nodes_of("plugin", "sidecar") == {"node1", "node2"})
        wait_for("the controller", lambda: nodes_of("controller") == {"node3"})
    finally:
        chart.install()
    driver.wait_until_ready()


def test_an_upgrade_that_drops_an_origin_in_use_is_refused(chart, driver, tenant, bucket):
    bucket.seed(verifier.FILES)
    tenant.apply(claim("data", bucket.url()))
    readers = Readers(tenant, "reader", "data", node=1)
    config = chart.values["config"]
    try:
        with pytest.raises(CommandError, match=f"claim {tenant.namespace}/data: no origin covers"):
            chart.install(config=config | {"origins": config["origins"][1:]})
        readers.wait_for_progress()
    finally:
        chart.install()
    driver.wait_until_ready()


def test_an_install_names_the_label_that_pod_security_needs(cluster, chart, driver):
    with driver.node_pods_blocked():
        with pytest.raises(CommandError, match="enforce=privileged") as refusal:
            chart.install()
        command = docs.block("docs/platforms.md", "pod-security").splitlines()[-1]
        assert command in str(refusal.value)
        docs.paste(command, cluster.shell_environment("default"))
        chart.install("--dry-run=server")


def test_by_default_a_stopped_sidecar_serves_for_as_long_as_its_jobs_run(
    chart, driver, tenant, bucket
):
    """Kubelet's graceful shutdown sends SIGTERM to the jobs and the sidecar together."""
    bucket.seed(verifier.FILES)
    chart.install(sidecar={})
    try:
        driver.wait_until_ready()
        tenant.apply(claim("data", bucket.url()))
        readers = Readers(tenant, "reader", "data", node=1)
        with driver.node_pods_blocked():
            driver.delete(driver.pods("sidecar", node=1), "--wait=false")
            time.sleep(35)  # A job's default grace period is 30 s.
            readers.wait_for_progress()
            tenant.kubectl("delete", "pod", "reader")
    finally:
        chart.install()
    driver.wait_until_ready()


@contextlib.contextmanager
def claims_throttled(cluster):
    """The API server's own flow control answers the controller's changes to claims with 429."""
    head = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "one-seat"}}
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0}
    level = {"type": "Limited", "limited": limited | {"limitResponse": {"type": "Reject"}}}
    users = f"system:serviceaccount:{NAMESPACE}:warmset-controller", "slow"
    claims = {"apiGroups": [""], "resources": ["persistentvolumeclaims"], "namespaces": ["*"]}
    rule = {
        "subjects": [{"kind": "User", "user": {"name": user}} for user in users],
        "resourceRules": [claims | {"verbs": ["create", "patch"]}],
    }
    schema = {
        "matchingPrecedence": 100,
        "priorityLevelConfiguration": {"name": "one-seat"},
        "rules": [rule],
    }
    cluster.apply(
        head | {"kind": "PriorityLevelConfiguration", "spec": level},
        head | {"kind": "FlowSchema", "spec": schema},
    )
    # Such a level still takes one request at a time. This one's body never ends.
    occupy = "kubectl --as=slow create --filename=- --raw "
    occupy += "/api/v1/namespaces/default/persistentvolumeclaims"
    try:
        cluster.kubectl(
            "create", "rolebinding", "one-seat", "--clusterrole=cluster-admin", "--user=slow"
        )
        cluster.kubectl("wait", "flowschema/one-seat", "--for=condition=Dangling=false")
        with subprocess.Popen(
            occupy.split(),
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | cluster.shell_environment("default"),
        ) as holder:
            holder.stdin.write(b" " * 100_000)
            holder.stdin.flush()
            wait_for("the seat", lambda: flow_control(cluster, "current_executing_requests"), 30)
            yield
    finally:
        cluster.kubectl("delete", "flowschema,prioritylevelconfiguration,rolebinding", "one-seat")


def flow_control(cluster, metric):
    pattern = rf'^apiserver_flowcontrol_{metric}{{flow_schema="one-seat".*}} (\d+)$'
    metrics = cluster.kubectl("get", "--raw", "/metrics").stdout
    return sum(map(int, re.findall(pattern, metrics, re.MULTILINE)))


def test_a_throttled_controller_waits_as_it_is_told_and_then_catches_up(
    cluster, driver, tenant, bucket
):
    def throttled():
        pods = (f"/api/v1/namespaces/{NAMESPACE}/pods/{p['metadata']['name']}" for p in controllers)
        metrics = "".join(driver.kubectl("get", "--raw", f"{p}:9445/proxy/metrics") for p in pods)
        counts = re.findall(r"^warmset_controller_throttled_requests_total (\d+)", metrics, re.M)
        return sum(map(int, counts))

    controllers = driver.pods("controller")
    bucket.put("file", b"x")
    tenant.apply(claim("data", bucket.url()))
    data, before = Dataset(tenant, "data"), throttled()
    with claims_throttled(cluster):
        began = time.monotonic()
        data.annotate(prewarm="all")
        wait_for("three refusals", lambda: throttled() >= before + 3, 40)
        # Retry-After is at least a second.
        assert 3 <= flow_control(cluster, "rejected_requests_total") <= time.monotonic() - began + 1
        assert data.status("state") != "Warm"
    data.wait_for("Warm")


def test_on_a_node_that_is_short_of_memory_the_sidecar_shrinks_and_serves_on(
    cluster, chart, driver, tenant, bucket
):
    """The nodes share one machine's memory, so only the sidecar's /proc/meminfo is short."""
    bucket.seed(verifier.FILES)
    chart.install(sidecar=chart.values["sidecar"] | {"resources": {"requests": {"memory": "8Mi"}}})
    try:
        driver.wait_until_ready()
        tenant.apply(claim("data", bucket.url()))
        readers = Readers(tenant, "reader", "data", node=1)
        (sidecar,) = driver.pods("sidecar", node=1)
        assert "short of memory" not in driver.logs(sidecar)
        short = "echo MemFree: 1000 kB >/dev/shm/short; mount --bind /dev/shm/short /proc/meminfo"
        server = "$(grep -slzx 'serv[e]' /proc/[0-9]*/cmdline | cut -d/ -f3)"  # Not grep itself.
        cluster.node_exec(1, "sh", "-c", f'nsenter -t {server} -m sh -ec "$0"', short)
        wait_for("a smaller budget", lambda: "the node is short of memory" in driver.logs(sidecar))
        readers.wait_for_progress()
        tenant.kubectl("delete", "pod", "reader")
    finally:
        chart.install()
    driver.wait_until_ready()


def test_in_a_large_cluster_a_rising_warmth_label_changes_seldom(cluster, tenant, bucket, tmp_path):
    nodes, names = 150, [f"file-{n}" for n in range(10)]
    bucket.seed(dict.fromkeys(names, 1 << 20))
    tenant.apply(claim("data", bucket.url(), prefetch="off"))
    data, mounted = Dataset(tenant, "data"), tenant.start("job", "data", 1)
    labels = set()

    def label():
        percent = data.warmth().get("node1")
        labels.add(percent)
        return percent

    with simulated_nodes(cluster, nodes - len(NODES), tmp_path):
        began = time.monotonic()
        for read, name in enumerate(names, 1):
            (mounted / name).read_bytes()
            # The claim's message shows that the controller knows of each step.
            step = f"at least {10 * read}%" if read < len(names) else "holds all of the data"
            wait_for(step, lambda step=step: step in data.status("message"))
            label()
        wait_for("the label to catch up", lambda: label() == 100)
        allowed = 1 + (time.monotonic() - began) // (0.2 * nodes)
    assert len(labels - {None}) <= allowed < len(names)
    assert data.status("state") == "Cold"
