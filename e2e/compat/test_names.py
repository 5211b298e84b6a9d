"""Today's programs and chart have every public name of commit c08ba6e. New names are allowed."""

import functools
import http.client
import json
import os
import re
import signal
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from compat.names import NAMES, missing_fields
from compat.saved_state import FIXTURES
from compat.wire import encode
from harness.kube.manifests import render, template
from harness.process import WARMSET, free_port, run, wait_for


def program(name):
    return WARMSET.with_name(name)


@pytest.mark.parametrize("name", NAMES["commands"])
def test_subcommands_and_flags(name):
    missing = []
    for command, flags in NAMES["commands"][name].items():
        text = run(program(name), *command.split(), "--help", check=False).stdout
        # An unknown subcommand gets the program's own help.
        if command and not re.search(rf"^Usage: .*warmset {command}\s", text, re.M):
            missing.append(command)
        defined = ",".join(re.findall(r"^ {2}(-[-\w,]+)", text, re.M)).split(",")
        missing += [f"{command} {flag}" for flag in flags if flag not in defined]
    assert missing == []


def test_the_plugin_accepts_each_annotation():
    def annotations(key, value):
        command = ["create", "data", "s3://datasets/", "--size=1Gi", "--dry-run"]
        result = run(program("kubectl-warmset"), *command, f"--set={key}={value}", check=False)
        return json.loads(result.stdout)["metadata"]["annotations"] if result.stdout else {}

    assert annotations("no-such-key", "1") == annotations("placement", "no-such-value") == {}
    for key, values in NAMES["options"].items():
        for value in values:
            expected = {"warmset.io/source": "s3://datasets/", f"warmset.io/{key}": value}
            assert annotations(key, value) == expected


def test_a_mount_accepts_each_option(bucket, minio, mount, tmp_path):
    bucket.put("file", b"data")
    config = tmp_path / "config.yaml"
    tiers = [{"name": "disk", "paths": [str(tmp_path)], "size": "64Mi"}]
    origins = [{"prefix": "s3://", "endpoint": minio.endpoint}]
    config.write_text(json.dumps({"tiers": tiers, "origins": origins}))
    flags = [f"--set={k}={values[0]}" for k, values in NAMES["options"].items() if k != "secret"]
    with pytest.raises(RuntimeError, match="no-such-key"):
        mount(bucket.url(), "--config", config, "--set=no-such-key=1")
    stat = (mount(bucket.url(), "--config", config, *flags).path / "file").stat()
    assert (stat.st_uid, stat.st_gid, stat.st_mode) == (1000, 1000, 0o100640)


def test_configuration_keys(tmp_path):
    result = run(WARMSET, "check-config", FIXTURES / "config.yaml", check=False)
    assert result.returncode == 0, result.stderr
    # That shows something only as long as an unknown key is an error.
    unknown = tmp_path / "config.yaml"
    unknown.write_text((FIXTURES / "config.yaml").read_text().replace("region:", "noSuchKey:"))
    assert run(WARMSET, "check-config", unknown, check=False).returncode != 0


def test_each_chart_value_is_accepted_and_has_an_effect():
    def rendered(values):
        return template(*(f"--set-json={k}={json.dumps(v)}" for k, v in values.items())).stdout

    ignored = []
    for group in NAMES["chart values"]:
        given = group["given"]
        baseline = rendered(given)
        assert rendered(given) == baseline
        ignored += [k for k, v in group["values"].items() if rendered(given | {k: v}) == baseline]
    assert ignored == []


def test_selectors_and_alerts():
    objects = render(metrics={"rules": {"enabled": True}})
    for name, labels in NAMES["selectors"].items():
        assert objects[name]["spec"]["selector"] == {"matchLabels": labels}
    (rules,) = (o for o in objects.values() if o["kind"] == "PrometheusRule")
    alerts = {rule.get("alert") for group in rules["spec"]["groups"] for rule in group["rules"]}
    assert set(NAMES["alerts"]) - alerts == set()


def test_the_json_of_warmset_status(bucket, mount):
    bucket.put("file", b"data")
    volume = mount(bucket.url(), "--set", "prewarm=all")
    wait_for("the state Warm", lambda: volume.status()["state"] == "Warm")
    assert missing_fields(NAMES["json"]["warmset status"], volume.status()) == []


@functools.cache
def section(name, title):
    """One section of a program, so that symbol names and debug information are not searched."""
    with tempfile.NamedTemporaryFile() as output:
        run("objcopy", "-O", "binary", f"--only-section={title}*", program(name), output.name)
        return Path(output.name).read_bytes()


def has_string(name, text):
    data = text.encode()
    # The compiler turns a string of just 8 bytes into the operand of a `movabs`.
    operand = rb"[\x48\x49][\xb8-\xbf]" + re.escape(data)
    return bool(
        re.search(re.escape(data) + rb"\0(?<!\w.{%d})" % (len(data) + 1), section(name, ".rodata"))
        or (len(data) == 8 and re.search(operand, section(name, ".text")))
    )


@pytest.mark.parametrize(
    ("name", "group"), [(name, group) for name, of in NAMES["strings"].items() for group in of]
)
def test_string_constants(name, group):
    def is_there(text):
        whole, parts = text.replace("+", ""), text.split("+")
        return has_string(name, whole) or all(has_string(name, part) for part in parts)

    assert [text for text in NAMES["strings"][name][group] if not is_there(text)] == []


@pytest.fixture
def scrape(tmp_path, bucket, minio):
    """Gives the /metrics of a sidecar that has a claim to prewarm.

    The test acts as the node plugin, and sends that claim with the field numbers of c08ba6e.
    """
    bucket.put("file", b"data")
    tiers = [{"name": "disk", "paths": [str(tmp_path)], "size": "64Mi"}]
    config = {"tiers": tiers, "origins": [{"prefix": "s3://", "endpoint": minio.endpoint}]}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    credentials = encode(
        (1, minio.credentials["AWS_ACCESS_KEY_ID"]), (2, minio.credentials["AWS_SECRET_ACCESS_KEY"])
    )
    volume = encode(
        (1, "pvc-1"),
        (2, "team"),
        (3, "data"),
        (4, encode((1, "source"), (2, bucket.url()))),
        (5, encode((1, ""), (2, credentials))),
        (7, encode((1, "all"))),
    )
    desired_state = encode((1, 1), (2, volume))
    update = encode((1, 1), (3, encode((2, desired_state))))
    port = free_port()

    def get():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()
        except ConnectionError:
            return ""
        finally:
            connection.close()

    # Not under tmp_path, which may be too long for a socket's address.
    with tempfile.TemporaryDirectory() as run_dir, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{run_dir}/test.holder")
        listener.listen()
        listener.settimeout(120)
        command = [WARMSET, "sidecar", f"--config={tmp_path}/config.yaml", f"--run-dir={run_dir}"]
        command += [f"--state-dir={tmp_path}", f"--metrics-address=127.0.0.1:{port}"]
        sidecar = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *command],
            env={"PATH": os.environ["PATH"], "TMPDIR": run_dir},
            start_new_session=True,
        )
        try:
            with listener.accept()[0] as holder:
                holder.sendall(struct.pack("=I", len(update)) + update)
                yield get
        finally:
            os.killpg(sidecar.pid, signal.SIGKILL)
            sidecar.wait()


def test_metrics_and_their_labels(scrape):
    listed = 'claim="data"', "warmset_dataset_files"
    wait_for("the claim's metrics", lambda: all(word in scrape() for word in listed))
    text = scrape()
    types = dict(re.findall(r"^# TYPE (\w+) (\w+)", text, re.M))
    missing = []
    for group in NAMES["metrics"]:
        for name, kind in group["types"].items():
            sample = f"{name}_count" if kind == "histogram" else name
            lines = re.findall(rf"^{sample}[{{ ].*", text, re.M)
            series = [dict(re.findall(r'(\w+)="([^"]*)"', line)) for line in lines]
            if types.get(name) != kind or not series:
                missing.append(f"the {kind} {name}")
            missing += [f"{name}: {k}" for k in group["labels"] if any(k not in s for s in series)]
            for label, values in group.get("values", {}).items():
                seen = {labels.get(label) for labels in series}
                missing += [f"{name}: {label}={value}" for value in values if value not in seen]
    assert missing == []
