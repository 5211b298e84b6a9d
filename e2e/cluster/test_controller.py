"""The controller: its replicas, its certificates, and what it passes between claims and nodes."""

import os
import secrets
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.kube.chart import NAMESPACE
from harness.kube.tenant import claim, pod
from harness.process import run, wait_for
from harness.servers.proxy import s3_error


def test_a_replica_takes_over_from_a_leader_that_froze(cluster, tenant, driver):
    first = wait_for("a leader", driver.leader)
    driver.signal(first, "SIGSTOP")
    try:
        tenant.apply(claim("data", "s3://bucket/", secret="absent"))
        tenant.wait_for_event("data", "InvalidSecret")  # With no pod, only the leader emits it.
        assert driver.leader()["metadata"]["name"] != first["metadata"]["name"]
    finally:
        driver.signal(first, "SIGCONT")


@pytest.mark.extended
def test_with_no_controller_only_a_first_mount_waits(tenant, driver, bucket):
    bucket.put("file", b"x")
    tenant.apply(claim("data", bucket.url()), pod("holder", "data", node=1))
    tenant.apply(claim("edited", bucket.url()), pod("reader", "edited", node=3))
    tenant.wait_for_pod("holder")
    tenant.wait_for_pod("reader")

    try:
        with tenant.submitting_pods("data"):
            driver.kubectl("scale", "deployment/warmset-controller", "--replicas=0")
            wait_for("the controller to go", lambda: not driver.pods("controller"))
        # With no webhook to refuse them, mistakes get in.
        tenant.apply(claim("url", "s3:/oops"), claim("spelling", bucket.url(), prewram="all"))
        tenant.apply(claim("edited", bucket.url("other/")), pod("fixed", "url", node=2))
        tenant.apply(pod("elsewhere", "data", node=2))
        driver.delete(driver.pods("plugin", node=1))  # The new plugin can only ask the sidecar.
        assert tenant.run(pod("beside", "data", 1, ["cat", "/data/file"])) == "x"
        assert tenant.get("pod", "elsewhere")["status"]["phase"] == "Pending"
    finally:
        driver.kubectl("scale", "deployment/warmset-controller", "--replicas=2")
    tenant.wait_for_pod("elsewhere")
    driver.wait_until_ready()

    tenant.wait_for_event("url", "InvalidClaim", "s3:/oops")
    tenant.wait_for_event("spelling", "InvalidClaim", 'did you mean "prewarm"?')
    tenant.wait_for_event("edited", "InvalidClaim", "source cannot be changed")
    events = tenant.get("events", "--field-selector=reason=InvalidClaim")["items"]
    assert {event["type"] for event in events} == {"Warning"}
    assert tenant.kubectl("exec", "reader", "--", "ls", "/data").stdout == "file\n"
    assert tenant.get("pod", "fixed")["status"]["phase"] == "Pending"
    tenant.apply(claim("url", bucket.url()))
    tenant.wait_for_pod("fixed")


@pytest.mark.extended
def test_certificates_are_renewed_on_both_sides_with_no_restart(cluster, tenant, driver, bucket):
    def processes():
        pods = driver.pods("controller", "plugin")
        return [p["status"]["containerStatuses"][0]["containerID"] for p in pods]

    replica = driver.pods("controller")[0]
    (plugin,) = driver.pods("plugin", node=3)
    published = cluster.get("configmap", "warmset-authority", "--namespace", NAMESPACE)
    context = ssl.create_default_context(cadata=published["data"]["ca.crt"])
    context.set_alpn_protocols(["h2"])

    def servers_certificate(port=9443):
        with cluster.network():
            plain = socket.create_connection((replica["status"]["podIP"], port))
        name = f"warmset-controller.{NAMESPACE}.svc"
        with context.wrap_socket(plain, server_hostname=name) as connection:
            return connection.getpeercert()["serialNumber"]

    def nodes_certificates():
        return driver.logs(plugin).count("issued a certificate")

    before, serial, issued = processes(), servers_certificate(), nodes_certificates()
    webhooks = servers_certificate(10250)
    wait_for("a new certificate at the controller", lambda: servers_certificate() != serial)
    wait_for("a new certificate at the webhook", lambda: servers_certificate(10250) != webhooks)
    wait_for("a new certificate at the node", lambda: nodes_certificates() > issued)

    bucket.put("file", b"x")
    tenant.apply(claim("data", bucket.url()))
    assert tenant.run(pod("job", "data", 3, ["cat", "/data/file"])) == "x"
    assert processes() == before


def test_a_mounted_volume_picks_up_secret_changes_and_reports_its_health(
    tenant, minio, bucket, cluster_proxy
):
    bucket.put("probe", b"asked about at every open")
    bucket.put("waited", b"for")
    bucket.put("z--z", b"x")

    def list_an_impossible_key(request):  # MinIO would not store it.
        reply = request.forward()
        return reply.with_body(reply.read().replace(b">z--z<", b">z//z<"))

    cluster_proxy.hook = list_an_impossible_key
    data = claim("data", bucket.url(), **{"always-fresh": "probe"})
    tenant.apply(data, pod("job", "data", node=3))
    tenant.wait_for_pod("job")
    tenant.wait_for_event("data", "KeysSkipped", "on node3", "z//z")

    cluster_proxy.hook = lambda request: s3_error(503, "SlowDown")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(tenant.kubectl, "exec", "job", "--", "cat", "/data/waited")
        try:
            tenant.wait_for_event("data", "VolumeFault", "on node3", "SlowDown")
        finally:
            cluster_proxy.hook = None
        assert read.result().stdout == "for"
    tenant.wait_for_event("data", "VolumeRecovered", "on node3")

    tenant.secret("keys", minio.credentials | {"AWS_ACCESS_KEY_ID": "rotated"})

    def signs_with_the_new_key():
        tenant.kubectl("exec", "job", "--", "timeout", "1", "cat", "/data/probe", check=False)
        return any("=rotated/" in r.headers["authorization"] for r in cluster_proxy.requests)

    wait_for("the new key to reach the node", signs_with_the_new_key)


def test_cache_corruption_is_reported_and_never_served(cluster, tenant, bucket):
    data = secrets.token_hex(1000)
    bucket.put("file", data.encode())
    tenant.apply(claim("data", bucket.url()), pod("job", "data", node=2))
    tenant.wait_for_pod("job")

    def read_from_server():
        script = "dd if=/data/file iflag=nocache count=0 status=none && cat /data/file"
        assert tenant.kubectl("exec", "job", "--", "sh", "-c", script).stdout == data

    def flip_a_byte():
        for path in (cluster.node_root(2) / "var/lib/warmset/cache").rglob("*"):
            if path.is_file() and (at := path.read_bytes().find(data.encode())) >= 0:
                with path.open("r+b", buffering=0) as file:
                    return os.pwrite(file.fileno(), b"!", at + 1000)
        return None

    def has_event():
        read_from_server()
        return any(
            "CacheDamaged: on node2" in e for e in tenant.events("PersistentVolumeClaim", "data")
        )

    read_from_server()
    wait_for("the file to reach the disk", flip_a_byte)
    wait_for("an Event", has_event)


def test_a_stream_needs_a_certificate_from_the_authority(cluster, driver, tmp_path):
    published = cluster.get("configmap", "warmset-authority", "--namespace", NAMESPACE)
    (tmp_path / "ca.crt").write_text(published["data"]["ca.crt"])
    key, certificate = str(tmp_path / "own.key"), str(tmp_path / "own.crt")
    names = ["-subj", "/CN=warmset", "-addext", "subjectAltName=DNS:node1.node.warmset.io"]
    run("openssl", "req", "-x509", "-nodes", "-keyout", key, "-out", certificate, *names)

    host = f"warmset-controller.{NAMESPACE}.svc:9443"
    address = driver.pods("controller")[0]["status"]["podIP"]
    sync = ["curl", "--silent", "--include", "--http2", "--noproxy", "*", "--max-time", "60"]
    sync += ["--cacert", str(tmp_path / "ca.crt"), "--resolve", f"{host}:{address}"]
    sync += ["--header", "content-type: application/grpc", "--header", "te: trailers"]
    sync += ["--data", "", f"https://{host}/warmset.cluster.v1.Controller/Sync"]

    assert "needs a node's certificate" in cluster.node_exec(0, *sync, check=False).stdout
    homemade = cluster.node_exec(0, *sync, "--key", key, "--cert", certificate, check=False)
    assert (homemade.returncode != 0, homemade.stdout) == (True, "")
