"""A real Prometheus that scrapes a Cluster."""

import http.client
import json
import subprocess
import urllib.parse
from pathlib import Path
from typing import Any

import yaml

from harness.kube.cluster import Cluster
from harness.process import wait_for

_PORT = 9090  # On the control plane's own loopback.


class Prometheus:
    """Runs on the control plane from `start` until `stop`, and scrapes `jobs` every second."""

    def __init__(
        self, cluster: Cluster, directory: Path, jobs: list[dict[str, Any]], rules: Path
    ) -> None:
        self._cluster = cluster
        self._directory = directory
        # Outside a pod, Prometheus needs a kubeconfig to find the API server.
        for job in jobs:
            for discovery in job["kubernetes_sd_configs"]:
                discovery["kubeconfig_file"] = str(cluster.directory / "kubeconfig")
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(rules)],
            "scrape_configs": jobs,
        }
        (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))

    def start(self) -> None:
        command = ["prometheus", f"--web.listen-address=127.0.0.1:{_PORT}"]
        with (self._directory / "prometheus.log").open("ab") as log, self._cluster.network():
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command, "--config.file=prometheus.yaml"],
                cwd=self._directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for("Prometheus to start", self._is_ready)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def api(self, path: str, **query: str) -> Any:
        status, body = self._get(f"/api/v1/{path}?{urllib.parse.urlencode(query)}")
        if status != 200:
            raise RuntimeError(f"{path} {query}: {body}")
        return json.loads(body)["data"]

    def values(self, expression: str) -> list[float]:
        """One value for each series. NaN, which a panel shows as no data, is left out."""
        texts = [series["value"][1] for series in self.api("query", query=expression)["result"]]
        return [float(text) for text in texts if text != "NaN"]

    def _is_ready(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError((self._directory / "prometheus.log").read_text())
        try:
            return self._get("/-/ready")[0] == 200
        except ConnectionError:
            return False

    def _get(self, target: str) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", _PORT, timeout=60)
        try:
            with self._cluster.network():
                connection.connect()
            connection.request("GET", target)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()
