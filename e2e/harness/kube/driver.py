"""warmset's own pods on a Cluster, and what an administrator can do to them."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from harness.kube.chart import NAMESPACE
from harness.kube.cluster import NODES, Cluster
from harness.process import wait_for

Object = dict[str, Any]


class Driver:
    """A component is "controller", "plugin" or "sidecar"."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def kubectl(self, *args: str) -> str:
        return self._cluster.kubectl("--namespace", NAMESPACE, *args).stdout

    def pods(self, *components: str, node: int | None = None) -> list[Object]:
        selectors = [f"--selector=app.kubernetes.io/component in ({','.join(components)})"]
        selectors += [f"--field-selector=spec.nodeName=node{node}"] if node else []
        return list(self._cluster.get("pods", "--namespace", NAMESPACE, *selectors)["items"])

    def leader(self) -> Object | None:
        """The controller's pod that holds the lease."""
        lease = self._cluster.get("lease", "warmset-controller", "--namespace", NAMESPACE)
        replicas = {pod["metadata"]["name"]: pod for pod in self.pods("controller")}
        return replicas.get(lease["spec"].get("holderIdentity"))

    def logs(self, pod: Object) -> str:
        return self.kubectl("logs", pod["metadata"]["name"])

    def delete(self, pods: list[Object], *args: str) -> None:
        self.kubectl("delete", "pod", *(pod["metadata"]["name"] for pod in pods), *args)

    def signal(self, pod: Object, signal: str, check: bool = True) -> None:
        """Sends `signal` to every process of the pod's first container."""
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        node = int(pod["spec"]["nodeName"].removeprefix("node"))
        command = ["ctr", "--namespace=k8s.io", "tasks", "kill", "--all", f"--signal={signal}"]
        self._cluster.node_exec(node, *command, container, check=check)

    def kill_sidecar(self, node: int) -> None:
        """Kills the sidecar with no handover. Deleting the pod too avoids kubelet's backoff."""
        (pod,) = self.pods("sidecar", node=node)
        # Only freeze it at first: kubelet would restart a dead container whose pod still exists.
        self.signal(pod, "SIGSTOP")
        self.delete([pod], "--force", "--grace-period=0")
        self.signal(pod, "SIGKILL", check=False)  # Kubelet may have been quicker.

    @contextlib.contextmanager
    def node_pods_blocked(self) -> Iterator[None]:
        """Inside the block, Pod Security admission rejects new plugin and sidecar pods."""
        label = "pod-security.kubernetes.io/enforce"
        self.kubectl("label", "namespace", NAMESPACE, f"{label}=baseline")
        try:
            yield
        finally:
            self.kubectl("label", "namespace", NAMESPACE, f"{label}-")
            # Any change ends the DaemonSet controller's backoff.
            self.kubectl("annotate", "daemonset", "--all", "--overwrite", f"retry={time.time()}")

    def wait_until_ready(self) -> None:
        """Waits until every pod that should run is ready, and there is no other."""

        def all_ready() -> bool:
            pods = self.pods("controller", "plugin", "sidecar")
            return len(pods) == 2 + 2 * len(NODES) and all(map(is_ready, pods))

        wait_for("warmset's pods to be ready", all_ready)

    def mounts(self, node: int, volume: str = "") -> list[str]:
        """Where warmset, or one volume of it, is mounted on the node."""
        table = self._cluster.node_exec(node, "cat", "/proc/self/mounts").stdout
        entries = [line.split() for line in table.splitlines()]
        return [e[1] for e in entries if e[2] == "fuse.warmset" and volume in ("", e[0])]


def is_ready(pod: Object) -> bool:
    conditions = {c["type"]: c["status"] for c in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
