"""Sources of every kind on a real cluster, and who may read them."""

import hashlib
import itertools
import json

import pytest

from harness.content import content, small_files
from harness.epochs import parse_epochs
from harness.kube.shares import put, share
from harness.kube.tenant import claim, pod
from harness.process import ROOT, CommandError, run


@pytest.mark.extended
def test_a_pod_reads_a_bucket_an_hdfs_and_a_share_through_a_failover(
    cluster, tenant, bucket, cluster_hdfs, namenodes
):
    in_bucket = small_files(20, directory="images")
    in_hdfs = small_files(100, directory="logs") | {"logs/large": 5 << 20}
    bucket.seed(in_bucket)
    cluster_hdfs.seed(in_hdfs)
    opens = itertools.count()

    def fail_over_half_way(request):
        if request.query.get("op") == "OPEN" and next(opens) == 50:
            cluster_hdfs.failover()

    namenodes[0].hook = fail_over_half_way
    with share(cluster, 1, "/mnt/share") as directory:
        put(directory, "audio/clip", 2 << 20, owner=1000)
        source = f"images={bucket.url('images')}, logs={cluster_hdfs.url('logs')}, audio=file:///mnt/share"
        tenant.apply(claim("data", source, secret="images=keys"), pod("job", "data", node=1))
        tenant.wait_for_pod("job")
        reading = tenant.kubectl("exec", "job", "--", "python3", "-m", "harness.epochs", "/data")
        (epoch,) = parse_epochs(reading.stdout)
        sizes = [*in_bucket.values(), *in_hdfs.values(), 2 << 20]
        assert (epoch.files, epoch.bytes) == (len(sizes), sum(sizes))
        assert sum(r.query.get("op") == "OPEN" for r in namenodes[1].requests) > 30

        # What is uploaded just before a pod is created is there when it starts.
        bucket.seed({"images/new": 1})
        cluster_hdfs.command("put", str(directory / "clip"), "/logs/new")
        put(directory, "audio/new", 3, owner=1000)
        command = ["stat", "--format=%s", *(f"/data/{n}/new" for n in ("images", "logs", "audio"))]
        assert tenant.run(pod("next", "data", 1, command)).split() == ["1", str(2 << 20), "3"]


def test_a_missing_share_stops_its_pod_until_it_is_mounted(cluster, tenant):
    job = pod("job", "data", node=2, securityContext={"supplementalGroups": [2001]})
    tenant.apply(claim("data", "file:///mnt/squashed", secret=""), job)
    tenant.wait_for_event("data", "/mnt/squashed", "is the share mounted")
    assert not (cluster.node_root(2) / "mnt/squashed").exists()

    with share(cluster, 2, "/mnt/squashed") as directory:
        for name, owner in ("ours", 2001), ("theirs", 1000):
            put(directory, f"/{name}", 10, owner)
        (directory / "ours").chmod(0o640)
        tenant.wait_for_pod("job")
        read = tenant.kubectl("exec", "job", "--", "md5sum", "/data/ours").stdout
        assert read.split()[0] == hashlib.md5(content("/ours", 10)).hexdigest()
        # The pod's user owns it, but the share is read as another.
        refused = tenant.kubectl("exec", "job", "--", "cat", "/data/theirs", check=False)
        assert refused.stdout == ""
        assert "cat: /data/theirs:" in refused.stderr


def test_cached_data_is_shared_only_with_valid_credentials(tenant, minio, bucket, cluster_proxy):
    bucket.seed({"set/train/a": 3 << 20, "set/b": 1000})
    listing = {"Effect": "Allow", "Principal": "*", "Action": "s3:ListBucket"}
    statement = listing | {"Resource": f"arn:aws:s3:::{bucket.name}"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    minio.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    whole, train = bucket.url("set"), bucket.url("set/train")
    tenant.apply(claim("whole", whole))
    tenant.run(pod("whole", "whole", 3, ["cksum", "/data/train/a", "/data/b"]))

    cluster_proxy.reset()
    tenant.secret("guess", minio.credentials | {"AWS_SECRET_ACCESS_KEY": "a-guess"})
    refused = {
        "guess": (claim("guess", whole, secret="guess"), "SignatureDoesNotMatch"),
        "lister": (claim("lister", whole, secret=""), "AccessDenied"),
        "half": (claim("half", f"a={train},b={whole}", secret="a=keys"), "AccessDenied"),
    }
    tenant.apply(*(made for made, _ in refused.values()), claim("part", f"t={train}"))
    tenant.apply(*(pod(name, name, node=3) for name in refused))
    summed = tenant.run(pod("part", "part", 3, ["wc", "--bytes", "--lines", "/data/t/a"]))
    assert summed.split()[:2] == [str(content("set/train/a", 3 << 20).count(b"\n")), str(3 << 20)]
    for name, (_, cause) in refused.items():
        tenant.wait_for_event(name, cause)
        tenant.wait_for_event(name, "FailedMount", cause, kind="Pod")
        assert tenant.get("pod", name)["status"]["phase"] == "Pending"
    # Nothing was fetched again, and so nothing stored again, but each claim's one byte of proof.
    assert {r.headers["range"] for r in cluster_proxy.requests if r.kind == "get"} == {"bytes=0-0"}


def refusal(tenant, made):
    """What the webhook says of a claim; if the claim gets past it, what its Warning says."""
    try:
        tenant.apply(made)
    except CommandError as error:
        return str(error)
    return tenant.wait_for_event(made["metadata"]["name"], "InvalidClaim")


def test_a_source_that_the_claim_may_not_read_is_refused(tenant, bucket):
    for name, source, cause in (
        ("outside", "file:///etc", "no origin covers file:///etc"),
        ("others", "file:///mnt/speech/calls", "is not open to namespace"),
        ("climbing", "file:///mnt/share/../speech", '".." segment'),
    ):
        assert cause in refusal(tenant, claim(name, source, secret="")).replace('\\"', '"')

    bucket.put("first/a", b"x")
    tenant.apply(claim("edited", bucket.url("first")), pod("job", "edited", node=1))
    tenant.wait_for_pod("job")
    assert "cannot be changed" in refusal(tenant, claim("edited", bucket.url("second")))
    assert tenant.kubectl("exec", "job", "--", "ls", "/data").stdout == "a\n"


def render_sidecar(*origins, check=True):
    template = "--show-only=templates/sidecar/daemonset.yaml"
    values = json.dumps({"config": {"origins": origins}})
    chart = ROOT / "charts/warmset"
    return run("helm", "template", chart, template, "--values=-", stdin=values, check=check)


def test_the_sidecar_gets_only_the_capabilities_that_its_origins_need():
    plain = render_sidecar({"prefix": "s3://"}).stdout
    assert '"add"' not in plain
    assert "share-0" not in plain

    squashed = render_sidecar({"prefix": "file:///mnt/a/b/", "readAs": {"uid": 1, "gid": 1}}).stdout
    assert '"add":["SETGID","SETUID"]' in squashed
    assert 'mountPath: "/mnt", readOnly: true' in squashed

    for prefix in "file:///", "file:///etc/ssl", "file:///var/lib", "file:///var/lib/kubelet/pods":
        assert "system directory" in render_sidecar({"prefix": prefix}, check=False).stderr
