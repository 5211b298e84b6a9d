"""Compares warm reads in a pod, on a real cluster with the chart, with those of `warmset mount`.

Both run on this machine's CPUs and disk, turn by turn, with the cluster up throughout. On a host
the reader and the server have one weight with the scheduler, and in a cluster each has that of its
CPU request. It fails if the pod that requests what the sidecar does is over a tenth slower.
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
from harness.chart import Chart
from harness.cluster import Cluster
from harness.process import run_main
from harness.tenant import Tenant, claim, pod
from harness.warmth import Dataset
from measure import Sample, Turn, measure
from report import line, spread
from sides import OURS
from stage import Stage

_LEAST_RATIO = 0.9
_HOST = "`warmset mount`"
_EQUAL = "A pod that requests 500m, as the sidecar does"


def _warm_claim(stage: Stage) -> Tenant:
    kept = os.environ.get("WARMSET_CLUSTER")
    cluster = Cluster(kept or f"bench-{os.getpid()}")
    stage.enter_context(contextlib.nullcontext() if kept else cluster.throwaway())
    cluster.up()
    origin = stage.enter_context(origins.served(stage.path(SMALL), 0, cluster.listen(9100)))
    Chart(cluster, origin.endpoint).install()
    tenant = Tenant(cluster, origin.keys)
    stage.callback(tenant.leave)

    options = {"prewarm": "all", "prewarm-nodes": "kubernetes.io/hostname=node1"}
    tenant.apply(claim("data", f"s3://{origins.BUCKET}/", **options))
    Dataset(tenant, "data").wait_for("Warm")
    shutil.copy(warm.READER, cluster.node_root(1) / "var/reader")
    return tenant


def _in_a_pod(stage: Stage, tenant: Tenant, cpu: str) -> Turn:
    name = f"job-{cpu}"
    job = pod(name, "data", node=1)
    job["spec"]["volumes"].append({"name": "reader", "hostPath": {"path": "/var/reader"}})
    job["spec"]["containers"][0]["volumeMounts"].append({"name": "reader", "mountPath": "/reader"})
    job["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
    tenant.apply(job)
    tenant.wait_for_pod(name)
    sizes = stage.sizes(SMALL)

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
    parser.add_argument("--turns", type=int, default=25, help="of each side (default 25)")
    turns = max(parser.parse_args().turns, 1)
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=os.environ["WARMSET_CACHE"]) as directory,
        Stage(Path(directory)) as stage,
    ):
        tenant = _warm_claim(stage)
        sides = {
            _HOST: warm.read(stage, OURS, SMALL, warm.From.SSD),
            _EQUAL: _in_a_pod(stage, tenant, "500m"),
            "A pod that requests 900m": _in_a_pod(stage, tenant, "900m"),
        }
        samples = measure(sides, turns, rehearse=True)
    ratios = {
        name: [a.rate / b.rate for a, b in zip(own, samples[_HOST], strict=True)]
        for name, own in samples.items()
    }
    print(line(["110 KB, shuffled, from SSD", "MB/s", "Ratio"]), line(["---"] * 3), sep="\n")
    for name, own in samples.items():
        ratio = "" if name == _HOST else spread(ratios[name])
        print(line([name, spread([sample.rate / 1e6 for sample in own]), ratio]))
    if statistics.median(ratios[_EQUAL]) < _LEAST_RATIO:
        raise RuntimeError(f"the pod is below {_LEAST_RATIO} of `warmset mount`")


if __name__ == "__main__":
    run_main(main)
