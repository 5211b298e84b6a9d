"""`kubectl warmset doctor` against a table of real faults.

Each fault is a generator. It injects the fault, yields, and undoes what would outlast the tenant.
"""

import contextlib
import dataclasses
import json
import shutil

import pytest

from harness.kube.chart import Chart
from harness.kube.cluster import Cluster
from harness.kube.driver import Driver
from harness.kube.faults import TO_PODS, firewall, without
from harness.kube.tenant import Tenant, claim, inline_pod, pod
from harness.process import wait_for
from harness.servers.minio import Bucket, Minio
from harness.servers.proxy import FaultProxy, s3_error

FAULTS = []
WEBHOOK = "mutatingwebhookconfiguration/warmset-webhook"


@dataclasses.dataclass
class World:
    cluster: Cluster
    chart: Chart
    driver: Driver
    tenant: Tenant
    minio: Minio
    bucket: Bucket
    proxy: FaultProxy

    def start_job(self, node=1, **options):
        self.tenant.apply(claim("data", self.bucket.url(), **options), pod("job", "data", node))

    def run_job(self, node=1):
        self.start_job(node)
        self.tenant.wait_for_pod("job")


@pytest.fixture
def world(cluster, chart, driver, tenant, minio, bucket, cluster_proxy):
    return World(cluster, chart, driver, tenant, minio, bucket, cluster_proxy)


def fault(words, cure, *problems):
    """The doctor must find exactly `problems`, say `words` about them, and give `cure`."""

    def add(inject):
        FAULTS.append(pytest.param(inject, set(problems), words, cure, id=inject.__name__))

    return add


@fault("AWS_SECRET_ACCESS_KEY", "in the Secret typo", "WrongSecret")
def a_wrong_key(w):
    w.tenant.secret("typo", w.minio.credentials | {"AWS_SECRET_ACCESS_KEY": "hunter2"})
    w.start_job(secret="typo")
    yield


@fault('no Secret \\"absent', "in the Secret absent", "WrongSecret")
def a_missing_secret(w):
    w.start_job(secret="absent")
    yield


@fault('no Secret \\"keys', "in the Secret keys", "WrongSecret")
def a_secret_deleted_under_a_running_pod(w):
    w.run_job()
    w.tenant.kubectl("delete", "secret", "keys")
    yield


@fault("*.tar", "kubectl warmset prewarm data", "NoMatch")
def globs_that_match_nothing(w):
    w.tenant.apply(claim("data", w.bucket.url(), prewarm="*.tar"))
    yield


@fault("there is no bucket", "delete the claim", "MissingSource")
def a_missing_bucket(w):
    w.tenant.apply(claim("data", "s3://absent/"), pod("job", "data", 1))
    yield


@fault("there is no bucket", "in the pod's volume", "MissingSource")
def a_missing_bucket_in_an_inline_volume(w):
    w.tenant.apply(inline_pod("job", "s3://absent/", 1))
    yield


@fault("The data takes 2 MiB", "kubectl patch pvc data", "ClaimTooSmall")
def a_small_claim(w):
    small = claim("data", w.bucket.url(), prewarm="metadata")
    small["spec"]["resources"]["requests"]["storage"] = "1Mi"
    w.tenant.apply(small)
    yield


@fault("Only 3 of 4 copies", "as the message says", "NoRoom")
def more_copies_than_nodes(w):
    w.tenant.apply(claim("data", w.bucket.url(), prewarm="all", **{"prewarm-copies": "4"}))
    yield


@fault("standard", "storageClassName", "WrongClass")
def another_storage_class(w):
    foreign = claim("data", w.bucket.url())
    foreign["spec"]["storageClassName"] = "standard"
    w.tenant.apply(foreign)
    yield


@fault("There is no claim dada", "fix the pod's claimName", "MissingClaim")
def a_misspelt_claim_name(w):
    made = pod("job", "dada", 1)
    made["metadata"]["annotations"] = {"warmset.io/placement": "wait"}
    w.tenant.apply(made)
    yield


@fault("not a block device", "make the claim again", "NotProvisioned")
def a_block_claim(w):
    block = claim("data", w.bucket.url(), prewarm="all")
    block["spec"]["volumeMode"] = "Block"
    w.tenant.apply(block)
    yield


@fault("InternalError", "Fix the origin", "OriginFault")
def a_failing_origin(w):
    w.proxy.hook = lambda request: s3_error(500, "InternalError")
    w.start_job()
    yield


@fault("/mnt/share", "Mount the share", "OriginFault")
def a_share_that_is_not_mounted(w):
    w.tenant.apply(claim("data", "file:///mnt/share/"), pod("job", "data", 1))
    yield


@fault("nodes are available", "Free or add a node", "Unschedulable")
def a_pod_that_fits_no_node(w):
    w.start_job(node=9)
    yield


@fault("ErrImageNeverPull", "kubectl describe pod", "NotWarmset")
def a_missing_image(w):
    made = pod("job", "data", 1)
    made["spec"]["containers"][0] |= {"image": "localhost/absent:1", "imagePullPolicy": "Never"}
    w.tenant.apply(claim("data", w.bucket.url()), made)
    yield


@fault("did you mean", "Fix the", "InvalidClaim")
def a_typo_that_the_webhook_missed(w):
    with without(w.cluster, WEBHOOK):
        wait_for(
            "the claim",
            lambda: w.tenant.submit(claim("data", w.bucket.url(), prewram="all")).returncode == 0,
        )
    yield


@fault("webhook does not answer", "controller.webhookPort", "WebhookDown")
def a_firewall_before_the_webhook(w):
    with firewall(w.cluster, 0, TO_PODS):
        yield


@fault("webhook does not answer", "MutatingWebhookConfiguration", "WebhookDown")
def a_deleted_webhook(w):
    with without(w.cluster, WEBHOOK):
        yield


@fault("CSIDriver is missing", "helm upgrade", "IncompleteInstall")
def a_deleted_csi_driver(w):
    with without(w.cluster, "csidriver/csi.warmset.io"):
        yield


@fault("StorageClass is missing", "helm upgrade", "IncompleteInstall")
def a_deleted_storage_class(w):
    with without(w.cluster, "storageclass/warmset"):
        yield


@fault("it has no pod", "Scale the Deployment", "ControllerDown")
def no_controller(w):
    w.driver.kubectl("scale", "deployment/warmset-controller", "--replicas=0")
    try:
        yield
    finally:
        w.driver.kubectl("scale", "deployment/warmset-controller", "--replicas=2")


@contextlib.contextmanager
def frozen(driver, pods):
    for one in pods:
        driver.signal(one, "SIGSTOP")
    try:
        yield
    finally:
        for one in pods:
            driver.signal(one, "SIGCONT")


@fault("has led since", "restart it", "ControllerDown")
def a_frozen_controller(w):
    with frozen(w.driver, w.driver.pods("controller")):
        yield


@fault("node/node2", "delete the node's sidecar pod", "NotReporting")
def a_frozen_sidecar(w):
    with frozen(w.driver, w.driver.pods("sidecar", node=2)):
        yield


@fault("does not report", "port 9443", "NotReporting")
def a_node_cut_off_from_the_controller(w):
    busy = {p["spec"]["nodeName"] for p in w.driver.pods("controller")}
    node = next(n for n in (1, 2, 3) if f"node{n}" not in busy)
    with firewall(w.cluster, node, "tcp dport 9443"):
        yield


@fault("violates PodSecurity", "enforce=privileged", "PodsRefused", "NoSidecar")
def pod_security(w):
    with w.driver.node_pods_blocked():
        w.driver.kill_sidecar(3)
        yield


@fault("Insufficient cpu", "free resources", "RolloutStuck")
def a_new_sidecar_that_does_not_fit(w):
    too_large = {"resources": {"requests": {"cpu": "1000"}}}
    w.chart.install("--wait=hookOnly", sidecar=w.chart.values["sidecar"] | too_large)
    try:
        yield
    finally:
        w.chart.install()


@fault("Read-only file system", "Repair or replace the disk", "DiskFault")
def a_read_only_disk(w):
    store = "/var/lib/warmset/cache/warmset-store"
    w.cluster.node_exec(3, "mount", "--bind", "-o", "ro", store, store)
    try:
        w.driver.kill_sidecar(3)  # Its open files would still take writes.
        yield
    finally:
        w.cluster.node_exec(3, "umount", "--lazy", store)


@fault("InternalError", "Fix the origin", "OriginFault")
def a_failing_origin_under_a_running_inline_volume(w):
    w.tenant.apply(inline_pod("job", w.bucket.url(), 1))
    w.tenant.wait_for_pod("job")
    w.proxy.hook = lambda request: s3_error(500, "InternalError")
    w.tenant.kubectl("exec", "job", "--", "sh", "-c", "cat /data/file >/dev/null 2>&1 &")
    yield
    w.proxy.hook = None
    w.tenant.wait_for_event("job", "VolumeRecovered", kind="Pod")


@fault("quota lets a node cache only 1 MiB", "cachePerNode", "ClaimTooSmall")
def a_small_quota(w):
    quota = {"namespaces": [w.tenant.namespace], "cachePerNode": "1Mi"}
    w.chart.install(config=w.chart.values["config"] | {"quotas": [quota]})
    try:
        w.run_job()
        yield
    finally:
        w.chart.install()


@fault("webhook does not answer", "controller.webhookPort", "WebhookDown")
def a_firewall_and_a_resource_quota(w):
    w.tenant.kubectl("create", "quota", "compute", "--hard=requests.cpu=1")
    with firewall(w.cluster, 0, TO_PODS):
        yield


@fault("DaemonSet warmset-plugin is missing", "helm upgrade", "IncompleteInstall")
def a_deleted_daemon_set(w):
    w.driver.kubectl("delete", "daemonset/warmset-plugin", "--cascade=orphan")
    try:
        yield
    finally:
        w.chart.install()


@fault("exceeded quota", "the quota that the message names", "PodsRefused")
def a_new_controller_that_a_quota_refuses(w):
    w.driver.kubectl("create", "quota", "full", "--hard=pods=1")
    try:
        w.driver.kubectl("rollout", "restart", "deployment/warmset-controller")
        yield
    finally:
        w.driver.kubectl("delete", "quota", "full")
        w.driver.kubectl("rollout", "undo", "deployment/warmset-controller")


@fault("There is no cache", "a tier whose path exists", "NoCache")
def a_tier_that_no_node_has(w):
    tiers = [{"name": "ssd", "paths": ["/mnt/absent/*"]}]
    w.chart.install(config=w.chart.values["config"] | {"tiers": tiers})
    try:
        yield
    finally:
        w.chart.install()


@pytest.mark.extended
@pytest.mark.parametrize(("inject", "problems", "words", "cure"), FAULTS)
def test_the_doctor_names_the_fault_and_no_other(world, admin, inject, problems, words, cure):
    world.bucket.seed({"file": 2 << 20})
    admin.wait_for_health()
    found = []

    def is_right():
        findings = admin.json("doctor", exits=None)["findings"]
        found[:] = [f for f in findings if f["severity"] == "problem"]
        causes = [[f["subjects"], f["cause"]] for f in found]
        return (
            {f["reason"] for f in found} == problems
            and words in json.dumps(causes)
            and any(cure in f["cure"] for f in found)
        )

    with contextlib.contextmanager(inject)(world):
        try:
            wait_for(f"the doctor to find {problems}", is_right)
        except TimeoutError as error:
            error.add_note(json.dumps(found, indent=1))
            raise
    world.tenant.kubectl("delete", "pods,pvc", "--all")
    world.driver.wait_until_ready()
    admin.wait_for_health()


def test_the_doctor_says_what_it_could_not_check(tenant, admin):
    reader = f"{tenant.namespace}:job"
    tenant.kubectl("create", "role", "reader", "--verb=list", "--resource=persistentvolumeclaims")
    tenant.kubectl("create", "rolebinding", "reader", "--role=reader", "--serviceaccount", reader)
    user = admin.with_flags(f"--as=system:serviceaccount:{reader}")
    user.wait_for_health()
    assert "No problem was found" not in user("doctor").stdout
    assert {"pods", "nodes", "the webhook"} <= user.json("doctor")["unseen"].keys()
    assert admin.json("doctor", exits=None)["unseen"] == {}


def test_the_doctor_fails_if_a_list_fails(admin, tmp_path):
    kubectl = tmp_path / "kubectl"
    kubectl.write_text(f"""#!/bin/sh
        case " $* " in *" nodes "*) echo "the server is shutting down" >&2; exit 1;; esac
        exec {shutil.which("kubectl")} "$@"
    """)
    kubectl.chmod(0o755)
    admin.wait_for_health()
    admin.env["PATH"] = f"{tmp_path}:{admin.env['PATH']}"
    result = admin("doctor", exits=1)
    assert "cannot check nodes: the server is shutting down" in result.stderr
    assert "No problem was found" not in result.stdout


@pytest.mark.extended
def test_another_controllers_gate_is_no_problem(tenant, admin, bucket):
    bucket.put("file", b"x")
    gates = [{"name": "example.com/queue"}]
    tenant.apply(claim("data", bucket.url()), pod("job", "data", 1, schedulingGates=gates))
    admin.wait_for_health()
    wait_for("the note", lambda: "example.com/queue holds" in admin("doctor", "pod/job").stdout)
