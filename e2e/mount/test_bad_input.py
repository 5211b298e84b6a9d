"""A mistake makes `warmset mount` exit at once, say what is wrong, and leave nothing mounted."""

import itertools
import socket

import pytest

from harness.mount import s3_environment
from harness.process import WARMSET, run
from harness.servers.proxy import Reply
from harness.workloads.reading import read_tree

SECRET = "Hunter2/SecretKey"
# Limits for each process. The time limit is CPU time, so a busy machine does not exhaust it.
CAPPED = ["prlimit", f"--data={1 << 30}", "--cpu=5"]


def files_containing(secret, directory):
    return [p for p in directory.rglob("*") if p.is_file() and secret.encode() in p.read_bytes()]


@pytest.fixture
def refusal(minio, bucket, tmp_path):
    """Runs a mount that must fail, checks how, and returns its standard error."""
    bucket.put("p/a", b"data")
    good_source = bucket.url("p")
    directory, cache = tmp_path / "mnt", tmp_path / "cache"
    directory.mkdir()

    def attempt(*args, source=good_source, target=directory, **variables):
        env = s3_environment(minio.endpoint, minio.credentials) | variables
        command = [*CAPPED, WARMSET, "mount", source, target, "--cache-dir", cache, *args]
        # SIGTERM takes down a mount that should never have been made.
        result = run("timeout", "--kill-after=10", "30", *command, env=env, check=False)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert result.stderr.splitlines()[-1].startswith("warmset: ")
        assert f" {directory} " not in run("cat", "/proc/self/mountinfo").stdout
        for secret in [SECRET, minio.credentials["AWS_SECRET_ACCESS_KEY"]]:
            assert secret not in result.stderr
            assert not files_containing(secret, cache)
        return result.stderr

    return attempt


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "must start with s3://"),
        ("datasets/imagenet", '"datasets/imagenet": it must start with s3://'),
        ("s3://", "no bucket"),
        ("s3://b/../p", "segment"),
        ("s3://b/p\x1b[2J", r"p\x1b[2J"),
        (f"s3://id:{SECRET}@b/p", "credentials do not belong in a URL"),
        ("s3://no-such-bucket/p", 'no bucket "no-such-bucket"'),
        ("a=s3://b/p, a=s3://b/q", 'the name "a" is given twice'),
        pytest.param(",".join(f"s{n}=s3://b" for n in range(65)), "limit of 64", id="65 sources"),
        ("file://mnt/data", "three slashes"),
        ("file:///no/such/share", 'nothing at "/no/such/share"'),
        ("file:///dev/null", "neither a file nor a directory"),
    ],
)
def test_wrong_source(refusal, source, cause):
    assert cause in refusal(source=source)


def test_one_wrong_source_of_several(refusal, bucket):
    said = refusal(source=f"good={bucket.url('p')}, labels=s3://no-such-bucket/")
    assert "labels: " in said
    assert 'no bucket "no-such-bucket"' in said


def test_mount_point_inside_its_own_source(refusal, tmp_path):
    assert "overlaps the source" in refusal(source=f"file://{tmp_path}")


@pytest.mark.parametrize("path", ["q", "p/a/b", "marked"])
def test_nothing_at_the_source(refusal, bucket, path):
    bucket.put("marked/", b"")
    bucket.put("q2/a", b"data")
    assert f"{bucket.url(path)}: there is nothing there" in refusal(source=bucket.url(path))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_ACCESS_KEY_ID": "nobody"}, "(AWS_ACCESS_KEY_ID) is not known"),
        ({"AWS_SECRET_ACCESS_KEY": SECRET}, "(AWS_SECRET_ACCESS_KEY) is wrong"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "AWS_SECRET_ACCESS_KEY is missing"),
        ({"AWS_SESSION_TOKEN": SECRET}, "(AWS_SESSION_TOKEN) is wrong"),
        ({"AWS_SESSION_TOKEN": f"{SECRET}\r\nx: y"}, "AWS_SESSION_TOKEN has a line break"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials were given"),
        ({"AWS_REGION": "us east"}, 'AWS_REGION: "us east"'),
        ({"AWS_CA_BUNDLE": "/no/such.pem"}, "/no/such.pem"),
    ],
)
def test_wrong_environment(refusal, variables, cause):
    assert cause in refusal(**variables)


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("{}:{}", "it must be http:// or https://"),
        ("http://{}:{}/bucket", "with no path"),
        (f"http://id:{SECRET}@{{}}:{{}}", "credentials do not belong"),
        ("https://{}:{}", "request to https://127.0.0.1"),
    ],
)
def test_wrong_endpoint(refusal, minio, form, cause):
    assert cause in refusal(AWS_ENDPOINT_URL=form.format(*minio.address))


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_dead_endpoint(refusal, listens):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        endpoint = "http://{}:{}".format(*port.getsockname())
        assert f"request to {endpoint} failed" in refusal(AWS_ENDPOINT_URL=endpoint)


def test_endpoint_that_is_a_web_site(refusal, proxy):
    proxy.hook = lambda request: Reply(200, {}, []).with_body(b"<html>Console</html>")
    assert "the endpoint sent no S3 listing" in refusal(AWS_ENDPOINT_URL=proxy.endpoint)


def test_listing_page_that_never_ends(refusal, proxy):
    spaces = itertools.repeat(b" " * (1 << 20))
    proxy.hook = lambda request: Reply(200, {"content-length": str(1 << 40)}, spaces)
    assert f"limit of {16 << 20} bytes" in refusal(AWS_ENDPOINT_URL=proxy.endpoint)


def test_credentials_that_may_list_but_not_read(refusal, minio, bucket):
    statement = '"Effect": "Allow", "Principal": "*", "Action": "s3:ListBucket"'
    resource = f'"Resource": "arn:aws:s3:::{bucket.name}"'
    policy = f'{{"Version": "2012-10-17", "Statement": [{{{statement}, {resource}}}]}}'
    minio.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    said = refusal(AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    assert f"{bucket.url('p/a')}: access is denied" in said


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--set", "refesh=never"], 'did you mean "refresh"?'),
        (["--set", "uid=me"], 'uid: "me" is not a number'),
        (["--set", "refresh"], "refresh"),
        (["--cache-size", "lots"], '"lots" is not a size'),
        (["--config", "/no/such.yaml"], "/no/such.yaml"),
        (["--config", "/dev/zero"], "/dev/zero is larger than the limit"),
        (["--env-file", "/dev/zero"], "/dev/zero is larger than the limit"),
        (["--set", "always-fresh=" + "a," * 257], "limit of 256"),
        (["--set", "prewarm=" + "a," * 60_000], "limit of 256"),
    ],
)
def test_wrong_argument(refusal, args, cause):
    assert cause in refusal(*args)


def test_missing_mount_point(refusal, tmp_path):
    assert str(tmp_path / "no/such") in refusal(target=tmp_path / "no/such")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("origins: [", "config.yaml: line 1: not valid YAML"),
        ("\ntier: []", 'line 2: unknown key "tier"; did you mean "tiers"?'),
        ("tiers: [{name: a, paths: /a, size: 1X}]", 'line 1: tiers[0].size: "1X" is not a size'),
        (f"origins: [{{prefix: s3://b, credentials: {SECRET}}}]", "origins[0].credentials"),
        ("origins: [{prefix: s3://other, endpoint: 'MINIO'}]", "no origin covers"),
    ],
)
def test_wrong_config(refusal, minio, tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text.replace("MINIO", minio.endpoint))
    assert cause in refusal("--config", tmp_path / "config.yaml")


def origins(count, more=""):
    return "".join(f"- {{prefix: s3://b{n}{more}}}\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("#" * (1 << 20) + "\n", "limit of 1048576 bytes", id="a byte too long"),
        pytest.param("[" * (1 << 20), "nested too deeply", id="deep"),
        pytest.param("retainFor: [" + "a," * 500_000 + "]", "a single value", id="wide"),
        pytest.param("origins:\n" + origins(40_000) + origins(1), "line 40002", id="long"),
        pytest.param(
            f"origins:\n- {{prefix: s3://a, namespaces: &all [{'a,' * 200_000}]}}\n"
            + origins(10_000, ", namespaces: *all"),
            "with aliases written out, it is far over the limit",
            id="aliases",
        ),
    ],
)
def test_huge_config(refusal, tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text)
    assert cause in refusal("--config", tmp_path / "config.yaml")


def test_an_env_file_may_have_comments_quotes_and_crlf(minio, bucket, mount, tmp_path):
    bucket.put("a", b"data")
    lines = [
        "# The reader's",
        f"export AWS_ACCESS_KEY_ID = {minio.credentials['AWS_ACCESS_KEY_ID']}  # checked",
        f"AWS_SECRET_ACCESS_KEY='{minio.credentials['AWS_SECRET_ACCESS_KEY']}' ",
        f'AWS_ENDPOINT_URL="{minio.endpoint}" # ours',
    ]
    (tmp_path / "keys").write_text("\r\n".join(lines), encoding="utf-8-sig")
    stale = {"AWS_ACCESS_KEY_ID": "old", "AWS_SECRET_ACCESS_KEY": "old"}
    mounted = mount(bucket.url(), "--env-file", tmp_path / "keys", env=stale)
    assert read_tree(mounted.path) == {"a": b"data"}


def test_a_windows_config_works_and_no_secret_is_stored(minio, bucket, proxy, mount, tmp_path):
    bucket.put("a", b"data")
    lines = [
        "tiers:",
        f"  - {{name: ssd, paths: [{tmp_path}/ssd], size: 1GB}}  ",
        "origins:",
        f"  - prefix: S3://{bucket.name}/",
        f"    endpoint: {proxy.endpoint}/ ",
    ]
    (tmp_path / "config.yaml").write_text("\r\n".join(lines), encoding="utf-8-sig")
    (tmp_path / "ssd").mkdir()

    mounted = mount(bucket.url(), "--config", tmp_path / "config.yaml")
    mounted.command("prewarm")
    assert read_tree(mounted.path) == {"a": b"data"}
    assert [disk["tier"] for disk in mounted.status()["disks"]] == ["ssd"]
    assert proxy.traffic().gets, "the file's endpoint comes before the environment's"
    mounted.stop()
    assert not files_containing(minio.credentials["AWS_SECRET_ACCESS_KEY"], tmp_path)
