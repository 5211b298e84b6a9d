"""The chart as plain manifests. `./dev run python -m harness.kube.manifests` regenerates them."""

import json
from typing import Any

import yaml

from harness.kube.chart import CHART, NAMESPACE, RELEASE
from harness.process import ROOT, Result, run

PLAIN = ROOT / "manifests/driver/warmset.yaml"

_PREAMBLE = f"""\
# Made from charts/warmset by `./dev run python -m harness.kube.manifests`. Do not edit it.
apiVersion: v1
kind: Namespace
metadata:
  name: {NAMESPACE}
  labels: {{pod-security.kubernetes.io/enforce: privileged}}
"""


def template(*args: str, check: bool = True, **values: Any) -> Result:
    command = ["helm", "template", RELEASE, str(CHART), "--namespace", NAMESPACE, "--values=-"]
    return run(*command, *args, stdin=json.dumps(values), check=check)


def render(**values: Any) -> dict[str, Any]:
    """The chart's objects, hooks included, by "Kind/name" without the "warmset-"."""
    objects = filter(None, yaml.safe_load_all(template(**values).stdout))
    return {f"{o['kind']}/{o['metadata']['name'].removeprefix('warmset-')}": o for o in objects}


def plain() -> str:
    lines = template("--no-hooks").stdout.splitlines()
    return _PREAMBLE + "".join(
        f"{line}\n" for line in lines if line.strip() and "/managed-by:" not in line
    )


if __name__ == "__main__":
    PLAIN.write_text(plain())
