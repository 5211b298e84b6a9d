"""Makes a Cluster look large to warmset's controller, with the nodes of bench/nodes.cc."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.kube.chart import NAMESPACE
from harness.kube.cluster import Cluster
from harness.kube.driver import Driver, Object
from harness.process import ROOT, run, wait_for

_LABEL = "simulated"


def _objects(name: str) -> list[Object]:
    """With no `kubernetes.io/os` label, the Node gets no pod of a DaemonSet."""
    metadata = {"name": name, "labels": {_LABEL: "true"}}
    spec = {
        "nodeName": name,
        "serviceAccountName": "warmset-plugin",
        "containers": [{"name": "plugin", "image": "none"}],
        "tolerations": [{"operator": "Exists"}],
    }
    return [
        {"apiVersion": "v1", "kind": "Node", "metadata": metadata},
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec},
    ]


@contextlib.contextmanager
def simulated_nodes(cluster: Cluster, count: int, directory: Path) -> Iterator[None]:
    """Each has enrolled with the controller, reports an empty cache, and has no kubelet."""
    run(ROOT / "scripts/build.sh", "plain", "bench_nodes", timeout=1800)
    driver, names = Driver(cluster), [f"simulated-{n}" for n in range(count)]
    for name, key in ("warmset-authority", "ca.crt"), ("warmset-config", "config.yaml"):
        published = cluster.get("configmap", name, "--namespace", NAMESPACE)
        (directory / key).write_text(published["data"][key])
    address = wait_for("a leader", driver.leader)["status"]["podIP"]
    command: list[str | Path] = [
        ROOT / "build/bench/bench_nodes",
        f"{address}:9443",
        f"warmset-controller.{NAMESPACE}.svc",
        directory / "ca.crt",
        directory / "config.yaml",
    ]

    def token(pod: str) -> str:
        bound = ["--bound-object-kind=Pod", f"--bound-object-name={pod}"]
        audience = "--audience=warmset.io/controller"
        return driver.kubectl("create", "token", "warmset-plugin", audience, *bound).strip()

    def all_report() -> bool:
        nodes = cluster.get("nodes", f"--selector={_LABEL}")["items"]
        return all("status.warmset.io/" in str(node["metadata"]) for node in nodes)

    with contextlib.ExitStack() as stack:
        stack.callback(driver.kubectl, "delete", "pods,nodes", f"--selector={_LABEL}", "--force")
        cluster.apply(*(made for name in names for made in _objects(name)), namespace=NAMESPACE)
        (directory / "nodes").write_text("".join(f"{token(name)} none\n" for name in names))
        with (directory / "nodes").open() as source, cluster.network():
            simulator = stack.enter_context(subprocess.Popen(command, stdin=source))
        stack.callback(simulator.kill)
        wait_for("the simulated nodes to report", all_report, timeout=300)
        yield
