"""The test cluster itself."""

import pytest

from harness.process import wait_for


@pytest.mark.extended
def test_services_outlive_a_full_sync_of_kube_proxy(bare_cluster):
    """kube-proxy reads its rules back and corrects them when it starts, and then every hour."""
    api_server = bare_cluster.kubectl("get", "service/kubernetes", "-ojsonpath={.spec.clusterIP}")
    bare_cluster.node_exec(1, "sh", "-c", "kill -KILL $(cat /run/kube-proxy.pid)")
    # Only the next kube-proxy sees this Service, so its rule shows that the sync is over.
    bare_cluster.kubectl("create", "service", "clusterip", "after-restart", "--tcp=80")
    try:
        wait_for(
            "a sync",
            lambda: "after-restart" in bare_cluster.node_exec(1, "nft", "list", "ruleset").stdout,
        )
        connect = f": </dev/tcp/{api_server.stdout}/443"
        bare_cluster.node_exec(1, "timeout", "10", "bash", "-c", connect)
    finally:
        bare_cluster.kubectl("delete", "service", "after-restart")
