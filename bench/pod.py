"""Compares warm reads in a pod, on a real cluster with the chart, with those of `warmset mount`.

Both run on this machine's CPUs and disk, alternately, with the cluster up throughout. On a host the
reader and the server have equal CPU weight; in a cluster their CPU requests set their weights.
Fails if the pod with the same request as the sidecar is more than 10% slower.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import tempfile
from pathlib import Path

import origins
import warm
from datasets import SMALL
from harness.kube.chart import Chart
from harness.kube.cluster import Cluster
from harness.kube.tenant import Tenant, claim, pod
from harness.kube.warmth import Dataset
from harness.process import run_main
from measure import Sample, Turn, measure
from report import line, spread
from systems import OURS
from workspace import Workspace

_MIN_RATIO = 0.9
_HOST = "`warmset mount`"
_EQUAL = "A pod that requests 500m, as the sidecar does"


def _warm_claim(workspace: Workspace) -> Tenant:
    kept = os.environ.get("WARMSET_CLUSTER")
    cluster = Cluster(kept or f"bench-{os.getpid()}")
    workspace.enter_context(contextlib.nullcontext() if kept else cluster.throwaway())
    cluster.up()
    origin = workspace.enter_context(
        origins.served(workspace.path(SMALL), origins.Network(0), cluster.listen(9100))
    )
    Chart(cluster, origin.endpoint).install()
    tenant = Tenant(cluster, origin.credentials)
    workspace.callback(tenant.delete_namespace)

    options = {"prewarm": "all", "prewarm-nodes": "kubernetes.io/hostname=node1"}
    tenant.apply(claim("data", f"s3://{origins.BUCKET}/", **options))
    Dataset(tenant, "data").wait_for("Warm")
    shutil.copy(warm.READER, cluster.node_root(1) / "var/reader")
    return tenant


def _in_a_pod(workspace: Workspace, tenant: Tenant, cpu: str) -> Turn:
    name = f"job-{cpu}"
    job = pod(name, "data", node=1)
    job["spec"]["volumes"].append({"name": "reader", "hostPath": {"path": "/var/reader"}})
    job["spec"]["containers"][0]["volumeMounts"].append({"name": "reader", "mountPath": "/reader"})
    job["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
    tenant.apply(job)
    tenant.wait_for_pod(name)
    sizes = workspace.sizes(SMALL)

    def read(*arguments: str) -> list[str]:
        command = ["--namespace", tenant.namespace, "exec", "-i", name, "--", "/reader", "/data"]
        return tenant.cluster.kubectl(*command, *arguments, stdin="\n".join(sizes)).stdout.split()

    def turn(seed: int) -> Sample:
        read("drop")
        got, seconds = read("8", "1", str(seed))
        if int(got) != sum(sizes.values()):
            raise RuntimeError(f"the pod read {got} bytes")
        return Sample(int(got), float(seconds))

    return turn


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench pod", description=__doc__)
    parser.add_argument("--turns", type=int, default=25, help="timed runs of each (default 25)")
    turns = max(parser.parse_args().turns, 1)
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=os.environ["WARMSET_CACHE"]) as directory,
        Workspace(Path(directory)) as workspace,
    ):
        tenant = _warm_claim(workspace)
        systems = {
            _HOST: warm.read(workspace, OURS, SMALL, warm.From.SSD),
            _EQUAL: _in_a_pod(workspace, tenant, "500m"),
            "A pod that requests 900m": _in_a_pod(workspace, tenant, "900m"),
        }
        samples = measure(systems, turns, warm_up=True)
    ratios = {
        name: [a.rate / b.rate for a, b in zip(own, samples[_HOST], strict=True)]
        for name, own in samples.items()
    }
    print(line(["110 KB, shuffled, from SSD", "MB/s", "Ratio"]), line(["---"] * 3), sep="\n")
    for name, own in samples.items():
        ratio = "" if name == _HOST else spread(ratios[name])
        print(line([name, spread([sample.rate / 1e6 for sample in own]), ratio]))
    if statistics.median(ratios[_EQUAL]) < _MIN_RATIO:
        raise RuntimeError(f"the pod is below {_MIN_RATIO} of `warmset mount`")


if __name__ == "__main__":
    run_main(main)
