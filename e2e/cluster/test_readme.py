"""Every code block of the README is run, as it stands there.

Only `./dev soak` runs the two `./dev` blocks, which take many minutes. No test has a registry, so
none pushes the image: the cluster gets the harness's own build of the Dockerfile.
"""

import hashlib
import json
import re
import shlex
import subprocess
import tarfile

import pytest
import yaml

from harness import docs
from harness.content import content, small_files
from harness.epochs import read_epoch
from harness.mount import s3_environment
from harness.process import ROOT, WARMSET, run, wait_for

PAGE = "README.md"

# Words from each block, by which its test finds it. A new block needs a test and a line here.
DEV = "./dev demo"
IMAGE = "./dev image"
INSTALL = "helm install"  # The fixture `chart` runs it.
SECRET = "kubectl create secret"
CLAIM = "kind: PersistentVolumeClaim"
POD = "kind: Pod"
PREWARM = "warmset.io/prewarm=all"
ON_A_HOST = "warmset mount s3://"
TESTED = [DEV, IMAGE, INSTALL, SECRET, CLAIM, POD, PREWARM, ON_A_HOST]

FILES = small_files(20, directory="train") | small_files(5, directory="val")


def test_no_block_goes_untested():
    tested = {docs.block(PAGE, words) for words in TESTED}
    others = [block for block in docs.blocks(PAGE) if block not in tested]
    assert [block for block in others if "needs a cloud account" not in block.lower()] == []


def image_command():
    return shlex.split(docs.block(PAGE, IMAGE), comments=True)


def test_the_chart_installs_the_image_that_was_built():
    repository, tag = image_command()[-1].split(":")
    install = shlex.split(docs.block(PAGE, INSTALL))
    assert {f"image.repository={repository}", f"image.tag={tag}"} <= set(install)


@pytest.fixture
def imagenet(minio):
    bucket = docs.bucket(minio, "datasets")
    bucket.seed(FILES, prefix="imagenet/")
    return bucket


def test_the_claim_is_read_and_warmed(tenant, imagenet):
    tenant.paste(docs.block(PAGE, SECRET))
    tenant.paste(f"kubectl apply -f - <<<{shlex.quote(docs.block(PAGE, CLAIM))}")
    # The pod needs it, and Kubernetes creates it a moment after the namespace.
    wait_for(
        "the default service account",
        lambda: tenant.kubectl("get", "serviceaccount/default", "--ignore-not-found").stdout,
    )
    output = tenant.run(yaml.safe_load(docs.block(PAGE, POD)))
    assert sorted(output.splitlines()) == sorted(
        f"{hashlib.sha256(content(name, size)).hexdigest()}  /data/{name}"
        for name, size in FILES.items()
    )
    assert "condition met" in tenant.paste(docs.block(PAGE, PREWARM))


def test_the_commands_for_a_host(minio, imagenet, tmp_path):
    """They are typed one at a time, and a temporary directory stands in for /mnt."""
    directory = tmp_path / "imagenet"
    directory.mkdir()
    lines = docs.substitute(docs.block(PAGE, ON_A_HOST), {"/mnt/imagenet": str(directory)})
    mounting, *others = lines.splitlines()
    env = s3_environment(minio.endpoint, minio.credentials) | {
        "XDG_CACHE_HOME": str(tmp_path / "cache")
    }
    env["PATH"] = f"{WARMSET.parent}:{env['PATH']}"

    shell = ["bash", "-c", f"{mounting}\ntrap 'kill $!; wait' EXIT; read -r"]
    with subprocess.Popen(shell, env=env, stdin=subprocess.PIPE):
        wait_for("the mount", directory.is_mount)
        imagenet.put("imagenet/val/new", content("val/new", 10))
        try:
            status = run("bash", "-ec", "\n".join(others), env=env).stdout
            assert read_epoch(directory).files == len(FILES) + 1
        finally:
            imagenet.delete("imagenet/val/new")
    assert "s3://datasets/imagenet" in status
    assert not directory.is_mount()


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_the_demo():
    demo, test = (shlex.split(line, comments=True) for line in docs.block(PAGE, DEV).splitlines())
    assert test == ["./dev", "test"]  # Which is what runs the other tests here.
    output = run("env", "--chdir", ROOT, *demo, timeout=1800).stdout
    assert "through the claim" in output
    assert re.search(r"^ +2 .* 0 +0\.0$", output, re.M), "the second epoch went to the origin"


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_the_image_builds_from_source():
    command = image_command()
    archive = ROOT / "build/warmset-image.tar"
    archive.unlink(missing_ok=True)
    run("env", "--chdir", ROOT, *command, timeout=3600)
    with tarfile.open(archive) as tar:
        manifest = tar.extractfile("manifest.json")
        assert manifest is not None
        assert [image["RepoTags"] for image in json.load(manifest)] == [[command[-1]]]
