"""`kubectl get`, as a plain request. Tests poll all the time, and kubectl is slow to start."""

import argparse
import base64
import http.client
import json
import ssl
import tempfile
import urllib.parse
from pathlib import Path
from typing import Any

import yaml

# By the plural: the API group's path, and whether the objects are in namespaces.
_RESOURCES = {
    "configmaps": ("/api/v1", True),
    "csinodes": ("/apis/storage.k8s.io/v1", False),
    "csistoragecapacities": ("/apis/storage.k8s.io/v1", True),
    "events": ("/api/v1", True),
    "jobs": ("/apis/batch/v1", True),
    "leases": ("/apis/coordination.k8s.io/v1", True),
    "mutatingwebhookconfigurations": ("/apis/admissionregistration.k8s.io/v1", False),
    "nodes": ("/api/v1", False),
    "persistentvolumeclaims": ("/api/v1", True),
    "persistentvolumes": ("/api/v1", False),
    "pods": ("/api/v1", True),
}
_SHORT_NAMES = {"pv": "persistentvolumes", "pvc": "persistentvolumeclaims"}


def _path_of(args: tuple[str, ...]) -> str:
    parser = argparse.ArgumentParser("get")
    parser.add_argument("words", nargs="+", help="KIND, KIND NAME or KIND/NAME")
    parser.add_argument("--namespace", default="default")
    parser.add_argument("-A", dest="all_namespaces", action="store_true")
    parser.add_argument("--selector", default="")
    parser.add_argument("--field-selector", default="")
    asked = parser.parse_args(args)

    kind, *name = "/".join(asked.words).split("/")
    plural = _SHORT_NAMES.get(kind, kind.removesuffix("s") + "s")
    group, namespaced = _RESOURCES[plural]
    scope = ["namespaces", asked.namespace] if namespaced and not asked.all_namespaces else []
    query = {"labelSelector": asked.selector, "fieldSelector": asked.field_selector}
    return "/".join([group, *scope, plural, *name]) + "?" + urllib.parse.urlencode(query)


class KubeApi:
    """The API server of a kubeconfig that has one cluster, and one user with a certificate."""

    def __init__(self, kubeconfig: Path) -> None:
        config = yaml.load(kubeconfig.read_text(), yaml.CSafeLoader)
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self._address = urllib.parse.urlsplit(cluster["server"]).netloc
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self._tls = ssl.create_default_context(cadata=authority)
        with tempfile.NamedTemporaryFile(dir=kubeconfig.parent) as pem:
            for field in "client-certificate-data", "client-key-data":
                pem.write(base64.b64decode(user[field]))
            pem.flush()
            self._tls.load_cert_chain(pem.name)

    def get(self, *args: str) -> Any:
        """Raises RuntimeError, with the server's message, for any status but 200."""
        connection = http.client.HTTPSConnection(self._address, context=self._tls, timeout=120)
        try:
            connection.request("GET", _path_of(args))
            reply = connection.getresponse()
            body = reply.read().decode()
        finally:
            connection.close()
        if reply.status != http.HTTPStatus.OK:
            raise RuntimeError(f"get {' '.join(args)}: HTTP {reply.status}: {body}")
        return json.loads(body)
