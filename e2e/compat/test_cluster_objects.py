"""On a cluster, today's driver serves a volume of commit c08ba6e and writes the same names."""

import json

import yaml

from compat.names import NAMES, missing_fields
from compat.saved_state import FIXTURES, VOLUME_BUCKET
from harness import docs
from harness.content import small_files
from harness.kube.chart import NAMESPACE
from harness.kube.plugin import Plugin
from harness.kube.tenant import claim, pod
from harness.kube.warmth import Dataset
from harness.process import WARMSET, wait_for


def test_a_persistent_volume_is_mounted_and_deleted(cluster, tenant, minio):
    files = small_files(10)
    docs.bucket(minio, VOLUME_BUCKET).seed(files, "images/")
    text = (FIXTURES / "volume.yaml").read_text()
    old_namespace = yaml.safe_load(text)["spec"]["claimRef"]["namespace"]
    volume = yaml.safe_load(text.replace(old_namespace, tenant.namespace))
    # As in a restore from a backup: the API server assigns these again.
    for reference in volume["metadata"], volume["spec"]["claimRef"]:
        del reference["uid"], reference["resourceVersion"]
    name = volume["metadata"]["name"]
    bound = claim("data", f"s3://{VOLUME_BUCKET}/images/")
    bound["spec"]["volumeName"] = name
    tenant.apply(volume, bound)

    (epoch,) = tenant.train("job", "data", node=1)
    assert (epoch.files, tenant.volume("data")) == (len(files), name)

    tenant.kubectl("delete", "pods,pvc", "--all")
    cluster.kubectl("wait", f"pv/{name}", "--for=delete", "--timeout=120s")


def test_annotations_labels_events_and_json(cluster, tenant, bucket, tmp_path):
    def reasons(name):
        return {event.partition(":")[0] for event in tenant.events("PersistentVolumeClaim", name)}

    bucket.seed(small_files(10))
    on_node1 = {"prewarm": "all", "prewarm-nodes": "kubernetes.io/hostname=node1"}
    tenant.apply(claim("data", bucket.url(), **on_node1), pod("job", "data", node=1))
    Dataset(tenant, "data").wait_for("Warm")
    tenant.wait_for_pod("job")
    wait_for("the Event Warm", lambda: "Warm" in reasons("data"))

    annotations = tenant.get("pvc", "data")["metadata"]["annotations"]
    node = cluster.get("node", "node1")["metadata"]
    lease = cluster.get("lease", "warmset-controller", "--namespace", NAMESPACE)["metadata"]
    written = {
        "claim annotations": annotations,
        "node annotations": node["annotations"],
        "node labels": node["labels"],
        "lease annotations": lease["annotations"],
    }
    for place, expected in NAMES["written"].items():
        keys = {*written[place], *(key.rpartition("/")[0] + "/" for key in written[place])}
        assert set(expected) - keys == set(), place

    flags = f"--kubeconfig={cluster.directory / 'kubeconfig'}", f"--namespace={tenant.namespace}"
    plugin = Plugin(tmp_path, *flags)
    plugin.env["PATH"] = f"{WARMSET.parent}:{plugin.env['PATH']}"
    outputs = {
        "status.warmset.io/detail": json.loads(annotations["status.warmset.io/detail"]),
        "kubectl warmset status": plugin.json("status"),
        "kubectl warmset status NAME": plugin.json("status", "data"),
    }
    tenant.apply(claim("broken", bucket.url(), secret="missing", prewarm="all"))
    wait_for("its Events", lambda: {"InvalidSecret", "PrewarmFailed"} <= reasons("broken"))
    plugin.wait_for_problem("WrongSecret", "pvc/broken")
    outputs["kubectl warmset doctor"] = plugin.json("doctor", "pvc/broken", exits=3)
    for name, output in outputs.items():
        assert missing_fields(NAMES["json"][name], output) == [], name
