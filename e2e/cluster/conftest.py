"""The kinds of user that cluster tests share."""

import pytest

from harness.kube.plugin import Plugin
from harness.kube.tenant import Tenant


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Where kubectl keeps what it has discovered of the API."""
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def admin(cluster, tenant, home):
    return Plugin(
        home, "--kubeconfig", str(cluster.directory / "kubeconfig"), "-n", tenant.namespace
    )


@pytest.fixture
def member(tenant, admin):
    """A user who has rights in one namespace, and none to its Secrets."""
    account = f"{tenant.namespace}:job"
    rights = ["--verb=get,list,create,patch", "--resource=pods,events,persistentvolumeclaims"]
    tenant.kubectl("create", "role", "member", *rights)
    tenant.kubectl("create", "rolebinding", "member", "--role=member", "--serviceaccount", account)
    return admin.with_flags(f"--as=system:serviceaccount:{account}")


@pytest.fixture
def other_tenant(cluster, minio):
    other = Tenant(cluster, minio.credentials)
    yield other
    other.delete_namespace()
