"""`./dev up`: leaves a cluster running, with the chart, a dataset and its Secret.

On a cluster that is up already, it upgrades the chart to the current build.
"""

import os

from demo import dataset
from demo.dataset import step
from harness.kube.chart import Chart
from harness.kube.cluster import BRIDGE_IP, Cluster
from harness.kube.images import reader_image
from harness.process import run_main
from harness.servers.minio import Minio


def main() -> None:
    cluster = Cluster(os.environ.get("WARMSET_CLUSTER", "dev"))
    step("Starting three Kubernetes nodes")
    cluster.up()

    # MinIO runs on the control plane, so it ends with the cluster. The Secret is made last.
    minio = Minio(cluster.directory / "minio", (BRIDGE_IP, 9000), cluster.launcher(0))
    if not cluster.kubectl("get", "secret/s3-reader", "--ignore-not-found").stdout:
        try:
            with cluster.network():
                minio.start()
                dataset.seed(minio)
            cluster.apply(dataset.secret(minio.credentials))
        except BaseException:
            cluster.down()  # This MinIO's credentials would otherwise be lost.
            raise

    step("Loading images and installing the chart")
    Chart(cluster, minio.endpoint).install()
    print(f"""
The cluster is up. {dataset.SOURCE} is readable with the Secret s3-reader in default.
No registry is reachable; pods can use localhost/busybox:local and {reader_image().name}.

    ./dev kubectl apply -f manifests/claim.yaml -f manifests/job.yaml
    ./dev kubectl wait job/demo --for=condition=Complete --timeout=5m
    ./dev kubectl logs job/demo
    ./dev down

For other tools: export KUBECONFIG={cluster.directory / "kubeconfig"}""")


if __name__ == "__main__":
    run_main(main)
