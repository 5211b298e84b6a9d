"""Runs examples/README.md and manifests/. That page lists what the test substitutes."""

import contextlib
import hashlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from harness import docs
from harness.content import content, small_files
from harness.epochs import parse_epochs
from harness.kube import shares
from harness.kube.cluster import NODES
from harness.kube.images import reader_image
from harness.kube.warmth import Dataset
from harness.process import ROOT, free_port, run, wait_for
from harness.workloads import frameworks

PAGE = "examples/README.md"
FILES = small_files(30, directory="a") | {"b/part.parquet": 2 << 20}
WHOLE = (len(FILES), sum(FILES.values()))


def stand_in(container):
    """Replaces an image that cannot be pulled with the reader image, and drops its GPU request."""
    script = f"python3 -m harness.epochs {container['volumeMounts'][0]['mountPath']}"
    if probe := container.get("readinessProbe"):
        script += f" && cd /tmp && touch .{probe['httpGet']['path']}"
        script += f" && exec python3 -m http.server {container['ports'][0]['containerPort']}"
    container.update(image=reader_image().name, command=["sh", "-c", script], args=[], resources={})


def copy_examples(top):
    for file in shutil.copytree(ROOT / "examples", top / "examples").glob("*/*.yaml"):
        objects = list(yaml.safe_load_all(file.read_text()))
        for made in objects:
            if pod := made.get("spec", {}).get("template", {}).get("spec"):
                pod["terminationGracePeriodSeconds"] = 1
                for container in pod["containers"]:
                    if not container["image"].startswith("busybox:"):
                        stand_in(container)
        file.write_text(yaml.safe_dump_all(objects))


class Examples:
    """Each method follows one section, and checks the result."""

    def __init__(self, tenant, minio, top):
        self.tenant, self.minio, self.top = tenant, minio, top
        self.pasted = set()
        copy_examples(top)

    def paste(self, words):
        block = docs.block(PAGE, words)
        self.pasted.add(block)
        return self.tenant.paste(block, self.top)

    def nodes_that_read_all(self, selector):
        pods = self.tenant.get("pods", f"--selector={selector}")["items"]
        for pod in pods:
            first_line = self.tenant.kubectl("logs", pod["metadata"]["name"]).stdout.split("\n")[0]
            assert [(e.files, e.bytes) for e in parse_epochs(first_line)] == [WHOLE]
        return [pod["spec"]["nodeName"] for pod in pods]

    def pytorch(self):
        docs.bucket(self.minio, "datasets").seed(FILES, prefix="photos/")
        self.paste("examples/pytorch/job.yaml")
        assert len(self.nodes_that_read_all("job-name=train")) == 1
        self.paste("examples/pytorch/multi-node.yaml")
        assert len(set(self.nodes_that_read_all("job-name=train-many"))) == 2

    def hdfs(self, server):
        server.seed(FILES | {"_temporary/x.parquet": 9}, prefix="features/clicks/")
        self.paste("examples/hdfs/claim.yaml")
        clicks = Dataset(self.tenant, "clicks")

        def keeps(size):
            return clicks.detail().get("prewarm", {}).get("loadedBytes") == 2 * size

        wait_for("two copies", lambda: keeps(FILES["b/part.parquet"]))
        (self.top / "late").write_bytes(bytes(1000))
        server.command("put", str(self.top / "late"), "/features/clicks/late.parquet")
        self.paste("refresh-now")
        wait_for("the late file", lambda: keeps(FILES["b/part.parquet"] + 1000))

    def lustre(self):
        with contextlib.ExitStack() as stack:
            for node in NODES:
                share = stack.enter_context(shares.share(self.tenant.cluster, node, "/mnt/lustre"))
                (share / "speech/calls").mkdir(parents=True)
                shares.put(share / "speech/calls", "/1.wav", 5000, owner=2001)
                (share / "speech/calls/1.wav").chmod(0o640)
            output = self.paste("examples/lustre/job.yaml")
        assert f"{hashlib.sha256(content('/1.wav', 5000)).hexdigest()}  /data/1.wav" in output

    def serving(self):
        docs.bucket(self.minio, "models").seed(FILES, prefix="llm/v3/")
        self.tenant.cluster.kubectl(
            "label", "node", "node2", "node3", "--overwrite", "pool=serving"
        )
        try:
            self.paste("examples/serving/model.yaml")
            assert len(self.nodes_that_read_all("app=llm")) == 2
            Dataset(self.tenant, "llm").wait_for("Warm")
            Dataset(self.tenant, "llm").wait_for_warmth(node2=100, node3=100)
        finally:
            self.tenant.cluster.kubectl("label", "node", "node2", "node3", "pool-")

    def first_claim(self):
        """manifests/, whose Secret has to be filled in."""
        docs.bucket(self.minio, "datasets").seed(FILES, prefix="demo/")
        secret = shutil.copytree(ROOT / "manifests", self.top / "manifests") / "secret.yaml"
        credentials = dict(
            zip(["your-key-id", "your-secret-key"], self.minio.credentials.values(), strict=True)
        )
        secret.write_text(docs.substitute(secret.read_text(), credentials))
        output = self.tenant.paste(docs.block("docs/kubernetes.md", "-f manifests/"), self.top)
        assert output.split().count(str(WHOLE[1])) == 2


@pytest.mark.extended
def test_every_example(tenant, minio, cluster_hdfs, namenodes, tmp_path):
    """Runs the examples in parallel, since each mostly waits."""
    examples = Examples(tenant, minio, tmp_path)
    examples.paste("create secret")
    with ThreadPoolExecutor(8) as pool:
        others = examples.pytorch, examples.lustre, examples.serving, examples.first_claim
        runs = [pool.submit(examples.hdfs, cluster_hdfs), *map(pool.submit, others)]
    for finished in runs:
        finished.result()

    assert examples.pasted == set(docs.blocks(PAGE))
    named = set(re.findall(r"examples/\S+", "".join(examples.pasted)))
    files = {str(file.relative_to(ROOT)) for file in ROOT.glob("examples/*/*.*")}
    assert {name for name in files - named if not name.endswith("/values.yaml")} == set()


@pytest.mark.extended
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_training_script_with_pytorch(bucket, mount, tmp_path, ranks):
    python, _ = frameworks.install()
    draw = "import sys, PIL.Image; PIL.Image.new('RGB', (80, 60), sys.argv[1]).save(sys.argv[2])"
    for colour in "red", "blue":
        run(python, "-c", draw, colour, tmp_path / "photo.jpg")
        for number in range(20):
            bucket.put(f"{colour}/{number}.jpg", (tmp_path / "photo.jpg").read_bytes())

    torchrun = [python, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = [ROOT / "examples/pytorch/train.py", mount(bucket.url()).path]
    output = run(*torchrun, *script, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}).stdout
    assert output.count(f"epoch 1: {40 // ranks} images") == ranks
