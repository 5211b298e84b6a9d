"""A real Kueue on a Cluster's control plane, for batch Jobs."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.kube.cluster import Cluster
from harness.process import ROOT, run

# Kueue reads its metrics certificate from a fixed path.
_WITH_CERTIFICATE = """
    mount -t overlay -o "lowerdir=/etc:$0/etc" overlay /etc && exec "$@"
"""


@contextlib.contextmanager
def running_kueue(cluster: Cluster, directory: Path) -> Iterator[None]:
    """Its webhooks are not registered, so a Job must be created suspended."""
    program, crds = run(ROOT / "tools/kueue/build.sh", timeout=1800).stdout.splitlines()
    certificates = directory / "etc/kueue/metrics/certs"
    certificates.mkdir(parents=True)
    files = ["-keyout", str(certificates / "tls.key"), "-out", str(certificates / "tls.crt")]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=kueue", *files)
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": "127.0.0.1:8081"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "certDir": str(certificates)},
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["batch/job"]},
        "featureGates": {"VisibilityOnDemand": False},
    }
    (directory / "config.yaml").write_text(json.dumps(config))
    command = [
        "setpriv",
        "--pdeathsig",
        "KILL",
        "unshare",
        "--mount",
        "sh",
        "-c",
        _WITH_CERTIFICATE,
    ]
    command += [str(directory), program, f"--config={directory}/config.yaml"]
    env = os.environ | {"KUBECONFIG": str(cluster.directory / "kubeconfig")}

    cluster.kubectl("apply", "--server-side", "--filename", crds)
    cluster.kubectl("wait", "--for=condition=Established", "--filename", crds)
    with (directory / "kueue.log").open("wb") as log, cluster.network():
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        yield
        # Kueue must be there to remove its finalizers.
        cluster.kubectl("delete", "workloads,localqueues", "--all", "--all-namespaces")
        cluster.kubectl("delete", "clusterqueues,resourceflavors,admissionchecks", "--all")
    finally:
        process.kill()
        process.wait()
        cluster.kubectl("delete", "--wait=false", "--filename", crds)
