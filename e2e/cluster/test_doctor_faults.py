"""`kubectl warmset doctor` against a table of real faults.

Each fault is a generator. It injects the fault, yields, and undoes what would outlast the tenant.
"""

import contextlib
import dataclasses
import json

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


def fault(words, *problems):
    """The doctor must find exactly `problems`, and say `words` about them."""

    def add(inject):
        FAULTS.append(pytest.param(inject, set(problems), words, id=inject.__name__))

    return add


@fault("the Secret typo", "WrongSecret")
def a_wrong_key(w):
    w.tenant.secret("typo", w.minio.credentials | {"AWS_SECRET_ACCESS_KEY": "hunter2"})
    w.start_job(secret="typo")
    yield


@fault('no Secret \\"absent', "WrongSecret")
def a_missing_secret(w):
    w.start_job(secret="absent")
    yield


@fault('no Secret \\"keys', "WrongSecret")
def a_secret_deleted_under_a_running_pod(w):
    w.run_job()
    w.tenant.kubectl("delete", "secret", "keys")
    yield


@fault("kubectl warmset", "NoMatch")
def globs_that_match_nothing(w):
    w.tenant.apply(claim("data", w.bucket.url(), prewarm="*.tar"))
    yield


@fault("there is no bucket", "MissingSource")
def a_missing_bucket(w):
    w.tenant.apply(claim("data", "s3://absent/"), pod("job", "data", 1))
    yield


@fault("there is no bucket", "MissingSource")
def a_missing_bucket_in_an_inline_volume(w):
    w.tenant.apply(inline_pod("job", "s3://absent/", 1))
    yield


@fault("kubectl patch pvc data", "ClaimTooSmall")
def a_small_claim(w):
    small = claim("data", w.bucket.url(), prewarm="metadata")
    small["spec"]["resources"]["requests"]["storage"] = "1Mi"
    w.tenant.apply(small)
    yield


@fault("Only 3 of 4 copies", "NoRoom")
def more_copies_than_nodes(w):
    w.tenant.apply(claim("data", w.bucket.url(), prewarm="all", **{"prewarm-copies": "4"}))
    yield


@fault("storageClassName", "WrongClass")
def another_storage_class(w):
    foreign = claim("data", w.bucket.url())
    foreign["spec"]["storageClassName"] = "standard"
    w.tenant.apply(foreign)
    yield


@fault("There is no claim dada", "MissingClaim")
def a_misspelt_claim_name(w):
    made = pod("job", "dada", 1)
    made["metadata"]["annotations"] = {"warmset.io/placement": "wait"}
    w.tenant.apply(made)
    yield


@fault("not a block device", "NotProvisioned")
def a_block_claim(w):
    block = claim("data", w.bucket.url(), prewarm="all")
    block["spec"]["volumeMode"] = "Block"
    w.tenant.apply(block)
    yield


@fault("Fix the origin", "OriginFault")
def a_failing_origin(w):
    w.proxy.hook = lambda request: s3_error(500, "InternalError")
    w.start_job()
    yield


@fault("Mount the share", "OriginFault")
def a_share_that_is_not_mounted(w):
    w.tenant.apply(claim("data", "file:///mnt/share/"), pod("job", "data", 1))
    yield


@fault("Free or add a node", "Unschedulable")
def a_pod_that_fits_no_node(w):
    w.start_job(node=9)
    yield


@fault("ErrImageNeverPull", "NotWarmset")
def a_missing_image(w):
    made = pod("job", "data", 1)
    made["spec"]["containers"][0] |= {"image": "localhost/absent:1", "imagePullPolicy": "Never"}
    w.tenant.apply(claim("data", w.bucket.url()), made)
    yield


@fault("did you mean", "InvalidClaim")
def a_typo_that_the_webhook_missed(w):
    with without(w.cluster, WEBHOOK):
        wait_for(
            "the claim",
            lambda: w.tenant.submit(claim("data", w.bucket.url(), prewram="all")).returncode == 0,
        )
    yield


@fault("controller.webhookPort", "WebhookDown")
def a_firewall_before_the_webhook(w):
    with firewall(w.cluster, 0, TO_PODS):
        yield


@fault("MutatingWebhookConfiguration", "WebhookDown")
def a_deleted_webhook(w):
    with without(w.cluster, WEBHOOK):
        yield


@fault("CSIDriver is missing", "IncompleteInstall")
def a_deleted_csi_driver(w):
    with without(w.cluster, "csidriver/csi.warmset.io"):
        yield


@fault("StorageClass is missing", "IncompleteInstall")
def a_deleted_storage_class(w):
    with without(w.cluster, "storageclass/warmset"):
        yield


@fault("Scale the Deployment", "ControllerDown")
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


@fault("has led since", "ControllerDown")
def a_frozen_controller(w):
    with frozen(w.driver, w.driver.pods("controller")):
        yield


@fault("node/node2", "NotReporting")
def a_frozen_sidecar(w):
    with frozen(w.driver, w.driver.pods("sidecar", node=2)):
        yield


@fault("port 9443", "NotReporting")
def a_node_cut_off_from_the_controller(w):
    busy = {p["spec"]["nodeName"] for p in w.driver.pods("controller")}
    node = next(n for n in (1, 2, 3) if f"node{n}" not in busy)
    with firewall(w.cluster, node, "tcp dport 9443"):
        yield


@fault("enforce=privileged", "PodsRefused", "NoSidecar")
def pod_security(w):
    with w.driver.node_pods_blocked():
        w.driver.kill_sidecar(3)
        yield


@fault("Insufficient cpu", "RolloutStuck")
def a_new_sidecar_that_does_not_fit(w):
    too_large = {"resources": {"requests": {"cpu": "1000"}}}
    w.chart.install("--wait=hookOnly", sidecar=w.chart.values["sidecar"] | too_large)
    try:
        yield
    finally:
        w.chart.install()


@fault("Read-only file system", "DiskFault")
def a_read_only_disk(w):
    store = "/var/lib/warmset/cache/warmset-store"
    w.cluster.node_exec(3, "mount", "--bind", "-o", "ro", store, store)
    try:
        w.driver.kill_sidecar(3)  # Its open files would still take writes.
        yield
    finally:
        w.cluster.node_exec(3, "umount", "--lazy", store)


@pytest.mark.extended
@pytest.mark.parametrize(("inject", "problems", "words"), FAULTS)
def test_the_doctor_names_the_fault_and_no_other(
    cluster, chart, driver, tenant, minio, bucket, cluster_proxy, admin, inject, problems, words
):
    bucket.seed({"file": 2 << 20})
    admin.wait_for_health()
    found = []

    def is_right():
        findings = admin.json("doctor", exits=None)["findings"]
        found[:] = [f for f in findings if f["severity"] == "problem"]
        return {f["reason"] for f in found} == problems and words in json.dumps(found)

    with contextlib.contextmanager(inject)(
        World(cluster, chart, driver, tenant, minio, bucket, cluster_proxy)
    ):
        try:
            wait_for(f"the doctor to find {problems}", is_right)
        except TimeoutError as error:
            error.add_note(json.dumps(found, indent=1))
            raise
    tenant.kubectl("delete", "pods,pvc", "--all")
    driver.wait_until_ready()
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
