"""`scratch` on a cluster: each pod has a writable layer of its own."""

import os

import pytest

from harness.kube.tenant import claim, inline_pod, pod
from harness.kube.warmth import Dataset
from harness.process import run, wait_for
from harness.workloads import frameworks
from harness.workloads.reading import read_tree

NODE = 1


def shell(tenant, name, script):
    result = tenant.kubectl("exec", name, "--", "sh", "-ec", f"cd /data; {script}", check=False)
    return (result.stdout + result.stderr).split()


def layers(cluster):
    return list(cluster.node_root(NODE).glob("var/lib/warmset/**/.scratch-*"))


def test_layers_are_private_outlive_the_driver_and_end_with_their_pods(
    cluster, tenant, driver, bucket, cluster_proxy
):
    bucket.put("file", b"origin\n")
    viewer = pod("viewer", "data", NODE)
    viewer["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"] = True
    writers = [pod(name, "data", NODE) for name in ("first", "second")]
    writers += [inline_pod(name, bucket.url(), NODE, scratch="8Mi") for name in ("third", "fourth")]
    names = [writer["metadata"]["name"] for writer in writers]
    tenant.apply(claim("data", bucket.url(), scratch="8Mi"), viewer, *writers)
    for name in names:
        tenant.wait_for_pod(name)
        assert shell(tenant, name, f"echo {name} >>file; mkdir {name}") == []
    tenant.wait_for_pod("viewer")
    assert "Read-only" in shell(tenant, "viewer", "cat file; touch new")
    assert len(layers(cluster)) == len(names)

    driver.kill_sidecar(NODE)
    driver.wait_until_ready()
    driver.delete(driver.pods("sidecar", "plugin", node=NODE))
    driver.wait_until_ready()
    bucket.put("later", b"x")
    Dataset(tenant, "data").annotate(refresh_now="1")
    wait_for("the refresh", lambda: "later" in shell(tenant, "second", "ls"))
    for name in names:
        script = "dd if=file iflag=direct status=none; ls -d */"
        assert shell(tenant, name, script) == ["origin", name, f"{name}/"]
    assert "space" in shell(tenant, "first", "head -c 9M /dev/zero >big")
    assert {r.method for r in cluster_proxy.requests if r.bucket == bucket.name} <= {"GET", "HEAD"}

    tenant.kubectl("delete", "pod", "first", "third")
    wait_for("two layers to be erased", lambda: len(layers(cluster)) == 2)
    assert tenant.run(pod("first", "data", NODE, ["cat", "/data/file"])).split() == ["origin"]
    tenant.kubectl("delete", "pods", "--all")
    wait_for("all layers to be erased", lambda: not layers(cluster))


@pytest.mark.extended
@pytest.mark.timeout(1800)
def test_a_user_maps_a_hugging_face_dataset_in_a_pods_volume(tenant, bucket, tmp_path):
    run(*frameworks.command("dataset_map.py", "save", tmp_path / "saved"), timeout=600)
    saved = read_tree(tmp_path / "saved")
    for name, data in saved.items():
        bucket.put(name, data)
    tenant.apply(claim("data", bucket.url(), scratch="1Gi"))
    job, other = (tenant.start(name, "data", NODE) for name in ("job", "other"))
    mapped = run(*frameworks.command("dataset_map.py", "map", job, 1000), timeout=600)
    assert mapped.stdout.split() == [str(10_000 * 9_999)]
    assert shell(tenant, "job", "stat --format=%u cache-*.arrow") == ["1000"]
    assert sorted(os.listdir(other)) == sorted(saved)
