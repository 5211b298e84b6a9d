"""The Kubernetes cluster of tools/cluster, from Python."""

import contextlib
import ctypes
import json
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from harness.kube.api import KubeApi
from harness.kube.images import Image
from harness.process import ROOT, Result, Watchdog, free_port, run

BRIDGE_IP = "10.200.0.1"  # The control plane, as pods see it.
NODES = (1, 2, 3)  # Node N is named nodeN.

_CLONE_NEWNET = 0x40000000


class Cluster:
    """Three nodes. Clusters with different names have nothing in common."""

    def __init__(self, name: str) -> None:
        self.directory = Path(os.environ["WARMSET_CACHE"], "clusters", name)
        self._images: set[Image] = set()
        self._script = [
            "env",
            f"CLUSTER_DIR={self.directory}",
            str(ROOT / "tools/cluster/cluster.sh"),
        ]

    def up(self) -> None:
        """Starts whatever part of the cluster is not running."""
        run(*self._script, "up", str(len(NODES)), str(free_port()), timeout=900)

    def down(self) -> None:
        run(*self._script, "down")

    @contextlib.contextmanager
    def throwaway(self) -> Iterator[None]:
        """Takes the cluster down after the block, even if this process is killed."""
        watchdog = Watchdog(*self._script, "down")
        try:
            yield
        finally:
            self.down()
            watchdog.cancel()

    @contextlib.contextmanager
    def extra_node(self, *disk_size: str, containerd: str = "", **kubelet: Any) -> Iterator[int]:
        """One more node, with the images of the others. See `cluster.sh add` for the arguments."""
        node = max(NODES) + 1
        try:
            script = ["env", f"CONTAINERD_PROGRAMS={containerd}", *self._script]
            run(*script, "add", str(node), *disk_size, stdin=json.dumps(kubelet), timeout=600)
            for image in self._images:
                importing = [*self.launcher(node), "ctr", "-n", "k8s.io", "images", "import", "-"]
                run("sh", "-c", '"$@" <"$0"', image.archive, *importing, timeout=600)
            yield node
        finally:
            run(*self._script, "remove", str(node))

    @contextlib.contextmanager
    def vm_node(self, suite: str) -> Iterator[int]:
        """One more node, under qemu, with the images so far. Only kubectl can reach it."""
        node = max(NODES) + 1
        archives = [image.archive for image in self._images]
        try:
            run(*self._script, "add-vm", str(node), suite, *archives, timeout=1500)
            yield node
        finally:
            run(*self._script, "remove", str(node))

    def load(self, *images: Image) -> None:
        """Puts the images on every node."""
        self._images.update(images)
        for image in images:
            loaded = self.directory / f"{image.archive.name}.loaded"
            if not loaded.exists():
                run(*self._script, "load", image.archive, timeout=600)
                loaded.touch()

    def kubectl(self, *args: str, stdin: str = "", check: bool = True) -> Result:
        return run(*self._script, "kubectl", *args, stdin=stdin, check=check, timeout=900)

    def get(self, *args: str) -> Any:
        """`kubectl get ARGS`, parsed. See harness.kube.api for the arguments that it takes."""
        return KubeApi(self.directory / "kubeconfig").get(*args)

    def apply(self, *objects: Mapping[str, Any], namespace: str = "default") -> None:
        items = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--namespace", namespace, "--filename=-", stdin=json.dumps(items))

    def helm(self, *args: str, stdin: str = "", check: bool = True) -> Result:
        command = ["helm", "--kubeconfig", str(self.directory / "kubeconfig"), *args]
        return run(*command, stdin=stdin, check=check, timeout=900)

    def launcher(self, node: int) -> list[str]:
        """The prefix that runs a command on a node. Node 0 sees the host's files."""
        return [*self._script, "node-exec", str(node)]

    def node_exec(self, node: int, *command: str, check: bool = True) -> Result:
        return run(*self.launcher(node), *command, check=check)

    def node_root(self, node: int) -> Path:
        """The node's disk. Mounts made on the node do not show here."""
        return self.directory / f"node{node}"

    def node_proc(self, node: int) -> Path:
        """The node's own /proc."""
        return Path("/proc", run(*self._script, "pid", str(node)).stdout.strip(), "root/proc")

    def shell_environment(self, namespace: str) -> dict[str, str]:
        """Environment variables that point kubectl and helm at `namespace` in this cluster."""
        config = yaml.safe_load((self.directory / "kubeconfig").read_text())
        config["contexts"][0]["context"]["namespace"] = namespace
        with tempfile.NamedTemporaryFile("w", dir=self.directory, delete=False) as file:
            yaml.safe_dump(config, file)
        return {"KUBECONFIG": file.name, "KUBECACHEDIR": str(self.directory / "kubectl-cache")}

    def halt(self, node: int) -> None:
        """Simulates a power cut: only the disk survives, and no connection is closed cleanly."""
        run(*self._script, "halt", str(node))

    def reboot(self, node: int) -> None:
        """Cuts the power, if it is on, and returns when the node is Ready again."""
        run(*self._script, "reboot", str(node), timeout=600)

    @contextlib.contextmanager
    def network(self) -> Iterator[None]:
        """Enters the cluster's network namespace. Sockets made in the block stay in it."""
        pid = run(*self._script, "pid", "0").stdout.strip()
        with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{pid}/ns/net") as theirs:
            _enter_network(theirs.fileno())
            try:
                yield
            finally:
                _enter_network(ours.fileno())

    def listen(self, port: int) -> socket.socket:
        """A socket that pods reach at BRIDGE_IP."""
        with self.network():
            return socket.create_server((BRIDGE_IP, port))


def _enter_network(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
