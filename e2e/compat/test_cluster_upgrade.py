"""A live cluster is upgraded from commit c08ba6e and rolled back, under a reader and a writer."""

from pathlib import Path

import pytest

from compat import writer
from compat.release import released_chart, released_image
from harness.kube.chart import NAMESPACE, RELEASE, Chart
from harness.kube.images import warmset_image
from harness.kube.tenant import Readers, claim, pod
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


class Writer:
    """A pod that runs `compat.writer`, on a claim of `bucket`."""

    def __init__(self, tenant, bucket):
        self._tenant, self._bucket = tenant, bucket
        command = ["python3", "-c", Path(writer.__file__).read_text()]
        tenant.apply(
            claim("output", bucket.url(), "ReadWriteMany", **{"upload-interval": "1h"}),
            pod("writer", "output", NODE, command),
        )
        tenant.wait_for_pod("writer")

    def steps(self):
        """How many have been acknowledged."""
        output = self._tenant.kubectl("logs", "writer").stdout
        assert all(map(str.isdigit, output.split())), f"the writer failed:\n{output[-2000:]}"
        return len(output.split())

    def wait_for_progress(self):
        before = self.steps()
        wait_for("the writer", lambda: self.steps() > before + 2)

    def check_origin(self):
        steps = self.steps()
        assert self.stored("synced.log").startswith(writer.log(steps))
        for step in range(1, steps + 1):
            assert self.stored(f"checkpoints/{step}") == writer.checkpoint(step), step

    def finish(self):
        # The container may end before `touch` has returned.
        self._tenant.kubectl("exec", "writer", "--", "touch", "/tmp/stop", check=False)
        self._tenant.wait_for_pod("writer", "Succeeded")

    def stored(self, key):
        return self._bucket.client.get_object(Bucket=self._bucket.name, Key=key)["Body"].read()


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
    writing = Writer(tenant, output)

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
