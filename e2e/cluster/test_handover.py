"""Whatever happens to warmset's pods, a running job's reads pause and do not fail."""

import time

import pytest

from harness.kube.driver import is_ready
from harness.kube.images import reader_image, warmset_image
from harness.kube.tenant import Readers, Tenant, claim, pod
from harness.process import wait_for
from harness.workloads import verifier

NODE = 1


@pytest.fixture(scope="module")
def team(bare_cluster, chart, minio):
    """Has the claims "data" and "spare"."""
    bucket = minio.bucket()
    bucket.seed(verifier.FILES)
    tenant = Tenant(bare_cluster, minio.credentials)
    tenant.apply(claim("data", bucket.url()), claim("spare", bucket.url()))
    yield tenant
    tenant.delete_namespace()


@pytest.fixture(scope="module")
def job(team):
    return Readers(team, "job", "data", NODE)


@pytest.fixture
def readers(job, driver):
    """The same job, on the same descriptors, for every test."""
    began = time.time()
    yield job
    print(f"longest pause: {job.longest_pause(began) * 1000:.0f} ms")


def wait_for_recovery(driver, readers):
    driver.wait_until_ready()
    readers.wait_for_progress()


@pytest.mark.parametrize(
    "components", ["sidecar", "plugin", "controller", "sidecar,plugin,controller"]
)
def test_reads_continue_when_driver_pods_are_deleted(driver, readers, components):
    driver.delete(driver.pods(components))
    wait_for_recovery(driver, readers)


@pytest.mark.extended
def test_a_new_sidecar_evicts_no_job_from_a_full_node(cluster, team, driver, readers):
    on_node = cluster.get("pods", "-A", f"--field-selector=spec.nodeName=node{NODE}")["items"]
    running = [p for p in on_node if p["status"]["phase"] == "Running"]
    containers = [c for p in running for c in p["spec"]["containers"]]
    taken = sum(int(c["resources"].get("requests", {}).get("cpu", "0m")[:-1]) for c in containers)
    cpus = int(cluster.get("node", f"node{NODE}")["status"]["allocatable"]["cpu"])
    filler = pod("filler", "data", NODE)
    filler["spec"]["containers"][0]["resources"] = {"requests": {"cpu": f"{cpus * 1000 - taken}m"}}
    team.apply(filler)
    team.wait_for_pod("filler")

    driver.delete(driver.pods("sidecar", node=NODE))
    wait_for_recovery(driver, readers)
    assert is_ready(team.get("pod", "filler"))
    team.kubectl("delete", "pod", "filler")


@pytest.mark.extended
def test_an_upgrade_to_another_image_and_back(cluster, chart, team, driver, readers):
    image = warmset_image("b")
    cluster.load(image)
    disk = cluster.node_root(NODE) / "mnt/nvme0"  # The other nodes have none.
    disk.mkdir(exist_ok=True)
    tiers = [{"name": "ssd", "paths": ["/mnt/nvme*"], "size": "1Gi"}]
    began = time.time()
    with team.submitting_pods("data"):
        chart.install(
            image=image.values(),
            config=chart.values["config"] | {"tiers": tiers},
            # So that requests are handed over between the two replay modes, in both directions.
            sidecar=chart.values["sidecar"] | {"replay": "own"},
        )
        wait_for_recovery(driver, readers)
    print(f"longest pause in the upgrade: {readers.longest_pause(began) * 1000:.0f} ms")
    pods = driver.pods("controller", "plugin", "sidecar")
    assert {p["spec"]["containers"][0]["image"] for p in pods} == {image.name}
    assert any(disk.iterdir())
    (epoch,) = team.train("diskless", "data", node=2)
    assert epoch.files == len(verifier.FILES)

    driver.kill_sidecar(NODE)
    wait_for_recovery(driver, readers)
    with team.submitting_pods("data"):
        chart.install()
        wait_for_recovery(driver, readers)
    # The API server still trusts the webhook.
    assert "warm.warmset.io/" in team.submit(pod("probe", "data", NODE), "--dry-run=server").stdout


@pytest.mark.parametrize("seconds", [3, pytest.param(90, marks=pytest.mark.soak)])
def test_reads_wait_while_no_sidecar_can_start(driver, readers, seconds):
    with driver.node_pods_blocked():
        driver.kill_sidecar(NODE)
        killed = time.time()
        time.sleep(seconds)
        # This also shows that none of them is served by the page cache.
        assert [readers.passes(pattern, killed + 1) for pattern in verifier.PATTERNS] == [
            [],
            [],
            [],
        ]
    wait_for_recovery(driver, readers)


@pytest.mark.extended
def test_mounts_survive_deleting_plugin_and_sidecar_with_no_replacement(driver, readers):
    with driver.node_pods_blocked():
        (sidecar,) = driver.pods("sidecar", node=NODE)
        driver.delete([sidecar], "--wait=false")
        time.sleep(2)  # For kubelet to pass on the signal.
        driver.delete(driver.pods("plugin", node=NODE), "--wait=false")
        wait_for("one of them to go", lambda: len(driver.pods("sidecar,plugin", node=NODE)) == 1)
    wait_for_recovery(driver, readers)


@pytest.mark.extended
def test_a_sidecar_with_no_plugin_serves_past_its_grace_period(chart, driver, readers):
    with driver.node_pods_blocked():
        driver.delete(driver.pods("plugin", node=NODE))
        driver.delete(driver.pods("sidecar", node=NODE), "--wait=false")
        time.sleep(chart.values["sidecar"]["graceSeconds"] + 7)
        readers.wait_for_progress()
    wait_for_recovery(driver, readers)


@pytest.mark.extended
@pytest.mark.parametrize("rounds", [2, pytest.param(20, marks=pytest.mark.soak)])
@pytest.mark.timeout(900)
def test_kills_of_the_sidecar_between_restarts_of_the_container(cluster, team, driver, rounds):
    readers = Readers(team, f"restarted-{rounds}", "data", NODE)
    volume = team.volume("data")
    mounts = driver.mounts(NODE, volume)
    # A new name for the image restarts the container with no backoff, which kubelet keeps by name.
    images = [f"localhost/reader:round-{number}" for number in range(rounds)]
    tag = ["ctr", "--namespace=k8s.io", "images", "tag", "--force", reader_image().name]
    cluster.node_exec(NODE, *tag, *images)

    def restarts():
        return team.get("pod", readers.name)["status"]["containerStatuses"][0]["restartCount"]

    for done in range(rounds):
        driver.kill_sidecar(NODE)
        team.kubectl("set", "image", f"pod/{readers.name}", f"job={images[done]}")
        wait_for("the container to restart", lambda done=done: restarts() > done)
        wait_for_recovery(driver, readers)
    assert restarts() == rounds
    assert sorted(driver.mounts(NODE, volume)) == sorted(mounts)
    team.kubectl("delete", "pod", readers.name)


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGSTOP"])
def test_a_pod_is_deleted_while_the_server_is_dead_or_frozen(team, driver, signal):
    name = signal.lower()
    team.apply(pod(name, "spare", node=2))
    team.wait_for_pod(name)
    team.kubectl("exec", name, "--", "cat", "/data/sub/same.bin")
    volume = team.volume("spare")
    with driver.node_pods_blocked():
        (sidecar,) = driver.pods("sidecar", node=2)
        driver.kill_sidecar(2) if signal == "SIGKILL" else driver.signal(sidecar, signal)
        try:
            team.kubectl("delete", "pod", name, "--timeout=60s")
            wait_for("the volume to be unmounted", lambda: not driver.mounts(2, volume))
        finally:
            if signal == "SIGSTOP":
                driver.signal(sidecar, "SIGCONT")
    driver.wait_until_ready()
