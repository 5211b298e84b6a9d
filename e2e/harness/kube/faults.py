"""Faults to inject into a Cluster, each for the length of a `with` block."""

import contextlib
import json
from collections.abc import Iterator

from harness.kube.cluster import BRIDGE_IP, Cluster

# What the control plane sends to pods, other than its replies as the API server.
TO_PODS = f"ip saddr {BRIDGE_IP} ip daddr 10.201.0.0/16 tcp dport < 32768"


@contextlib.contextmanager
def firewall(cluster: Cluster, node: int, match: str) -> Iterator[None]:
    """Resets the TCP connections that `match` selects, of the node and of its pods."""
    rule = f"{match} meta l4proto tcp reject with tcp reset"
    chains = "".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; {rule}; }}; "
        for hook in ("output", "forward")
    )
    cluster.node_exec(node, "nft", f"table ip fault {{ {chains} }}")
    try:
        yield
    finally:
        cluster.node_exec(node, "nft", "delete table ip fault")


@contextlib.contextmanager
def without(cluster: Cluster, name: str) -> Iterator[None]:
    """Deletes a cluster-scoped object of the release, such as "csidriver/NAME"."""
    saved = json.loads(cluster.kubectl("get", name, "--output=json").stdout)
    for key in "creationTimestamp", "generation", "resourceVersion", "uid":
        saved["metadata"].pop(key, None)
    for webhook in saved.get("webhooks", []):
        del webhook["clientConfig"]["caBundle"]  # The controller owns that field.
    cluster.kubectl("delete", name)
    try:
        yield
    finally:
        cluster.kubectl(
            "apply",
            "--server-side",
            "--field-manager=helm",
            "--filename=-",
            stdin=json.dumps(saved),
        )
