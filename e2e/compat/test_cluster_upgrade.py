"""A live cluster is upgraded from commit c08ba6e and rolled back, under a reader and a writer."""

import pytest

from compat import writer
from compat.release import released_chart, released_image
from compat.writing_pod import Writer
from harness.kube.chart import NAMESPACE, RELEASE, Chart
from harness.kube.images import warmset_image
from harness.kube.tenant import Readers, claim, inline_pod
from harness.kube.warmth import Dataset
from harness.process import wait_for
from harness.workloads import verifier

NODE = 1


@pytest.fixture
def released(cluster, chart, cluster_proxy, driver, tenant):
    """Installs c08ba6e in place of today's release, and puts that back afterwards."""

    def uninstall():
        # Helm's hook refuses while there is a volume, and earlier tests leave without waiting.
        wait_for("all volumes to go", lambda: not cluster.get("pv")["items"], timeout=300)
        chart.uninstall()
        wait_for("warmset's pods to go", lambda: not driver.pods("controller", "plugin", "sidecar"))

    old = released_chart(cluster, cluster_proxy.endpoint)
    uninstall()
    try:
        old.install()
        yield old
    finally:
        tenant.kubectl("delete", "pods,pvc", "--all")
        uninstall()
        chart.install()


@pytest.mark.extended
@pytest.mark.timeout(1500)
def test_an_upgrade_and_a_rollback_lose_no_read_or_write(
    cluster, cluster_proxy, driver, minio, released, tenant
):
    data, output = minio.bucket(), minio.bucket()
    data.seed(verifier.FILES)
    on_node = {"prewarm": "all", "prewarm-nodes": f"kubernetes.io/hostname=node{NODE}"}
    tenant.apply(claim("data", data.url(), **on_node))
    dataset = Dataset(tenant, "data")
    dataset.wait_for("Warm")
    label = dataset.detail()["nodeLabel"]
    readers = Readers(tenant, "reader", "data", NODE)
    writing = Writer(tenant, output, NODE)

    def check_running(image):
        driver.wait_until_ready()
        pods = driver.pods("controller", "plugin", "sidecar")
        assert {p["spec"]["containers"][0]["image"] for p in pods} == {image.name}
        readers.wait_for_progress()
        writing.wait_for_progress()
        writing.check_origin()
        assert "staged.log" not in output.listing()
        # The cache was kept, and so was the label that admitted pods have in their affinity.
        assert cluster_proxy.traffic(bucket=data.name).gets == 0
        dataset.wait_for("Warm")
        assert dataset.detail()["nodeLabel"] == label

    def check_new_pod(name, claim_name, node):
        (epoch,) = tenant.train(name, claim_name, node)
        assert epoch.files == len(verifier.FILES)
        cluster_proxy.reset()

    cluster_proxy.reset()
    check_running(released_image())

    today = Chart(cluster, cluster_proxy.endpoint)
    today.values = released.values | {"image": warmset_image().values()}
    today.install()
    check_running(warmset_image())
    check_new_pod("after-upgrade", "data", node=2)
    later = minio.bucket()
    later.seed(verifier.FILES)
    tenant.apply(claim("later", later.url()))
    check_new_pod("later-claim", "later", node=3)
    tenant.apply(inline_pod("inline", later.url(), node=2))
    tenant.wait_for_pod("inline")
    tenant.kubectl("delete", "pod", "inline")
    cluster_proxy.reset()

    cluster.helm("rollback", RELEASE, "--namespace", NAMESPACE, "--wait", "--timeout=5m")
    check_running(released_image())
    # The old program mounts a volume that today's made, and reads what today's cached.
    (epoch,) = tenant.train("after-rollback", "later", node=3)
    assert epoch.files == len(verifier.FILES)
    assert cluster_proxy.traffic(bucket=later.name).gets == 0

    writing.finish()
    writing.check_origin()
    steps = writing.steps()
    assert writing.stored("staged.log") == writing.stored("synced.log") == writer.log(steps)
    assert len(output.listing().keys() - {"checkpoints/"}) == steps + 2
    readers.wait_for_progress()
    assert tenant.get("pod", "reader")["status"]["containerStatuses"][0]["restartCount"] == 0
