"""A node with systemd, cgroup v2, and Linux 6.1, which cannot resend FUSE requests."""

import pytest

from compat.writing_pod import Writer
from harness import docs
from harness.kube.driver import is_ready
from harness.kube.images import warmset_image
from harness.kube.tenant import Readers, claim
from harness.process import wait_for
from harness.workloads import verifier


@pytest.mark.extended
@pytest.mark.timeout(3000)
def test_a_reader_and_a_writer_outlive_kills_and_an_upgrade(cluster, chart, driver, tenant, minio):
    data, output = minio.bucket(), docs.bucket(minio, "checkpoints")
    data.seed(verifier.FILES)
    newer = warmset_image("b")
    cluster.load(newer)
    try:
        with cluster.vm_node("bookworm") as node:
            assert cluster.get("node", f"node{node}")["status"]["nodeInfo"][
                "kernelVersion"
            ].startswith("6.1.")

            def pod_of(component):
                def ready():
                    pods = driver.pods(component, node=node)
                    return pods[0] if len(pods) == 1 and is_ready(pods[0]) else None

                return wait_for(f"the {component}", ready, timeout=600)

            def on_node(script):
                plugin = pod_of("plugin")["metadata"]["name"]  # It is privileged, with host PIDs.
                return driver.kubectl("exec", plugin, "--", "bash", "-c", script)

            pod_of("sidecar")
            assert on_node("cat /proc/1/comm; stat -fc %T /sys/fs/cgroup").split() == [
                "systemd",
                "cgroup2fs",
            ]
            tenant.apply(claim("data", data.url()))
            readers = Readers(tenant, "reader", "data", node)
            writing = Writer(tenant, output, node)

            def check_running():
                pod_of("sidecar")
                pod_of("plugin")
                readers.wait_for_progress()
                writing.wait_for_progress()
                writing.check_origin()

            check_running()
            for _ in range(3):
                on_node(r"kill -KILL $(grep -slzx serve /proc/[0-9]*/cmdline | cut -d/ -f3)")
                check_running()
            assert "requests from the journal" in driver.logs(pod_of("sidecar"))
            for component in "sidecar", "plugin":
                driver.delete([pod_of(component)])
                check_running()
            chart.install("--timeout=15m", image=newer.values())
            check_running()
            assert pod_of("sidecar")["spec"]["containers"][0]["image"] == newer.name
            assert (
                tenant.get("pod", "reader")["status"]["containerStatuses"][0]["restartCount"] == 0
            )
            tenant.kubectl("delete", "pods,pvc", "--all")
    finally:
        chart.install()
    driver.wait_until_ready()
