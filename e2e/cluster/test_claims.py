"""A claim on a real cluster, from creation to deletion, and its owner's possible mistakes."""

import json
import threading

import pytest

from harness.content import small_files
from harness.kube.chart import NAMESPACE, RELEASE
from harness.kube.tenant import Tenant, claim, pod
from harness.process import ROOT, run, wait_for

CHART = str(ROOT / "charts/warmset")


@pytest.mark.parametrize(
    ("files", "large"), [(200, 20 << 20), pytest.param(10_000, 1 << 30, marks=pytest.mark.extended)]
)
def test_a_bucket_is_fetched_once_and_deletion_cleans_up(
    tenant, driver, bucket, cluster_proxy, files, large
):
    sizes = small_files(files) | {"large.bin": large}
    bucket.seed(sizes, prefix="set/")
    before = bucket.listing()
    tenant.apply(claim("data", bucket.url("set/")))

    first, second = tenant.train("first", "data", node=1, epochs=2)
    volume = tenant.volume("data")
    # Unmounting drops the page cache, so the later pod reads from warmset's cache.
    wait_for("the volume to be unmounted", lambda: not driver.mounts(1, volume))
    (later,) = tenant.train("later", "data", node=1)
    tenant.apply(pod("running", "data", node=1))
    tenant.wait_for_pod("running")

    for epoch in first, second, later:
        assert (epoch.files, epoch.bytes) == (len(sizes), sum(sizes.values()))
    assert cluster_proxy.traffic(until=first.ended).get_bytes >= sum(sizes.values())
    assert cluster_proxy.traffic(since=first.ended).gets == 0

    assert len(driver.mounts(1, volume)) == 2
    tenant.kubectl("delete", "pods,pvc", "--all")
    tenant.kubectl("wait", "--for=delete", f"pv/{volume}", "--timeout=120s")
    wait_for("the volume to be unmounted", lambda: not driver.mounts(1, volume))
    assert bucket.listing() == before


def test_cached_bytes_stay_within_a_namespace(cluster, tenant, minio, bucket, cluster_proxy):
    bucket.seed({"set/file": 100_000})
    stranger = Tenant(cluster, minio.credentials)
    fetched = []
    for team, name in (tenant, "first"), (tenant, "second"), (stranger, "third"):
        cluster_proxy.reset()
        team.apply(claim(name, bucket.url()))
        team.run(pod(name, name, node=3, command=["cksum", "/data/set/file"]))
        fetched.append(cluster_proxy.traffic().get_bytes)
    stranger.delete_namespace()
    # Each claim reads one byte from the origin, to verify its credentials.
    assert fetched == [100_001, 1, 100_001]


def test_each_mistake_is_named_on_the_claim_and_no_pod_starts(tenant, minio, bucket):
    bucket.seed({"set/file": 10})
    source = bucket.url("set/")
    tenant.secret("wrong-key", minio.credentials | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"})
    tenant.secret("half", {"AWS_ACCESS_KEY_ID": "x"})
    unmounted = {
        "bucket": (claim("bucket", "s3://no-such-bucket/"), "no-such-bucket"),
        "prefix": (claim("prefix", bucket.url("typo/")), "typo"),
        "key": (claim("key", source, secret="wrong-key"), "SignatureDoesNotMatch"),
        "anonymous": (claim("anonymous", source, secret=""), "AccessDenied"),
        "absent": (claim("absent", source, secret="later"), 'no Secret "later"'),
        "half": (claim("half", source, secret="half"), "AWS_SECRET_ACCESS_KEY is missing"),
    }
    tenant.apply(*(made for made, _ in unmounted.values()))
    tenant.apply(*(pod(name, name, node=2) for name in unmounted))
    for name, (_, cause) in unmounted.items():
        tenant.wait_for_event(name, cause)
        tenant.wait_for_event(name, "FailedMount", cause, kind="Pod")
    for name, reason in ("bucket", "MissingSource"), ("key", "WrongSecret"):
        tenant.wait_for_event(name, "FailedMount", f"desc = {reason}: ", kind="Pod")
    assert {p["status"]["phase"] for p in tenant.get("pods")["items"]} == {"Pending"}
    events = json.dumps(tenant.get("events"))
    assert "not-the-secret" not in events
    assert minio.credentials["AWS_SECRET_ACCESS_KEY"] not in events

    # Fixing a Secret is enough: the claim and the pod need not be recreated.
    tenant.secret("later", minio.credentials)
    tenant.secret("wrong-key", minio.credentials)
    for name in "absent", "key":
        tenant.wait_for_pod(name)


def test_a_new_pod_sees_what_has_changed(tenant, bucket):
    bucket.put("old", b"x")
    tenant.apply(claim("data", bucket.url()), pod("holder", "data", node=1))
    tenant.wait_for_pod("holder")
    assert tenant.kubectl("exec", "holder", "--", "ls", "/data").stdout == "old\n"

    bucket.put("new", b"y")
    assert tenant.run(pod("beside", "data", 1, ["ls", "/data"])) == "new\nold\n"


def test_a_writable_claim_with_an_fs_group_is_read_only_and_not_walked(
    tenant, bucket, cluster_proxy
):
    bucket.seed(small_files(3000, 1) | {"zzz/last": 1})
    started = threading.Event()

    def withhold_the_end(request):
        reply = request.forward()
        body = reply.read()
        if request.kind == "list" and b"last</Key>" in body:
            started.wait()
        return reply.with_body(body)

    # A walk over the files could not finish, so the pod would not start.
    cluster_proxy.hook = withhold_the_end
    try:
        job = pod("job", "data", node=2, securityContext={"fsGroup": 2000})
        tenant.apply(claim("data", bucket.url(), mode="ReadWriteOnce"), job)
        tenant.wait_for_pod("job")
    finally:
        started.set()
    touch = tenant.kubectl("exec", "job", "--", "touch", "/data/x", check=False)
    assert "Read-only file system" in touch.stderr
    tenant.wait_for_event("data", "ReadOnly", "mounted read-only")


def test_the_example_manifests_are_valid(tenant):
    result = tenant.kubectl("apply", "--dry-run=server", "--filename", str(ROOT / "manifests"))
    assert result.stdout.count("created") == 3


def test_the_chart_renders_the_same_each_time():
    assert run("helm", "template", CHART).stdout == run("helm", "template", CHART).stdout


def test_a_bad_config_is_refused_before_any_pod_gets_it(cluster, chart, driver):
    def state():
        pods = driver.pods("controller", "plugin", "sidecar")
        config = driver.kubectl("get", "configmap", "warmset-config", "--output=jsonpath={.data}")
        return config, [p["metadata"]["uid"] for p in pods]

    before = state()
    upgrade = ["upgrade", RELEASE, CHART, "--namespace", NAMESPACE, "--reuse-values"]
    for setting, cause in ("retainFor=soon", "retainFor"), ("tiers[0].paths[0]=/d*", "/d*"):
        result = cluster.helm(*upgrade, f"--set=config.{setting}", check=False)
        assert result.returncode != 0
        assert cause in result.stderr
    assert state() == before
