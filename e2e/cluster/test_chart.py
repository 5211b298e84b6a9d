"""The installed release: `helm test`, RBAC permissions, and the plain manifests."""

import json
import shutil

import pytest

from harness import docs
from harness.content import small_files
from harness.kube.chart import NAMESPACE
from harness.kube.images import provisioner_image, resizer_image, warmset_image
from harness.kube.manifests import PLAIN, render
from harness.kube.tenant import claim, pod
from harness.process import ROOT, wait_for

PAGE = "docs/kubernetes.md"


def test_helm_test_passes(cluster, driver):
    driver.wait_until_ready()
    command = docs.block(PAGE, "helm test").splitlines()[-1]
    output = docs.paste(f"{command} 2>&1", cluster.shell_environment("default"))
    assert "3 sidecars answer, and 3 have a cache" in output


def test_the_charts_test_reads_a_source_and_fails_when_it_should(chart, tenant, bucket):
    """Creates the test pod directly, since changing the release's values would need an upgrade."""
    bucket.seed({"a/file": 1234})
    values = {"image": chart.values["image"], "test": {"source": bucket.url(), "secret": "keys"}}

    def submit(name, **env):
        made = render(**values)["Pod/test"] | {"metadata": {"name": name}}
        made["spec"]["serviceAccountName"] = "job"
        for variable in made["spec"]["containers"][0]["env"]:
            variable["value"] = env.get(variable["name"], variable["value"])
        tenant.apply(made)

    submit("good")
    submit("bad", METRICS_PORT="9446")
    tenant.wait_for_pod("good", "Succeeded")
    assert "Read 1234 bytes through a claim" in tenant.kubectl("logs", "good").stdout
    with pytest.raises(RuntimeError, match="no answer from the sidecar"):
        tenant.wait_for_pod("bad", "Succeeded")


def test_each_service_account_has_only_the_documented_permissions(cluster):
    rights = {
        "controller get secrets": True,
        "controller list secrets": False,
        "controller patch secrets": False,
        "controller create pods": False,
        "controller delete pods": False,
        "controller delete persistentvolumeclaims": False,
        "plugin get secrets": False,
        "plugin get pods": False,
        "sidecar get secrets": False,
        "sidecar get configmaps": False,
    }

    def review(right):
        account, verb, resource = right.split()
        spec = {
            "user": f"system:serviceaccount:{NAMESPACE}:warmset-{account}",
            "resourceAttributes": {"namespace": NAMESPACE, "verb": verb, "resource": resource},
        }
        return {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": spec,
        }

    reviews = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(map(review, rights))})
    output = "--output=jsonpath={.status.allowed} "
    answers = cluster.kubectl("create", "--filename=-", output, stdin=reviews).stdout.split()
    assert dict(zip(rights, map(json.loads, answers), strict=True)) == rights


def test_the_api_server_accepts_the_plain_manifests(tenant):
    command = docs.block(PAGE, "kubectl apply -k").strip()
    env = tenant.cluster.shell_environment("default")
    output = docs.paste(f"{command} --dry-run=server", env)
    assert len(output.splitlines()) == PLAIN.read_text().count("\nkind: ")


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_the_plain_manifests_serve_a_claim(cluster, chart, driver, tenant, bucket, tmp_path):
    files = small_files(10)
    bucket.seed(files)
    directory = shutil.copytree(PLAIN.parent, tmp_path / PLAIN.parent.relative_to(ROOT))
    stock = "registry.k8s.io/sig-storage"
    images = {
        "localhost/warmset": warmset_image(),
        f"{stock}/csi-provisioner": provisioner_image(),
        f"{stock}/csi-resizer": resizer_image(),
    }
    config = render(config=chart.values["config"])["ConfigMap/config"]
    kustomization = {
        "resources": [PLAIN.name],
        "images": [
            {"name": name, "newName": image.values()["repository"], "newTag": image.values()["tag"]}
            for name, image in images.items()
        ],
        "patches": [{"patch": json.dumps(config)}],
    }
    (directory / "kustomization.yaml").write_text(json.dumps(kustomization))
    env = cluster.shell_environment("default")

    chart.uninstall()
    try:
        docs.paste(docs.block(PAGE, "kubectl apply -k"), env, tmp_path)
        tenant.apply(claim("data", bucket.url()), pod("job", "data", node=1))
        (epoch,) = tenant.train("train", "data", node=2)
        assert epoch.files == len(files)
    finally:
        tenant.kubectl("delete", "pods,pvc", "--all")
        wait_for("the volume to go", lambda: not cluster.get("pv")["items"])
        cluster.kubectl("delete", "--kustomize", str(directory), "--ignore-not-found")
        chart.install()
    driver.wait_until_ready()
