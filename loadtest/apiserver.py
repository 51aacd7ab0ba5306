"""A stand-in for the Kubernetes API on loopback: lists, watches and patches, in memory.

It lets 10,000 Apps be measured on a machine too small for a cluster that has them, and notes the
moment at which a write arrives. It has no controllers, so no pod ever starts.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue
from threading import Condition, Thread
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from .programs import LOOPBACK
from .wakegate import Object


def kubeconfig(folder: Path, port: int) -> dict[str, str]:
    """Returns the environment variables that lead to an API server on a loopback port."""
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": f"http://{LOOPBACK}:{port}"}}],
        "contexts": [{"name": "local", "context": {"cluster": "local"}}],
        "current-context": "local",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return {"KUBECONFIG": str(folder / "kubeconfig")}


def merged(old: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    new = old | {key: merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in new.items() if value is not None}


class ApiServer(ThreadingHTTPServer):
    """Assumes that names are unique over all namespaces, and that every list covers them all."""

    request_queue_size = 128

    def __init__(self, objects: Iterable[Object]) -> None:
        super().__init__((LOOPBACK, 0), Handler)
        self.objects: dict[str, dict[str, Object]] = defaultdict(dict)
        self.changes: list[tuple[str, Object]] = []
        """The kind's plural and the object, for each version from 1 on."""
        self.changed = Condition()
        self.scale_writes: SimpleQueue[tuple[str, float]] = SimpleQueue()
        """The workload's name, and when the write arrived."""
        for each in objects:
            self.put(each)

    def put(self, given: Object) -> Object:
        plural, name = f"{given['kind'].lower()}s", given["metadata"]["name"]
        with self.changed:
            version = len(self.changes) + 1
            uid = self.objects[plural].get(name, {}).get("metadata", {}).get("uid")
            metadata = {"uid": uid or f"{version:036}", "resourceVersion": str(version)}
            new: Object = merged(given, {"metadata": metadata})
            self.objects[plural][name] = new
            self.changes.append((plural, new))
            self.changed.notify_all()
        return new


class Handler(BaseHTTPRequestHandler):
    server: ApiServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def parse_request(self) -> bool:
        self.arrived = time.perf_counter()
        return super().parse_request()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        plural, query = url.path.rsplit("/", 1)[1], dict(parse_qsl(url.query))
        if "watch" in query:
            return self.watch(plural, int(query["resourceVersion"]), int(query["timeoutSeconds"]))
        with self.server.changed:
            items, now = list(self.server.objects[plural].values()), len(self.server.changes)
        start, version = map(int, query.get("continue", f"0-{now}").split("-"))
        end = start + int(query.get("limit", len(items)))
        more = f"{end}-{version}" if end < len(items) else ""
        metadata = {"resourceVersion": str(version), "continue": more}
        self.answer({"metadata": metadata, "items": items[start:end]})

    def do_PATCH(self) -> None:
        plural, name, subresource = urlsplit(self.path).path.split("/")[-3:]
        old, patch = self.server.objects[plural][name], self.body()
        if isinstance(patch, list):
            # The one JSON patch that wakegate sends sets a whole status.
            new = self.server.put(old | {"status": patch[-1]["value"]})
        else:
            new = self.server.put(merged(old, patch))
        self.answer(new)
        if subresource == "scale":
            self.server.scale_writes.put((name, self.arrived))

    def do_POST(self) -> None:
        self.answer(self.body())

    def watch(self, plural: str, version: int, seconds: int) -> None:
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            with self.server.changed:
                if len(self.server.changes) == version:
                    self.server.changed.wait(left)
                news, version = self.server.changes[version:], len(self.server.changes)
            events = ({"type": "MODIFIED", "object": new} for kind, new in news if kind == plural)
            self.wfile.write("".join(f"{json.dumps(event)}\n" for event in events).encode())

    def body(self) -> Any:
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving(objects: Iterable[Object]) -> Iterator[ApiServer]:
    with ApiServer(objects) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
