"""What the webhook does to pods and claims, as kubectl sees it.

Upgrades and an absent controller are covered where those happen anyway: in test_handover.py
and test_controller.py.
"""

import json

from harness.kube.tenant import claim, pod
from harness.process import wait_for

SOURCE = "s3://never-read/set/"
STATE = "status.warmset.io/state"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def admit(tenant, made):
    """Returns the object as the API server would store it."""
    result = tenant.submit(made, "--dry-run=server")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(result):
    assert result.returncode != 0
    return result.stderr


def annotated(made, **options):
    made["metadata"]["annotations"] = {f"warmset.io/{key}": text for key, text in options.items()}
    return made


def thresholds(admitted):
    terms = admitted["spec"].get("affinity", {}).get("nodeAffinity", {}).get(PREFERRED, [])
    tests = [term["preference"]["matchExpressions"][0] for term in terms]
    return [int(t["values"][0]) for t in tests if t["key"].startswith("warm.warmset.io/")]


def test_the_webhook_rejects_invalid_annotations(tenant):
    tenant.apply(claim("data", SOURCE))
    for annotation, words in {
        "prewram=all": 'unknown key "prewram"; did you mean "prewarm"?',
        "prewarm=alll": 'did you mean "all"?',
        "placement=requier": 'did you mean "require"?',
        "source=s3://other/": "source cannot be changed",
        "source-": "source: it is missing",
    }.items():
        command = ["annotate", "--overwrite", "pvc", "data", f"warmset.io/{annotation}"]
        assert words in refusal(tenant.kubectl(*command, check=False))
    assert "s3:/oops" in refusal(tenant.submit(claim("url", "s3:/oops")))
    assert "hdfs://prod" in refusal(tenant.submit(claim("origin", "hdfs://prod/set")))
    misspelt = annotated(pod("job", "data", node=1), placment="wait")
    assert 'did you mean "placement"?' in refusal(tenant.submit(misspelt))


def test_a_new_request_never_shows_an_old_state(tenant):
    def state_after(*annotations):
        command = ["annotate", "--overwrite", "pvc", "data", *annotations, "--output=json"]
        return json.loads(tenant.kubectl(*command).stdout)["metadata"]["annotations"][STATE]

    copied = claim("data", SOURCE)
    copied["metadata"]["annotations"][STATE] = "Warm"
    assert STATE not in json.loads(tenant.submit(copied).stdout)["metadata"]["annotations"]
    assert state_after(f"{STATE}=Warm", "warmset.io/prewarm=metadata") == "Listing"
    assert state_after(f"{STATE}=Warm", "warmset.io/prewarm=all") == "Warming"
    assert state_after(f"{STATE}=Warm", "warmset.io/prewarm-") == "Cold"


def test_pod_mutation_is_idempotent_and_keeps_the_pods_own_affinity(tenant):
    zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["nowhere"]}]}
    own = {REQUIRED: {"nodeSelectorTerms": [zone]}, PREFERRED: [{"weight": 7, "preference": zone}]}
    made = pod("job", "data", node=1, affinity={"nodeAffinity": own})
    tenant.apply(claim("data", SOURCE))

    once = admit(tenant, annotated(made, placement="wait"))
    assert thresholds(once) == list(range(0, 100, 10))
    assert once["spec"]["schedulingGates"] == [{"name": "warmset.io/wait"}]
    affinity = once["spec"]["affinity"]["nodeAffinity"]
    assert (affinity[REQUIRED], affinity[PREFERRED][0]) == (own[REQUIRED], own[PREFERRED][0])
    assert admit(tenant, made | {"spec": once["spec"]})["spec"] == once["spec"]

    tenant.apply(annotated(made, placement="none"))
    tenant.kubectl("annotate", "--overwrite", "pod", "job", "warmset.io/placement=prefer")
    assert tenant.get("pod", "job")["spec"]["affinity"] == {"nodeAffinity": own}


def test_only_unscheduled_pods_with_our_claims_are_changed(tenant):
    foreign = claim("foreign", "not a URL")
    foreign["spec"]["storageClassName"] = "other"
    ours = claim("data", SOURCE)
    tenant.apply(foreign, ours)
    for made in (
        pod("job", "foreign", node=1),
        pod("job", "absent", node=1),
        pod("job", "data", node=1, nodeName="node1"),
        pod("job", "data", node=1, volumes=[{"name": "data", "emptyDir": {}}]),
    ):
        assert "affinity" not in admit(tenant, made)["spec"]

    template = {"metadata": {"annotations": ours["metadata"]["annotations"]}, "spec": ours["spec"]}
    volume = {"name": "data", "ephemeral": {"volumeClaimTemplate": template}}
    assert len(thresholds(admit(tenant, pod("job", "", node=1, volumes=[volume])))) == 10


def test_a_removed_ca_bundle_is_restored(cluster, tenant):
    tenant.apply(claim("data", SOURCE))
    loss = json.dumps([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}])
    name = "mutatingwebhookconfiguration/warmset-webhook"
    before = cluster.get(name)["webhooks"]
    cluster.kubectl("patch", name, "--type=json", f"--patch={loss}")
    wait_for("the caBundle", lambda: cluster.get(name)["webhooks"] == before)
    wait_for("pods to be placed", lambda: thresholds(admit(tenant, pod("job", "data", node=1))))
