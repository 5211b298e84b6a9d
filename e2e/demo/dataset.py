"""The dataset at s3://datasets/demo/, and the Kubernetes objects that read it."""

from collections.abc import Mapping
from typing import Any

from harness.content import small_files
from harness.kube.images import reader_image
from harness.servers.minio import Minio

SOURCE = "s3://datasets/demo/"
SIZES = small_files(4000, 50_000, "images") | {f"shards/{n}.bin": 50_000_000 for n in range(2)}


def step(text: str) -> None:
    print(f"==> {text}", flush=True)


def seed(minio: Minio) -> None:
    step(f"Putting {len(SIZES):,} files, {sum(SIZES.values()) / 1e6:.0f} MB, at {SOURCE}")
    minio.bucket("datasets").seed(SIZES, prefix="demo/")


def secret(credentials: Mapping[str, str]) -> dict[str, Any]:
    metadata = {"name": "s3-reader"}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": credentials}


def claim() -> dict[str, Any]:
    annotations = {"warmset.io/source": SOURCE, "warmset.io/secret": "s3-reader"}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "demo", "annotations": annotations},
        "spec": {
            "storageClassName": "warmset",
            "accessModes": ["ReadOnlyMany"],
            "resources": {"requests": {"storage": "1Gi"}},
        },
    }


def job(epochs: int) -> dict[str, Any]:
    """The training Job, which runs unprivileged and not as root."""
    container = {
        "name": "train",
        "image": reader_image().name,
        "command": ["python3", "-m", "harness.epochs", "/data", str(epochs)],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "securityContext": {
            "runAsUser": 1000,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    pod = {
        "restartPolicy": "Never",
        "containers": [container],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "demo"}}],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "train"},
        "spec": {"backoffLimit": 0, "template": {"spec": pod}},
    }
