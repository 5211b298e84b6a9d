"""A real Prometheus on the real cluster, set up as docs/monitoring.md says."""

import json
import re

import pytest
import yaml

from harness import docs
from harness.content import small_files
from harness.kube.chart import CHART
from harness.kube.cluster import NODES
from harness.kube.prometheus import Prometheus
from harness.kube.tenant import claim, pod
from harness.kube.warmth import Dataset
from harness.process import ROOT, run, wait_for

PAGE = "docs/monitoring.md"
METRIC = re.compile(r"\bwarmset_\w+")


@pytest.fixture
def prometheus(cluster, tmp_path):
    jobs = yaml.safe_load(docs.block(PAGE, "job_name"))
    server = Prometheus(cluster, tmp_path, jobs, CHART / "files/alerts.yaml")
    server.start()
    yield server
    server.stop()


def dashboard_queries(**variables):
    """As Grafana would send them, by their panel's title."""
    text = (CHART / "files/dashboard.json").read_text()
    dashboard = json.loads(docs.substitute(text, {f"${k}": v for k, v in variables.items()}))
    queries = [(p["title"], t["expr"]) for p in dashboard["panels"] for t in p.get("targets", [])]
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            # The series that have that label.
            queries.append((variable["name"], f"{found[1]} unless on ({found[2]}) vector(0)"))
    return queries


def test_prometheus_sees_what_happened_and_fills_the_dashboard(prometheus, tenant, bucket):
    files = small_files(50) | {"large": 3 << 20}
    size = sum(files.values())
    bucket.seed(files)
    on_node1 = {"prewarm": "all", "prewarm-nodes": "kubernetes.io/hostname=node1"}
    tenant.apply(claim("data", bucket.url(), **on_node1))
    Dataset(tenant, "data").wait_for("Warm")
    tenant.apply(pod("job", "data", node=2))
    tenant.wait_for_pod("job")

    def of_claim(metric, node, more=""):
        labels = f'claim_namespace="{tenant.namespace}", claim="data", node="node{node}", {more}'
        return sum(prometheus.values(f"warmset_{metric}{{{labels}}}"))

    # A rate needs a sample from before the reads.
    wait_for("a scrape of the mount", lambda: of_claim("volume_mounted", 2))
    read = ["python3", "-m", "harness.epochs", "/data", "3", "--uncached"]
    tenant.kubectl("exec", "job", "--", *read)
    wait_for("all reads", lambda: of_claim("read_duration_seconds_count", 2) >= 3 * len(files))
    wait_for("the cached bytes", lambda: of_claim("cached_bytes", 2) == size)
    wait_for("hits", lambda: of_claim("read_bytes_total", 2, 'from="cache"') >= size)

    assert of_claim("read_bytes_total", 1, 'from="origin"') >= size
    assert of_claim("read_bytes_total", 2, 'from="peer"') > 0
    waited = of_claim("read_wait_seconds_total", 2)
    assert 0 < waited < of_claim("read_duration_seconds_sum", 2)
    assert of_claim("prewarm_loaded_bytes", 1) == of_claim("dataset_bytes", 1) == size
    assert of_claim("prewarm_state", 1, 'state="done"') == 1
    assert prometheus.values('max by (node) (up{job="warmset"})') == [1] * len(NODES)
    wait_for("every plugin", lambda: prometheus.values("sum(warmset_plugin_sidecar_up)") == [3])
    wait_for("a leader", lambda: prometheus.values("sum(warmset_controller_leader)") == [1])
    wait_for("the claim", lambda: any(prometheus.values('warmset_controller_claims{state="Warm"}')))

    ranges = {"__rate_interval": "5m", "__range": "5m"}
    for node, namespace, name in (".*", ".*", ".*"), ("(node1|node2)", tenant.namespace, "data"):
        queries = dashboard_queries(node=node, namespace=namespace, claim=name, **ranges)
        assert len(queries) > 20
        assert [title for title, query in queries if not prometheus.values(query)] == []

    (group,) = prometheus.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}

    by_hand = tenant.paste(docs.block(PAGE, "--raw"))
    run(ROOT / "tools/promtool.sh", "check", "metrics", stdin=by_hand)
    served = set(re.findall(r"^# TYPE (\w+)", by_hand, re.M))
    of_driver = prometheus.api("label/__name__/values", **{"match[]": '{job="warmset-driver"}'})
    served |= {name for name in of_driver if METRIC.fullmatch(name)}
    assert set(METRIC.findall((ROOT / PAGE).read_text())) == served
    assert set(METRIC.findall((CHART / "files/alerts.yaml").read_text())) <= served
