"""Deployments of the sample app in a namespace of their own, with a wakegate in front."""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..programs import need, output_of
from ..wakegate import Object, app, documents, fetch, running


def kubectl(*args: str) -> str:
    return output_of([need("kubectl"), *args])


def scale_of(namespace: str, deployment: str) -> int:
    """Reads a Deployment's scale from the cluster rather than from wakegate."""
    path = "--output=jsonpath={.spec.replicas}"
    return int(kubectl("get", "--namespace", namespace, "deployment", deployment, path))


@contextmanager
def own_namespace() -> Iterator[str]:
    namespace = f"wakegate-load-{secrets.token_hex(4)}"
    kubectl("create", "namespace", namespace)
    try:
        yield namespace
    finally:
        kubectl("delete", "namespace", namespace, "--wait=false")


@dataclass(frozen=True)
class RunningWakegate:
    namespace: str
    port: int
    admin: int

    def call(self, app: str, method: str, path: str) -> bytes:
        return fetch(self.port, method, f"{app}.localhost", path)

    def status(self, app: str) -> dict[str, Any]:
        page = fetch(self.admin, "GET", "localhost", "/status")
        revisions: list[dict[str, Any]] = json.loads(page)["revisions"]
        return next(revision for revision in revisions if revision["app"] == app)

    def metric(self, name: str) -> int:
        lines = fetch(self.admin, "GET", "localhost", "/metrics").decode().splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith(name + "{"))

    def scale(self, app: str) -> int:
        return scale_of(self.namespace, app)


@dataclass(frozen=True)
class Cluster:
    binary: Path
    image: str
    pod_annotations: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def serving(
        self,
        apps: Mapping[str, Sequence[str]],
        scaling: Mapping[str, object],
        run_flags: Sequence[str] = (),
    ) -> Iterator[RunningWakegate]:
        """Gives each name in `apps` an App, and a Deployment that runs the sample with its flags."""
        with own_namespace() as namespace, TemporaryDirectory() as folder:
            workloads, manifest = Path(folder, "workloads.json"), Path(folder, "apps.yaml")
            workloads.write_text("\n".join(self.deployment(*each) for each in apps.items()))
            manifest.write_text(documents(scaled(namespace, name, scaling) for name in apps))
            kubectl("create", "--namespace", namespace, "--filename", str(workloads))
            with running(self.binary, "-f", str(manifest), *run_flags) as wakegate:
                yield RunningWakegate(namespace, wakegate.port, wakegate.admin)

    def deployment(self, name: str, flags: Sequence[str]) -> str:
        probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
        container = {
            "name": "app",
            "image": self.image,
            "args": ["sample", *flags],
            "ports": [{"containerPort": 8080}],
            "readinessProbe": probe,
        }
        labels = {"app": name}
        metadata = {"labels": labels, "annotations": dict(self.pod_annotations)}
        template = {"metadata": metadata, "spec": {"containers": [container]}}
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
        head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}}
        return json.dumps({**head, "spec": spec})


def scaled(namespace: str, name: str, scaling: Mapping[str, object]) -> Object:
    spec = {"revisions": [{"name": "v1", "workload": {"name": name}}], "scaling": scaling}
    return app(name, spec, namespace)
