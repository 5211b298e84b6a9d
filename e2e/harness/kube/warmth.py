"""A claim's status, and the warmth labels that the controller puts on nodes."""

import json
from typing import Any

from harness.kube.tenant import Tenant
from harness.process import wait_for


class Dataset:
    """A claim, as its owner sees it through kubectl."""

    def __init__(self, tenant: Tenant, name: str) -> None:
        self._tenant = tenant
        self.name = name

    def annotate(self, **options: str | None) -> None:
        """An underscore in a key stands for a hyphen. None removes the annotation."""
        edits = [
            f"warmset.io/{key.replace('_', '-')}{'-' if value is None else '=' + value}"
            for key, value in options.items()
        ]
        self._tenant.kubectl("annotate", "pvc", self.name, "--overwrite", *edits)

    def wait_for(self, state: str) -> None:
        """Waits for the claim to reach `state`, with the README's command."""
        condition = rf"jsonpath={{.metadata.annotations.status\.warmset\.io/state}}={state}"
        self._tenant.kubectl("wait", f"pvc/{self.name}", "--timeout=120s", f"--for={condition}")

    def wait_for_reason(self, reason: str) -> None:
        """Waits for the detail to give `reason` as the cause of the state Failed or Partial."""
        wait_for(f"the reason {reason}", lambda: self.detail().get("reason") == reason)

    def status(self, key: str) -> str:
        annotations = self._tenant.get("pvc", self.name)["metadata"]["annotations"]
        return str(annotations.get(f"status.warmset.io/{key}", ""))

    def detail(self) -> Any:
        return json.loads(self.status("detail") or "{}")

    def warmth(self) -> dict[str, int]:
        """The percentage in the claim's warmth label, for each node that has the label."""
        label = wait_for("the claim's detail", lambda: self.detail().get("nodeLabel"))
        nodes = [node["metadata"] for node in self._tenant.cluster.get("nodes")["items"]]
        return {n["name"]: int(n["labels"][label]) for n in nodes if label in n["labels"]}

    def wait_for_warmth(self, **percent: int) -> None:
        wait_for(f"the labels to be {percent}", lambda: self.warmth() == percent)
