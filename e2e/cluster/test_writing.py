"""`ReadWrite*` claims on a real cluster."""

import contextlib
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from harness import docs
from harness.content import content
from harness.kube.tenant import claim, pod
from harness.kube.warmth import Dataset
from harness.process import wait_for
from harness.servers.proxy import s3_error
from harness.workloads import frameworks


def test_a_second_node_restores_from_the_writers_cache(cluster, tenant, minio, cluster_proxy):
    bucket, weights = docs.bucket(minio, "checkpoints"), content("weights", 40 << 20)
    tenant.apply(claim("out", bucket.url(f"{tenant.namespace}/"), "ReadWriteMany"))
    saver, loader = tenant.start("saver", "out", 1), tenant.start("loader", "out", 2)
    (saver / "model").write_bytes(weights)
    state = cluster.node_root(1) / "var/lib/warmset"
    wait_for("the staged file to move to the cache", lambda: not any(state.rglob("*.data")))
    began = time.time()
    assert (loader / "model").read_bytes() == weights
    assert cluster_proxy.traffic(began, bucket=bucket.name).get_bytes < 1 << 20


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
            pool.submit(tenant.start, "saver", "checkpoints", 1),
            pool.submit(tenant.start, "loader", "checkpoints", 2),
            pool.submit(tenant.start, "viewer", "checkpoints", 1, volumes=read_only),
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

    # If this process held the file, kubectl would close it at its start, and wait for the sidecar.
    log = saver / "log"
    with subprocess.Popen(["tee", log], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as tee:
        os.write(tee.stdin.fileno(), b"before, ")
        wait_for("the first write", lambda: log.exists() and log.stat().st_size)
        driver.kill_sidecar(1)
        tee.communicate(b"after")
    assert tee.returncode == 0
    assert (loader / "log").read_bytes() == b"before, after"
    driver.wait_until_ready()


@pytest.mark.extended
@pytest.mark.timeout(1800)
def test_a_third_node_always_loads_the_latest_checkpoint_of_two_ranks(tenant, minio, tmp_path):
    source = docs.bucket(minio, "checkpoints").url(f"{tenant.namespace}/")
    tenant.apply(claim("out", source, "ReadWriteMany"))
    with ThreadPoolExecutor() as pool:
        pods = list(pool.map(lambda node: tenant.start(f"job{node}", "out", node), (1, 2, 3)))

    with contextlib.ExitStack() as stack:

        def launch(action, data, *args):
            command = frameworks.command("distributed_checkpoint.py", action, data / "last", *args)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(process.kill)
            return process

        ranks = [launch("save", pods[rank], rank, tmp_path / "rendezvous") for rank in (0, 1)]
        loader = launch("load", pods[2])
        for step in range(21):
            for group in ranks, [loader]:
                for process in group:
                    print(step, file=process.stdin, flush=True)
                for process in group:
                    assert process.stdout.readline() == f"{step}\n"


def fail_to_save(path, proxy):
    with path.open("wb", buffering=0) as file:
        proxy.hook = lambda r: s3_error(403, "AccessDenied") if r.kind == "other" else None
        file.write(b"weights")
        with pytest.raises(PermissionError):
            file.close()


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_an_unsent_file_outlives_a_change_of_the_tiers(tenant, minio, cluster_proxy, chart, driver):
    tier = {"name": "disk", "paths": ["/dev/shm/warmset-tier"], "size": "1Gi"}
    bucket = docs.bucket(minio, "checkpoints")
    source, key = bucket.url(f"{tenant.namespace}/"), f"{tenant.namespace}/model"
    try:
        chart.install(config=chart.values["config"] | {"tiers": [tier]})
        driver.wait_until_ready()
        tenant.apply(claim("out", source, "ReadWriteMany", **{"upload-interval": "1s"}))
        fail_to_save(tenant.start("saver", "out", 1) / "model", cluster_proxy)
    finally:
        chart.install()
        driver.wait_until_ready()
    cluster_proxy.hook = None
    wait_for("the upload", lambda: key in bucket.listing())
    assert bucket.client.get_object(Bucket=bucket.name, Key=key)["Body"].read() == b"weights"


@pytest.mark.extended
def test_a_drain_waits_until_the_origin_has_an_unsent_file(tenant, minio, cluster_proxy, driver):
    bucket = docs.bucket(minio, "checkpoints")
    source, key = bucket.url(f"{tenant.namespace}/"), f"{tenant.namespace}/model"
    tenant.apply(claim("out", source, "ReadWriteMany", **{"upload-interval": "1s"}))
    data = tenant.start("saver", "out", 1)
    dataset = Dataset(tenant, "out")

    fail_to_save(data / "model", cluster_proxy)
    wait_for("a stalled file", lambda: dataset.detail().get("unsent", {}).get("stalledNodes"))
    unsent = dataset.detail()["unsent"]
    assert (unsent["files"], unsent["bytes"], unsent["nodes"]) == (1, 7, ["node1"])
    tenant.wait_for_event("out", "UnsentFiles", "node1")

    drain = ["drain", "node1", "--ignore-daemonsets", "--delete-emptydir-data", "--force"]
    try:
        assert tenant.kubectl(*drain, "--timeout=5s", check=False).returncode != 0
        wait_for("its end", lambda: tenant.get("pod", "saver")["status"]["phase"] != "Running")
        assert "saver" in tenant.kubectl(*drain, "--timeout=10s", check=False).stderr
        assert key not in bucket.listing()

        cluster_proxy.hook = None
        tenant.kubectl(*drain, "--timeout=110s")
    finally:
        tenant.kubectl("uncordon", "node1")
    assert not tenant.get("pods")["items"]
    assert bucket.client.get_object(Bucket=bucket.name, Key=key)["Body"].read() == b"weights"
    wait_for("the claim to show no unsent file", lambda: "unsent" not in dataset.detail())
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
