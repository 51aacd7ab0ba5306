"""Builds manifests, and runs wakegate and the sample app."""

import http.client
import json
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .programs import LOOPBACK, LoadTestError, free_ports, server, wait_until

Object = dict[str, Any]


def app(name: str, spec: object, namespace: str = "default") -> Object:
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "wakegate.dev/v1alpha1",
        "kind": "App",
        "metadata": metadata,
        "spec": spec,
    }


def documents(objects: Iterable[Object]) -> str:
    return "".join(f"---\n{json.dumps(each)}\n" for each in objects)


def send_request(port: int, method: str, host: str, path: str) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=120)) as connection:
        connection.request(method, path, headers={"Host": host})
        response = connection.getresponse()
        return response.status, response.read()


def fetch(port: int, method: str, host: str, path: str) -> bytes:
    status, body = send_request(port, method, host, path)
    if status != 200:
        raise LoadTestError(f"{method} {host}{path} was answered with {status}")
    return body


def get_request(host: str, target: str = "/") -> bytes:
    return f"GET {target} HTTP/1.1\r\nHost: {host}\r\nAccept: */*\r\n\r\n".encode()


@dataclass(frozen=True)
class Wakegate:
    pid: int
    port: int
    admin: int

    def connect(self) -> socket.socket:
        return socket.create_connection((LOOPBACK, self.port), timeout=30)

    def status(self) -> Object:
        status: Object = json.loads(fetch(self.admin, "GET", "localhost", "/status"))
        return status

    def is_ready(self) -> bool:
        try:
            return send_request(self.admin, "GET", "localhost", "/readyz")[0] == 200
        except ConnectionError:
            return False


@contextmanager
def running(
    binary: Path, *flags: str, cpu: int | None = None, env: Mapping[str, str] | None = None
) -> Iterator[Wakegate]:
    """Starts `wakegate run` with one traffic thread, and yields once it is ready."""
    port, admin = free_ports(2)
    addresses = ["--listen", f"{LOOPBACK}:{port}", "--admin", f"{LOOPBACK}:{admin}"]
    with server([str(binary), "run", *flags, *addresses, "--threads=1"], port, cpu, env) as pid:
        wakegate = Wakegate(pid, port, admin)
        wait_until("wakegate to be ready", wakegate.is_ready)
        yield wakegate


@contextmanager
def sample(binary: Path, *flags: str) -> Iterator[int]:
    """Starts the sample app, and yields its port."""
    [port] = free_ports(1)
    with server([str(binary), "sample", "--host", LOOPBACK, "--port", str(port), *flags], port):
        yield port
