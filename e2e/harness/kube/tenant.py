"""A user of the cluster: claims, and the pods that read them."""

import contextlib
import json
import secrets
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import docs
from harness.epochs import Epoch, parse_epochs
from harness.kube.cluster import Cluster
from harness.kube.driver import Object
from harness.kube.images import reader_image
from harness.process import ROOT, Result, run, wait_for
from harness.workloads import verifier


class Tenant:
    """A new namespace, with `credentials` in the Secret "keys"."""

    def __init__(self, cluster: Cluster, credentials: Mapping[str, str]) -> None:
        self.cluster = cluster
        self._credentials = dict(credentials)
        self.namespace = f"team-{secrets.token_hex(3)}"
        self.apply(
            _object("Namespace", self.namespace),
            _object("ServiceAccount", "job"),
            _object("Secret", "keys", stringData=credentials),
        )

    def delete_namespace(self) -> None:
        self.cluster.kubectl("delete", "namespace", self.namespace, "--wait=false")

    def kubectl(self, *args: str, check: bool = True) -> Result:
        return self.cluster.kubectl("--namespace", self.namespace, *args, check=check)

    def paste(self, script: str, directory: Path = ROOT) -> str:
        """Runs commands from the docs in this namespace, with its credentials exported."""
        env = self.cluster.shell_environment(self.namespace) | self._credentials
        return docs.paste(script, env, directory)

    def get(self, *args: str) -> Any:
        return self.cluster.get("--namespace", self.namespace, *args)

    def apply(self, *objects: Object) -> None:
        self.cluster.apply(*objects, namespace=self.namespace)

    def submit(self, made: Object, *args: str) -> Result:
        """`kubectl create`, which prints the object as admitted. A refusal does not raise."""
        command = ["--namespace", self.namespace, "create", "--filename=-", "--output=json", *args]
        return self.cluster.kubectl(*command, stdin=json.dumps(made), check=False)

    @contextlib.contextmanager
    def submitting_pods(self, claim: str) -> Iterator[None]:
        """Submits pods of the claim, as dry runs, all through the block. None may be refused."""
        done = threading.Event()

        def keep_submitting() -> None:
            while True:
                result = self.submit(pod("probe", claim, node=1), "--dry-run=server")
                if result.returncode != 0:
                    raise AssertionError(f"a pod was not admitted: {result.stderr}")
                if done.wait(0.5):
                    return

        with ThreadPoolExecutor() as pool:
            submitting = pool.submit(keep_submitting)
            try:
                yield
            finally:
                done.set()
            submitting.result()

    def secret(self, name: str, data: Mapping[str, str]) -> None:
        self.apply(_object("Secret", name, stringData=data))

    def volume(self, claim: str) -> str:
        return str(self.get("pvc", claim)["spec"]["volumeName"])

    def events(self, kind: str, name: str) -> list[str]:
        """The object's Events, each as "Reason: message"."""
        selector = f"--field-selector=involvedObject.kind={kind},involvedObject.name={name}"
        return [f"{e['reason']}: {e['message']}" for e in self.get("events", selector)["items"]]

    def wait_for_event(self, name: str, *words: str, kind: str = "PersistentVolumeClaim") -> str:
        """The first Event that has all of `words`."""
        return wait_for(
            f"an Event with {words} on {name}",
            lambda: next((e for e in self.events(kind, name) if all(w in e for w in words)), None),
        )

    def wait_for_pod(self, name: str, phase: str = "Running") -> Object:
        def reached() -> Object | None:
            pod: Object = self.get("pod", name)
            if pod["status"]["phase"] == "Failed":
                raise RuntimeError(f"{name} failed: {self.kubectl('logs', name).stdout}")
            return pod if pod["status"]["phase"] == phase else None

        return wait_for(f"{name} to be {phase}", reached, timeout=280)

    def run(self, pod: Object) -> str:
        """Runs the pod to its end, and returns its output."""
        self.apply(pod)
        self.wait_for_pod(pod["metadata"]["name"], "Succeeded")
        # After a node's power cut, the API server finds its old connection dead only by using it.
        first = self.kubectl("logs", pod["metadata"]["name"], check=False)
        return (self.kubectl("logs", pod["metadata"]["name"]) if first.returncode else first).stdout

    def start(self, name: str, claim: str, node: int, **spec: Any) -> Path:
        """Starts an idle pod, and returns its /data as a process of this machine can reach it."""
        forever = str(10**9 + secrets.randbelow(10**9))
        self.apply(pod(name, claim, node, ["sleep", forever], **spec))
        self.wait_for_pod(name)
        return Path("/proc", run("pgrep", "-xf", f"sleep {forever}").stdout.strip(), "root/data")

    def train(self, name: str, claim: str, node: int, epochs: int = 1) -> list[Epoch]:
        command = ["python3", "-m", "harness.epochs", "/data", str(epochs)]
        return parse_epochs(self.run(pod(name, claim, node, command)))


def _object(kind: str, name: str, **fields: Any) -> Object:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields


def claim(name: str, source: str, mode: str = "ReadOnlyMany", **options: str) -> Object:
    """A PersistentVolumeClaim. `options` are further warmset.io/ annotations."""
    spec = {
        "storageClassName": "warmset",
        "accessModes": [mode],
        "resources": {"requests": {"storage": "2Gi"}},
    }
    made = _object("PersistentVolumeClaim", name, spec=spec)
    options = {"source": source, "secret": "keys"} | options
    made["metadata"]["annotations"] = {f"warmset.io/{key}": text for key, text in options.items()}
    return made


def pod(
    name: str, claim: str, node: int, command: Sequence[str] = ("sleep", "infinity"), **spec: Any
) -> Object:
    """An unprivileged, non-root pod with the claim at /data. `spec` overrides its spec's fields."""
    container = {
        "name": "job",
        "image": reader_image().name,
        "command": command,
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "securityContext": {
            "runAsUser": 1000,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    defaults = {
        "containers": [container],
        "nodeSelector": {"kubernetes.io/hostname": f"node{node}"},
        "restartPolicy": "Never",
        "serviceAccountName": "job",
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
    }
    return _object("Pod", name, spec=defaults | spec)


def inline_pod(
    name: str, source: str, node: int, secret: str = "keys", **attributes: str
) -> Object:
    """Like `pod`, with an inline volume in place of a claim."""
    csi = {
        "driver": "csi.warmset.io",
        "volumeAttributes": {"source": source} | attributes,
        "nodePublishSecretRef": {"name": secret},
    }
    return pod(name, "", node, volumes=[{"name": "data", "csi": csi}])


class Readers:
    """A pod that runs `harness.workloads.verifier` on a claim of its FILES, and is reading."""

    def __init__(self, tenant: Tenant, name: str, claim: str, node: int) -> None:
        self.name = name
        self.node = node
        self._tenant = tenant
        command = ["python3", "-c", Path(verifier.__file__).read_text()]
        spec = pod(name, claim, node, command, restartPolicy="Always")
        spec["spec"]["volumes"].append({"name": "out", "emptyDir": {}})
        spec["spec"]["containers"][0]["volumeMounts"] += [
            {"name": "data", "mountPath": "/sub", "subPath": "sub"},
            {"name": "out", "mountPath": "/out"},
        ]
        tenant.apply(spec)
        uid = tenant.wait_for_pod(name)["metadata"]["uid"]
        volumes = tenant.cluster.node_root(node) / f"var/lib/kubelet/pods/{uid}/volumes"
        self._logs = volumes / "kubernetes.io~empty-dir/out"
        self.wait_for_progress()

    def passes(self, pattern: str, since: float) -> list[float]:
        """How long each pass took, of those that ended after the Unix time `since`."""
        if errors := self._log("errors"):
            raise AssertionError(f"the readers failed:\n{errors}")
        times = [
            [float(word) for word in line.split()] for line in self._log(pattern).split("\n")[:-1]
        ]
        return [took for began, took in times if began + took > since]

    def longest_pause(self, since: float) -> float:
        return max(max(self.passes(pattern, since)) for pattern in verifier.PATTERNS)

    def wait_for_progress(self) -> None:
        """Returns once each reader has made whole passes from now on, with no error so far."""
        now = time.time()
        wait_for(
            "the readers", lambda: all(len(self.passes(w, now)) > 2 for w in verifier.PATTERNS)
        )

    def _log(self, name: str) -> str:
        if not self._logs.exists():  # The node is a virtual machine.
            show = ["sh", "-c", '[ ! -e "$0" ] || cat "$0"', f"/out/{name}"]
            return self._tenant.kubectl("exec", self.name, "--", *show).stdout
        path = self._logs / name
        return path.read_text() if path.exists() else ""
