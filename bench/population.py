"""The objects of a large, busy cluster.

Every other claim is prewarmed, every tenth in three copies. Every node runs a pod that mounts a
claim, and two nodes share each of those.
"""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

from control_plane import ControlPlane, Object
from harness.kube.chart import NAMESPACE

_TEAMS = 20
_SIZE = {"storage": "200Gi"}


def team_of(claim: int) -> str:
    return f"team-{claim % _TEAMS}"


def pod(name: str, claim: int | None) -> Object:
    container = {"name": "job", "image": "localhost/job"}
    source = (
        {"emptyDir": {}}
        if claim is None
        else {"persistentVolumeClaim": {"claimName": f"data-{claim}"}}
    )
    spec = {"containers": [container], "volumes": [{"name": "data"} | source]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def token(api: ControlPlane, account: str, **spec: object) -> str:
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
    return str(api.post(path, {"spec": {"expirationSeconds": 86400} | spec})["status"]["token"])


@dataclasses.dataclass(frozen=True)
class Population:
    api: ControlPlane
    nodes: int
    claims: int

    @property
    def prewarmed(self) -> range:
        return range(0, self.claims, 2)

    def create(self) -> str:
        """Returns the input of bench_nodes."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._create_team, range(_TEAMS)))
            list(pool.map(self._create_claim, range(self.claims)))
            return "".join(pool.map(self._create_node, range(self.nodes)))

    def warm_claims(self) -> int:
        claims = self.api.get("/api/v1/persistentvolumeclaims")["items"]
        states = [c["metadata"]["annotations"].get("status.warmset.io/state") for c in claims]
        return states.count("Warm")

    def _create_team(self, number: int) -> None:
        self.api.post("/api/v1/namespaces", {"metadata": {"name": team_of(number)}})
        credentials = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "unused"}
        secret = {"metadata": {"name": "keys"}, "stringData": credentials}
        self.api.post(f"/api/v1/namespaces/{team_of(number)}/secrets", secret)

    def _create_claim(self, number: int) -> None:
        name, volume, team = f"data-{number}", f"pv-{number}", team_of(number)
        options = {"source": f"s3://datasets/{name}", "secret": "keys"}
        if number in self.prewarmed:
            options |= {
                "prewarm": "all",
                "prewarm-copies": "1" if number % 10 else str(min(3, self.nodes)),
            }
        annotations = {f"warmset.io/{key}": value for key, value in options.items()}
        terms = {"storageClassName": "warmset", "accessModes": ["ReadOnlyMany"]}
        claims = f"/api/v1/namespaces/{team}/persistentvolumeclaims"
        spec: Object = terms | {"resources": {"requests": _SIZE}, "volumeName": volume}
        claim = self.api.post(
            claims, {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
        )
        self.api.put(
            f"{claims}/{name}/status", claim | {"status": {"phase": "Bound", "capacity": _SIZE}}
        )

        attributes = {"format": "1", "namespace": team, "source": options["source"]}
        csi = {"driver": "csi.warmset.io", "volumeHandle": volume, "volumeAttributes": attributes}
        owner = {"namespace": team, "name": name, "uid": claim["metadata"]["uid"]}
        spec = terms | {"capacity": _SIZE, "claimRef": owner, "csi": csi}
        self.api.post("/api/v1/persistentvolumes", {"metadata": {"name": volume}, "spec": spec})

    def _create_node(self, number: int) -> str:
        name = f"node-{number}"
        labels = dict.fromkeys(["kubernetes.io/hostname", "topology.warmset.io/node"], name)
        # Makes the Node about as large as a cloud provider's.
        labels |= {f"cloud.example.com/property-{n}": f"value-{n}" for n in range(20)}
        images = [{"names": [f"localhost/image@sha256:{n:064}"], "sizeBytes": n} for n in range(50)]
        status = {"conditions": [{"type": "Ready", "status": "True"}], "images": images}
        self.api.post(
            "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status}
        )

        claim = number // 2 % self.claims
        job = pod(f"job-{number}", claim)
        job["spec"]["nodeName"] = name
        self.api.post(f"/api/v1/namespaces/{team_of(claim)}/pods", job)

        plugin = pod(f"plugin-{number}", None)
        plugin["spec"] |= {"nodeName": name, "serviceAccountName": "warmset-plugin"}
        self.api.post(f"/api/v1/namespaces/{NAMESPACE}/pods", plugin)
        bound = {"apiVersion": "v1", "kind": "Pod", "name": plugin["metadata"]["name"]}
        proof = token(
            self.api, "warmset-plugin", audiences=["warmset.io/controller"], boundObjectRef=bound
        )
        return f"{proof} pv-{claim}\n"
