"""`./dev demo`: two epochs through a claim on a throwaway cluster, or else through a mount."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

from demo import dataset
from demo.dataset import step
from harness.epochs import Epoch, parse_epochs
from harness.kube.chart import Chart
from harness.kube.cluster import Cluster
from harness.mount import Mount, s3_environment
from harness.process import CommandError, run, run_main, wait_for
from harness.servers.minio import Minio
from harness.servers.proxy import FaultProxy

_EPOCHS = 2


def _report(epochs: list[Epoch], proxy: FaultProxy) -> None:
    expected = (len(dataset.SIZES), sum(dataset.SIZES.values()))
    if [(epoch.files, epoch.bytes) for epoch in epochs] != [expected] * _EPOCHS:
        raise RuntimeError(f"each epoch should have read {expected} files and bytes: {epochs}")
    print("\n    epoch  seconds  files/s    MB/s  origin requests  origin MB")
    # What the mount fetched before the job began counts toward the first epoch.
    since = 0.0
    for number, epoch in enumerate(epochs, start=1):
        seconds = epoch.ended - epoch.started
        origin = proxy.traffic(since, epoch.ended)
        since = epoch.ended
        print(
            f"    {number:5} {seconds:8.2f} {epoch.files / seconds:8,.0f}"
            f" {epoch.bytes / seconds / 1e6:7,.0f} {origin.lists + origin.gets + origin.others:16,}"
            f" {(origin.list_bytes + origin.get_bytes) / 1e6:10,.1f}"
        )
    print("\n    The job checked every byte, in Python; `./dev bench` measures warmset alone.\n")


def _through_a_claim(cluster: Cluster, minio: Minio) -> None:
    with FaultProxy(minio.address, cluster.listen(9000)) as proxy:
        step("Loading images and installing the chart")
        chart = Chart(cluster, proxy.endpoint)
        chart.install()
        step(f"Running a job for {_EPOCHS} shuffled epochs through the claim 'demo'")
        cluster.apply(dataset.secret(minio.credentials), dataset.claim(), dataset.job(_EPOCHS))

        def job_ended() -> bool:
            return bool({"succeeded", "failed"} & cluster.get("job/train")["status"].keys())

        try:
            wait_for("the job to end", job_ended, timeout=600)
        except TimeoutError as error:
            raise RuntimeError(f"{error}\n{chart.diagnostics()}") from None
        output = cluster.kubectl("logs", "job/train").stdout
        if not cluster.get("job/train")["status"].get("succeeded"):
            raise RuntimeError(f"the job failed:\n{output}\n{chart.diagnostics()}")
        _report(parse_epochs(output), proxy)


def _through_a_mount(directory: Path, minio: Minio) -> None:
    with FaultProxy(minio.address) as proxy:
        step(f"Reading {_EPOCHS} shuffled epochs through `warmset mount`")
        mount = Mount(
            directory, dataset.SOURCE, [], s3_environment(proxy.endpoint, minio.credentials)
        )
        try:
            mount.start()
            output = run(sys.executable, "-m", "harness.epochs", mount.path, str(_EPOCHS)).stdout
            mount.stop()
        finally:
            mount.kill()
        _report(parse_epochs(output), proxy)


def _start_cluster(stack: contextlib.ExitStack) -> Cluster | None:
    step("Starting three Kubernetes nodes")
    cluster = Cluster(f"demo-{os.getpid()}")
    stack.enter_context(cluster.throwaway())
    try:
        cluster.up()
    except CommandError as error:
        step(f"No cluster can start here: {error.last_line}")
        cluster.down()
        return None
    return cluster


def main() -> None:
    with contextlib.ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="demo-", dir=os.environ["WARMSET_CACHE"])
        directory = Path(stack.enter_context(scratch))
        minio = Minio(directory / "minio")
        stack.callback(minio.stop)
        minio.start()
        dataset.seed(minio)
        if cluster := _start_cluster(stack):
            _through_a_claim(cluster, minio)
        else:
            _through_a_mount(directory, minio)
        step("Cleaning up")


if __name__ == "__main__":
    run_main(main)
