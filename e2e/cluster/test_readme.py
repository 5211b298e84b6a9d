"""Every code block of the README is run, as it stands there."""

import re
import shlex
import subprocess

import pytest

from harness import docs
from harness.content import content, small_files
from harness.epochs import read_epoch
from harness.mount import s3_environment
from harness.process import ROOT, WARMSET, run, wait_for

PAGE = "README.md"

# Words from each block, by which its test finds it. A new block needs a test and a line here.
DEV = "./dev demo"
INSTALL = "helm install"  # The fixture `chart` runs it.
CLAIM = "kind: PersistentVolumeClaim"
PREWARM = "warmset.io/prewarm=all"
ON_A_HOST = "warmset mount s3://"
TESTED = [DEV, INSTALL, CLAIM, PREWARM, ON_A_HOST]

FILES = small_files(20, directory="train") | small_files(5, directory="val")


def test_no_block_goes_untested():
    tested = {docs.block(PAGE, words) for words in TESTED}
    others = [block for block in docs.blocks(PAGE) if block not in tested]
    assert [block for block in others if "needs a cloud account" not in block.lower()] == []


@pytest.fixture
def imagenet(minio):
    bucket = docs.bucket(minio, "datasets")
    bucket.seed(FILES, prefix="imagenet/")
    return bucket


def test_the_claim_is_warmed_and_read(tenant, minio, imagenet):
    tenant.secret("s3-reader", minio.credentials)
    tenant.paste(f"kubectl apply -f - <<<{shlex.quote(docs.block(PAGE, CLAIM))}")
    assert "condition met" in tenant.paste(docs.block(PAGE, PREWARM))
    (epoch,) = tenant.train("job", "imagenet", node=1)
    assert epoch.files == len(FILES)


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
