"""`kubectl warmset`: its command line, a claim's life through it, and its doctor."""

import json
import re
import shlex
import threading

import pytest

from harness.content import small_files
from harness.kube.plugin import PLUGIN, Plugin
from harness.kube.tenant import claim, pod
from harness.kube.warmth import Dataset
from harness.process import ROOT, run, wait_for

SIZES = small_files(20, directory="a") | {"large.bin": 6 << 20}
BYTES = sum(SIZES.values())
CREATE = ["create", "data", "s3://bucket/", "--size", "1Gi"]


def on(node):
    return f"kubernetes.io/hostname=node{node}"


@pytest.fixture
def offline(tmp_path):
    """With a kubeconfig that does not exist, so that kubectl calls nothing."""
    return Plugin(tmp_path, f"--kubeconfig={tmp_path}/absent")


# With no cluster


def test_it_needs_neither_fuse_nor_grpc(tmp_path):
    libraries = run("ldd", PLUGIN).stdout
    assert "libabsl" in libraries
    assert not re.search("fuse|grpc|protobuf", libraries)

    run("cmake", "-S", ROOT / "cli/kubectl", "-B", tmp_path, "-G", "Ninja")
    commands = run("ninja", "-C", tmp_path, "-t", "commands", "kubectl-warmset").stdout
    assert "cli/kubectl/main.cc" in commands
    assert not re.search(r"fuse3|grpc|protobuf|\.pb\.", commands.replace(str(tmp_path), ""))


def test_every_example_in_the_help_is_accepted(offline):
    assert re.fullmatch(r"kubectl-warmset \d+\.\d+\.\d+\n", offline("--version").stdout)
    for command in ("create", "prewarm", "status", "refresh", "evict", "doctor"):
        help_text = offline(command, "--help").stdout
        examples = re.findall(rf"^  kubectl warmset ({command}.*)", help_text, re.M)
        assert examples
        for example in examples:
            offline_too = "--dry-run" in example
            result = offline(*shlex.split(example, comments=True), exits=0 if offline_too else 1)
            assert offline_too or "absent" in result.stderr  # It got as far as kubectl.


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["statsu"], 'did you mean "status"?'),
        (["status", "-o", "yaml"], "json"),
        (["status", "data", "-A"], "excludes"),
        (["refresh", "--", "--all"], "not a claim's name"),
        (["refresh", "data", "--wait", "--timeout", "soon"], "not a duration"),
        (["prewarm", "data", "alll"], 'did you mean "all"?'),
        (["prewarm", "data", "--copies", "0"], "prewarm-copies"),
        (["prewarm", "data", "none", "--wait"], "nothing to --wait for"),
        (CREATE[:3], "--size is required"),
        ([*CREATE[:4], "200"], "give a unit"),
        ([*CREATE, "--set", "placment=wait"], 'did you mean "placement"?'),
        ([*CREATE, "--wait"], "without --prewarm"),
        (["create", "data", "s3://a/", "s3://b/", "--size=1Gi"], "needs a name"),
        (["create", "data", "s3://key:hunter2@bucket/", "--size=1Gi"], "source"),
    ],
)
def test_wrong_arguments_are_named_before_kubectl_is_called(args, words):
    result = run(PLUGIN, *args, env={"PATH": "/nonexistent"}, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
    assert "hunter2" not in result.stderr


def test_a_missing_kubectl_is_named():
    result = run(PLUGIN, "status", env={"PATH": "/nonexistent"}, check=False)
    assert (result.returncode, result.stderr) == (
        1,
        "kubectl warmset: there is no kubectl on PATH\n",
    )


def test_a_dry_run_prints_the_manifest_with_text_as_it_was_typed(offline):
    source = 's3://bucket/$(id) "é"/'
    flags = ["--size=1.5gb", "--set", "warmset.io/uid=7", "--writable", "-n=team", "--dry-run"]
    made = json.loads(offline("create", "data", source, *flags).stdout)
    annotations = {"warmset.io/source": source, "warmset.io/uid": "7"}
    assert made["metadata"] == {"name": "data", "namespace": "team", "annotations": annotations}
    assert made["spec"] == {
        "storageClassName": "warmset",
        "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": "1500000000"}},
    }


def complete(plugin, *words):
    return run("kubectl", "__complete", "warmset", *words, env=plugin.env).stdout.split()


def test_kubectl_completes_commands_and_flags(offline):
    assert complete(offline, "pre") == ["prewarm", ":4"]
    assert complete(offline, "prewarm", "data", "--co") == ["--copies", "--context", ":4"]
    assert complete(offline, "status", "-o", "") == ["json", ":4"]


# On the cluster


def test_create_prewarm_refresh_and_evict_a_claim(
    cluster, tenant, admin, member, bucket, cluster_proxy
):
    bucket.seed(SIZES)
    member("create", "data", bucket.url(), "--size=1Gi", "--secret=keys")
    assert "already exists" in admin(*CREATE, exits=1).stderr
    assert "no claim other" in member("refresh", "other", exits=1).stderr
    assert "only of a prewarmed claim" in member("refresh", "data", "--wait", exits=1).stderr
    where = [f"--kubeconfig={cluster.directory}/kubeconfig", "-n", tenant.namespace]
    assert complete(admin, "evict", *where, "d") == ["data", ":4"]

    go = threading.Event()

    def hold_the_large_file(request):
        if request.kind == "get" and request.key == "large.bin":
            go.wait(200)

    def release_it_at_a_bar(drawn):
        if re.search(rb"\r\x1b\[K\[[# ]{20}\] +\d\d?%  .* of 6.1 MiB", drawn):
            go.set()

    cluster_proxy.hook = hold_the_large_file
    try:
        prewarm = ["prewarm", "data", "--nodes", on(1), "--wait", "--timeout=2m"]
        code, drawn = member.on_terminal(*prewarm, watch=release_it_at_a_bar)
        assert (code, go.is_set()) == (0, True), drawn
    finally:
        go.set()
    assert drawn.endswith("\r\x1b[Kdata is Warm: All 6.1 MiB are on node1.\r\n")

    warm = member.json("status", "data")
    assert (warm["state"], warm["files"], warm["bytes"]) == ("Warm", len(SIZES), BYTES)
    tenant.apply(pod("job", "data", node=1))
    bucket.seed({"newer.bin": 1000})
    refreshed = member.json("refresh", "persistentvolumeclaim/data", "--wait")
    assert refreshed["prewarm"]["loadedBytes"] == BYTES + 1000

    tenant.wait_for_pod("job")
    table = admin("status").stdout
    assert re.search(r"^data +Warm +[\d.]+ MiB +1 GiB +node1 100% +1 +s3://bucket-", table, re.M)
    assert re.search(r"^node1 +4 GiB +[\d.]+ GiB +[1-9]\d* +ok$", table, re.M), table
    assert re.search(r"node1 +\[#{20}\] 100%.*job +Running", member("status", "data").stdout, re.S)
    seen = member.json("status")
    assert (seen["nodes"], list(seen["unseen"])) == (None, ["nodes"])
    assert seen["claims"][0]["pods"] == [{"name": "job", "node": "node1", "running": True}]
    assert admin("doctor", "job").stdout == "No problem was found.\n"
    partial = member("doctor").stdout
    assert "Not checked: leases, nodes," in partial
    assert "No problem was found" not in partial

    assert "--all" in member("evict", "data", exits=1).stderr
    evicted = member.json("evict", "data", "--all", "--wait")
    assert (evicted["state"], evicted["cached"]) == ("Cold", {})
    assert [f["reason"] for f in member.json("doctor", "job")["findings"]] == ["ColdNode"]


def test_the_doctor_names_a_wrong_secret_a_missing_bucket_and_a_claim_too_small(
    tenant, minio, member, bucket
):
    bucket.seed(SIZES)
    tenant.secret("typo", minio.credentials | {"AWS_SECRET_ACCESS_KEY": "hunter2"})
    tenant.apply(claim("locked", bucket.url(), secret="typo"), pod("job", "locked", node=2))
    flags = ["--secret=keys", "--prewarm=all", f"--set=prewarm-nodes={on(3)}", "--wait"]
    lost = member("create", "lost", "s3://absent/", "--size=1Gi", *flags, exits=3)
    assert "lost is Failed" in lost.stderr
    small = member.json("create", "small", bucket.url(), "--size=3Mi", *flags, exits=3)
    assert (small["state"], small["reason"]) == ("Partial", "ClaimTooSmall")
    Dataset(tenant, "lost").wait_for_reason("MissingSource")
    Dataset(tenant, "small").wait_for_reason("ClaimTooSmall")

    assert 'there is no bucket "absent"' in member.wait_for_problem("MissingSource", "lost")
    wrong = member.wait_for_problem("WrongSecret", "pod/job")
    assert "(AWS_SECRET_ACCESS_KEY) is wrong" in wrong
    assert "the Secret typo" in wrong
    assert "cache only 3 MiB" in member.wait_for_problem("ClaimTooSmall", "pvc/small")

    # The printed fixes work as they are.
    report = member("doctor", exits=3).stdout
    assert "3 problems." in report
    assert "hunter2" not in report
    (expand,) = re.findall(r"^ +kubectl (patch .*)", report, re.M)
    tenant.cluster.kubectl(*shlex.split(expand))
    tenant.secret("typo", minio.credentials)
    member("prewarm", "small", "--wait")
    assert "reason" not in Dataset(tenant, "small").detail()
    member("doctor", "small")
    tenant.wait_for_pod("job")
    member.wait_for_health("job")


def test_the_doctor_names_a_node_without_the_driver(tenant, driver, admin, member, bucket):
    bucket.put("file", b"x")
    tenant.apply(claim("data", bucket.url(), prewarm="metadata"))
    with driver.node_pods_blocked():
        driver.delete(driver.pods("plugin", node=2))
        tenant.apply(pod("job", "data", node=2))
        assert "plugin is not running on node2" in admin.wait_for_problem("NoDriver", "job")
        assert "csi.warmset.io not found" in member.wait_for_problem("NoDriver", "job")
    driver.wait_until_ready()
    admin.wait_for_health("job")


def test_the_doctor_names_a_failed_disk(cluster, tenant, driver, admin, member, bucket):
    bucket.put("file", b"x")
    tenant.apply(claim("data", bucket.url()), pod("job", "data", node=3))
    # Simulates a disk that errors=remount-ro has made read-only.
    store = "/var/lib/warmset/cache/warmset-store"
    cluster.node_exec(3, "mount", "--bind", "-o", "ro", store, store)
    try:
        driver.kill_sidecar(3)  # Its open files would still take writes.
        for user in (admin, member):
            found = user.wait_for_problem("DiskFault", "job")
            assert found.startswith("node/node3 ")
            assert store in found
            assert "Read-only file system" in found
        assert re.search(r"^node3 +0 B .* disk offline", admin("status").stdout, re.M)
    finally:
        cluster.node_exec(3, "umount", "--lazy", store)
    driver.wait_until_ready()
    admin.wait_for_health()


@pytest.mark.extended
def test_the_doctor_names_a_stopped_controller_and_no_wait_trusts_an_old_state(
    tenant, driver, admin, bucket
):
    bucket.put("file", b"x")
    admin("create", "data", bucket.url(), "--size=1Gi", "--secret=keys", "--prewarm=all", "--wait")
    try:
        driver.kubectl("scale", "deployment/warmset-controller", "--replicas=0")
        wait_for("the controller to go", lambda: not driver.pods("controller"))
        assert "controller is not running" in admin.wait_for_problem("ControllerDown")
        late = admin("refresh", "data", "--wait", "--timeout=1s", exits=4)
        assert "waits for warmset's controller" in late.stderr
    finally:
        driver.kubectl("scale", "deployment/warmset-controller", "--replicas=2")
    admin("prewarm", "data", "--wait")
    driver.wait_until_ready()
    admin("doctor")
