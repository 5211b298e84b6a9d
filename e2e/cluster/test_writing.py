"""`ReadWrite*` claims on a real cluster."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from harness import docs
from harness.kube.tenant import claim, pod
from harness.process import run
from harness.workloads import frameworks


def start(tenant, name, claim, node, **spec):
    """Returns the pod's /data, as a process of this machine can reach it."""
    forever = str(10**9 + secrets.randbelow(10**9))
    tenant.apply(pod(name, claim, node, ["sleep", forever], **spec))
    tenant.wait_for_pod(name)
    return Path("/proc", run("pgrep", "-xf", f"sleep {forever}").stdout.strip(), "root/data")


@pytest.mark.extended
@pytest.mark.timeout(1200)
def test_a_checkpoint_is_saved_on_one_node_and_loaded_on_another(tenant, minio, driver):
    bucket = docs.bucket(minio, "checkpoints")
    tenant.apply(yaml.safe_load(docs.block("docs/writing.md", "ReadWriteMany")))
    read_only = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "checkpoints", "readOnly": True}}
    ]
    with ThreadPoolExecutor() as pool:
        starting = [
            pool.submit(start, tenant, "saver", "checkpoints", 1),
            pool.submit(start, tenant, "loader", "checkpoints", 2),
            pool.submit(start, tenant, "viewer", "checkpoints", 1, volumes=read_only),
        ]
    saver, loader, viewer = (started.result() for started in starting)

    frameworks.run_as(1000, "save", saver)
    frameworks.run_as(1000, "load", loader)
    assert {f"run-7/step/model.{kind}" for kind in ("pt", "safetensors", "h5")} < set(
        bucket.listing()
    )
    assert sorted(os.listdir(viewer)) == ["runs", "step"]
    with pytest.raises(OSError, match="Read-only"):
        (viewer / "new").touch()

    with (saver / "log").open("wb", buffering=0) as log:
        log.write(b"before, ")
        driver.kill_sidecar(1)
        log.write(b"after")
    assert (loader / "log").read_bytes() == b"before, after"
    driver.wait_until_ready()


def test_a_pod_writes_to_a_share_as_itself(tenant, cluster):
    directory = cluster.node_root(3) / f"mnt/scratch/{tenant.namespace}"
    directory.mkdir(parents=True)
    os.chown(directory, 0, 3000)
    directory.chmod(0o2770)
    tenant.apply(claim("scratch", f"file:///mnt/scratch/{tenant.namespace}", mode="ReadWriteOnce"))
    script = "umask 077; mkdir /data/out && echo saved >/data/out/state && ls /data/out"
    job = pod(
        "job", "scratch", 3, ["sh", "-c", script], securityContext={"supplementalGroups": [3000]}
    )
    assert tenant.run(job) == "state\n"
    saved = directory / "out/state"
    assert (saved.read_text(), saved.stat().st_uid, saved.stat().st_gid) == ("saved\n", 1000, 3000)
