"""The chart's files, with no cluster."""

import json
import re

import pytest
import yaml

from harness import docs
from harness.kube.chart import CHART
from harness.kube.manifests import PLAIN, plain, render, template
from harness.process import ROOT, WARMSET, run

PROMTOOL = ROOT / "tools/promtool.sh"
ALERTS = CHART / "files/alerts.yaml"


def pod_of(workload):
    return workload["spec"]["template"]


def test_the_plain_manifests_are_current():
    assert PLAIN.read_text() == plain(), "run: ./dev run python -m harness.kube.manifests"


def test_every_value_is_described_and_in_the_schema():
    lines = (CHART / "values.yaml").read_text().splitlines()

    def is_described(key):
        above = "\n".join(lines[: key.start_mark.line])
        return re.search(r"# -- .*(\n *#.*)*\Z", above) is not None

    def check(mapping, schema, path):
        assert {key.value for key, _ in mapping.value} == schema["properties"].keys() - {"global"}
        for key, value in mapping.value:
            if not is_described(key):
                assert isinstance(value, yaml.MappingNode), f"{path}{key.value} is not described"
                check(value, schema["properties"][key.value], f"{path}{key.value}.")

    check(
        yaml.compose("\n".join(lines)), json.loads((CHART / "values.schema.json").read_text()), ""
    )


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("sidecar.resource.limits.cpu=1", "resource"),
        ("controller.leaseSeconds=2", "leaseSeconds"),
        ("plugin.abortAfter=600", "abortAfter"),
        ("nodes.upgradeAtOnce=0%", "upgradeAtOnce"),
        ("nodes.kubeletDir=kubelet", "kubeletDir"),
        ("nodes.nodeSelector.gpu=true", "gpu"),
        ("config.tiers.name=ssd", "tiers"),
        ("metrics.port=9444", "must differ from peers.port"),
        ("controller.hostNetwork=true,controller.webhookPort=10250", "kubelet has that port"),
        ("controller.webhookPort=9443", "must all differ"),
        ("nodes.stateKeepFree=lots", "stateKeepFree"),
        ("metrics.enabled=false,metrics.podMonitor.enabled=true", "needs metrics.enabled"),
    ],
)
def test_a_wrong_value_is_refused_by_name(setting, words):
    result = template(f"--set={setting}", check=False)
    assert result.returncode != 0
    assert words in result.stderr


def test_values_that_were_reused_from_the_first_release_are_enough():
    """After `helm upgrade --reuse-values`, the values that are new since then are missing."""
    new = "openshift seLinux kueue nodes.stateKeepFree nodes.affinity controller.affinity"
    new += " controller.webhookPort controller.hostNetwork"
    missing = ",".join(f"{name}=null" for name in new.split())
    output = template(f"--set={missing},sidecar.graceSeconds=25").stdout
    assert "--webhook-listen=[::]:10250" in output
    assert "--state-keep-free=0" in output
    assert "--grace=25s" in output


@pytest.mark.parametrize("platform", ["GKE", "EKS", "AKS", "OpenShift", "Talos"])
def test_a_platforms_values_are_valid_as_written(platform, tmp_path):
    section = (ROOT / "docs/platforms.md").read_text().partition(f"\n## {platform}\n")[2]
    objects = render(**yaml.safe_load(section.split("```")[1].removeprefix("yaml")))
    (tmp_path / "config.yaml").write_text(objects["ConfigMap/config"]["data"]["config.yaml"])
    assert run(WARMSET, "check-config", tmp_path / "config.yaml", check=False).returncode == 0


def test_on_openshift_every_pod_has_an_scc_that_admits_it():
    """By the rules of restricted-v2, which any service account may use."""
    detected = template("--api-versions=security.openshift.io/v1").stdout
    assert detected == template(openshift=True).stdout
    objects = render(openshift=True)
    binding = objects["RoleBinding/privileged"]
    assert binding["roleRef"]["name"] == "system:openshift:scc:privileged"
    privileged = {subject["name"] for subject in binding["subjects"]}
    kinds = "Deployment", "DaemonSet", "Job", "Pod"
    specs = [
        (o if o["kind"] == "Pod" else pod_of(o))["spec"]
        for o in objects.values()
        if o["kind"] in kinds
    ]
    restricted = [spec for spec in specs if spec.get("serviceAccountName") not in privileged]
    assert len(specs) - len(restricted) == 2
    allowed_volumes = {
        "name",
        "configMap",
        "downwardAPI",
        "emptyDir",
        "ephemeral",
        "projected",
        "secret",
    }
    for spec in restricted:
        assert not {"hostNetwork", "hostPID", "securityContext"} & spec.keys()
        assert all(volume.keys() <= allowed_volumes for volume in spec.get("volumes", []))
        for container in spec["containers"]:
            assert container["securityContext"] == {
                "runAsNonRoot": True,
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            }

    (labels,) = (o["metadata"]["labels"] for o in objects.values() if o["kind"] == "CSIDriver")
    assert labels["security.openshift.io/csi-ephemeral-volume-profile"] == "restricted"
    (sidecar,) = pod_of(objects["DaemonSet/sidecar"])["spec"]["containers"]
    assert sidecar["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
    (plugin,) = pod_of(objects["DaemonSet/plugin"])["spec"]["containers"]
    assert "--selinux-context=system_u:object_r:container_file_t:s0" in plugin["args"]


def test_on_openshift_a_controller_may_use_the_hosts_network_only_if_it_needs_to():
    assert "RoleBinding/host-network" not in render(openshift=True)
    objects = render(openshift=True, controller={"hostNetwork": True})
    binding, spec = (
        objects["RoleBinding/host-network"],
        pod_of(objects["Deployment/controller"])["spec"],
    )
    assert binding["roleRef"]["name"] == "system:openshift:scc:hostnetwork-v2"
    assert [subject["name"] for subject in binding["subjects"]] == [spec["serviceAccountName"]]
    assert spec["hostNetwork"]


def test_bottlerockets_values_set_its_type_and_no_mount_context():
    page = (ROOT / "docs/platforms.md").read_text()
    objects = render(
        **yaml.safe_load(re.search(r"`(seLinux: \{.*?)`", page, re.S)[1].replace("\n", " "))
    )
    (sidecar,) = pod_of(objects["DaemonSet/sidecar"])["spec"]["containers"]
    assert sidecar["securityContext"]["seLinuxOptions"] == {"type": "super_t"}
    (plugin,) = pod_of(objects["DaemonSet/plugin"])["spec"]["containers"]
    assert not re.search(r"--selinux-context=\w", " ".join(plugin["args"]))


def test_only_a_writable_share_is_mounted_for_writing():
    def sidecar(*origins):
        (container,) = pod_of(render(config={"origins": origins})["DaemonSet/sidecar"])["spec"][
            "containers"
        ]
        shares = [m for m in container["volumeMounts"] if m["name"].startswith("share")]
        capabilities = container["securityContext"]["capabilities"].get("add", [])
        return {m["mountPath"]: m["readOnly"] for m in shares}, capabilities

    archive = {"prefix": "file:///srv/archive/", "writable": False}
    assert sidecar(archive, {"prefix": "s3://", "writable": True}) == (
        {"/srv": True},
        ["DAC_OVERRIDE"],
    )
    assert sidecar(archive, {"prefix": "file:///mnt/results/", "writable": True}) == (
        {"/srv": True, "/mnt": False},
        ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"],
    )


def test_an_administrators_labels_reach_every_pod_and_break_no_selector():
    labels = {"team": 'a: "b"', "app.kubernetes.io/name": "other"}
    objects = render(podLabels=labels, podAnnotations={"sidecar.istio.io/inject": "false"})
    for name in "Deployment/controller", "DaemonSet/plugin", "DaemonSet/sidecar":
        metadata = pod_of(objects[name])["metadata"]
        assert metadata["labels"]["team"] == labels["team"]
        assert metadata["annotations"]["sidecar.istio.io/inject"] == "false"
        assert (
            objects[name]["spec"]["selector"]["matchLabels"].items() <= metadata["labels"].items()
        )


def test_the_network_policies_admit_each_caller_and_no_other():
    scraper = {"podSelector": {"matchLabels": {"app": "prometheus"}}}
    objects = render(networkPolicy={"enabled": True, "metricsFrom": [scraper]})
    workloads = "Deployment/controller", "DaemonSet/plugin", "DaemonSet/sidecar"
    pods = {name.partition("/")[2]: pod_of(objects[name]) for name in workloads}
    labels = {name: pod["metadata"]["labels"] for name, pod in pods.items()}
    labels |= {"test": objects["Pod/test"]["metadata"]["labels"], "stranger": {}}
    labels |= {"prometheus": {"app": "prometheus"}}

    def selected(peer):
        wanted = peer["podSelector"].get("matchLabels", {}).items()
        return {name for name, has in labels.items() if wanted <= has.items()}

    callers = {}
    for name, pod in pods.items():
        policy = objects[f"NetworkPolicy/{name}"]["spec"]
        assert selected(policy) == {name}
        rules = {rule["ports"][0]["port"]: rule for rule in policy.get("ingress", [])}
        assert rules.keys() == {p["name"] for p in pod["spec"]["containers"][0].get("ports", [])}
        for port, rule in rules.items():
            callers[port] = set().union(*map(selected, rule.get("from", [{"podSelector": {}}])))
    assert callers == {
        "nodes": {"plugin"},
        "webhook": set(labels),
        "peers": {"sidecar"},
        "metrics": {"prometheus", "test"},
        "driver-metrics": {"prometheus"},
    }


def test_the_monitoring_objects_match_the_files_and_select_the_sidecar():
    objects = render(**yaml.safe_load(docs.block("docs/monitoring.md", "podMonitor")))
    assert objects["PrometheusRule/alerts"]["spec"] == yaml.safe_load(ALERTS.read_text())
    dashboard = objects["ConfigMap/dashboard"]["data"]["warmset.json"]
    assert dashboard == (CHART / "files/dashboard.json").read_text()

    monitor, sidecar = objects["PodMonitor/metrics"], pod_of(objects["DaemonSet/sidecar"])
    assert monitor["metadata"]["labels"]["release"] == "kube-prometheus-stack"
    assert monitor["spec"]["selector"] == objects["DaemonSet/sidecar"]["spec"]["selector"]
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["port"] in [port["name"] for port in sidecar["spec"]["containers"][0]["ports"]]
    assert [rule["targetLabel"] for rule in endpoint["relabelings"]] == ["job", "node"]


def test_every_alert_is_valid_tested_and_documented():
    tests = CHART / "files/alerts_test.yaml"
    run(PROMTOOL, "check", "rules", ALERTS)
    run(PROMTOOL, "test", "rules", tests)
    alerts = {rule["alert"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
    cases = [
        c for test in yaml.safe_load(tests.read_text())["tests"] for c in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == alerts
    assert set(re.findall(r"`(Warmset\w+)`", (ROOT / "docs/monitoring.md").read_text())) == alerts


@pytest.mark.parametrize("example", ["hdfs", "lustre"])
def test_an_examples_values_are_valid_as_written(example, tmp_path):
    objects = render(**yaml.safe_load((ROOT / f"examples/{example}/values.yaml").read_text()))
    (tmp_path / "config.yaml").write_text(objects["ConfigMap/config"]["data"]["config.yaml"])
    assert run(WARMSET, "check-config", tmp_path / "config.yaml", check=False).returncode == 0
