"""A pod that writes all through a test."""

from pathlib import Path

from compat import writer
from harness.kube.tenant import Tenant, claim, pod
from harness.process import wait_for
from harness.servers.minio import Bucket


class Writer:
    """A pod that runs `compat.writer`, on a claim of `bucket`."""

    def __init__(self, tenant: Tenant, bucket: Bucket, node: int) -> None:
        self._tenant, self._bucket = tenant, bucket
        command = ["python3", "-c", Path(writer.__file__).read_text()]
        tenant.apply(
            claim("output", bucket.url(), "ReadWriteMany", **{"upload-interval": "1h"}),
            pod("writer", "output", node, command),
        )
        tenant.wait_for_pod("writer")

    def steps(self) -> int:
        """How many have been acknowledged."""
        output = self._tenant.kubectl("logs", "writer").stdout
        assert all(map(str.isdigit, output.split())), f"the writer failed:\n{output[-2000:]}"
        return len(output.split())

    def wait_for_progress(self) -> None:
        before = self.steps()
        wait_for("the writer", lambda: self.steps() > before + 2)

    def check_origin(self) -> None:
        steps = self.steps()
        assert self.stored("synced.log").startswith(writer.log(steps))
        for step in range(1, steps + 1):
            assert self.stored(f"checkpoints/{step}") == writer.checkpoint(step), step

    def finish(self) -> None:
        # The container may end before `touch` has returned.
        self._tenant.kubectl("exec", "writer", "--", "touch", "/tmp/stop", check=False)
        self._tenant.wait_for_pod("writer", "Succeeded")

    def stored(self, key: str) -> bytes:
        return self._bucket.client.get_object(Bucket=self._bucket.name, Key=key)["Body"].read()
