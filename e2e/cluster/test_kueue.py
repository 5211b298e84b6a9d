"""warmset's admission check, against real Kueue."""

import json
import threading

import pytest
import yaml

from harness import docs
from harness.kube.kueue import running_kueue
from harness.kube.tenant import claim, pod
from harness.kube.warmth import Dataset
from harness.process import wait_for

PAGE = "docs/integrations.md"


@pytest.fixture
def queue(cluster, chart, driver, tenant, tmp_path):
    """A LocalQueue "gpus", with quota for one of `job`."""
    with running_kueue(cluster, tmp_path):
        chart.install(**yaml.safe_load(docs.block(PAGE, "kueue: {")))
        try:
            driver.wait_until_ready()
            shared = yaml.safe_load(docs.block(PAGE, "kind: ClusterQueue"))
            flavor = {"name": "any", "resources": [{"name": "cpu", "nominalQuota": "100m"}]}
            shared["spec"] |= {
                "namespaceSelector": {},
                "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}],
            }
            api = {"apiVersion": shared["apiVersion"]}
            tenant.apply(
                shared,
                api | {"kind": "ResourceFlavor", "metadata": {"name": "any"}},
                api
                | {
                    "kind": "LocalQueue",
                    "metadata": {"name": "gpus"},
                    "spec": {"clusterQueue": "gpus"},
                },
            )
            yield
        finally:
            tenant.kubectl("delete", "jobs,pvc", "--all")
            chart.install()
    driver.wait_until_ready()


def job(name, claim_name):
    template = pod(name, claim_name, 0, ["cat", "/data/file"], nodeSelector={})
    template["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100m"}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": {"kueue.x-k8s.io/queue-name": "gpus"}},
        "spec": {"suspend": True, "template": {"spec": template["spec"]}},
    }


@pytest.mark.extended
@pytest.mark.timeout(600)
@pytest.mark.usefixtures("queue")
def test_a_job_holds_no_quota_while_its_data_loads(tenant, minio, cluster_proxy):
    slow, quick = minio.bucket(), minio.bucket()
    for bucket in slow, quick:
        bucket.put("file", b"x" * (2 << 20))
    go = threading.Event()

    def stall(request):
        if (
            request.bucket == slow.name
            and request.kind == "get"
            and request.headers.get("range") != "bytes=0-0"
        ):
            go.wait(500)

    def checks():
        workloads = json.loads(tenant.kubectl("get", "workloads", "--output=json").stdout)["items"]
        return json.dumps([workload.get("status") for workload in workloads])

    def complete(name):
        tenant.kubectl("wait", f"job/{name}", "--for=condition=Complete", "--timeout=120s")

    cluster_proxy.hook = stall
    try:
        tenant.apply(claim("slow", slow.url(), placement="require"), job("first", "slow"))
        wait_for("warmset to send the job back", lambda: "Claim slow: Loading on" in checks())
        tenant.apply(claim("quick", quick.url()), job("second", "quick"))
        complete("second")
        assert tenant.get("job", "first")["spec"]["suspend"]
        assert Dataset(tenant, "slow").status("state") == "Warming"
    finally:
        go.set()
    complete("first")
    assert "NotWarm" not in str(tenant.get("events"))
    assert cluster_proxy.traffic(bucket=slow.name).get_bytes < 3 * (2 << 20)
