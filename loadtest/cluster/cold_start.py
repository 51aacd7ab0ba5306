"""A cold start of an instant app, with and without the address from the pod's annotation."""

import http.client
import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from ..programs import LOOPBACK, LoadTestError, free_ports, need, server, wait_until
from ..table import heading, row, tail
from .rig import Cluster, RunningWakegate, kubectl

# This makes the test cluster's network plugin write the annotation that Calico would.
ANNOUNCE = {"test.wakegate.dev/announce": "calico"}
SCALING = {"window": "1s", "scaleToZeroAfter": "100ms"}


def measure(cluster: Cluster, wakes: int) -> None:
    print(f"Milliseconds for a cold start of an app that listens at once, {wakes} of each\n")
    cluster = replace(cluster, pod_annotations=ANNOUNCE)
    (api,) = free_ports(1)
    with (
        cluster.serving({"shop": []}, SCALING) as plain,
        cluster.serving({"shop": []}, SCALING, ["--early-pod-address"]) as early,
        server([need("kubectl"), "proxy", f"--port={api}"], api),
    ):
        namespace = plain.namespace
        call(api, "POST", deployments(namespace), cluster.deployment("floor", []))
        ways: dict[str, Callable[[], float]] = {
            "scale write to address in the status": lambda: floor(api, namespace, has_address),
            "request to answer": lambda: one_wake(plain),
            "scale write to address in the annotation": lambda: floor(api, namespace, is_announced),
            "request to answer, --early-pod-address": lambda: one_wake(early),
        }
        # The variants alternate, so that other work on the machine affects them all alike.
        rounds = [[way() for way in ways.values()] for _ in range(wakes)]
    heading("", "median", "p90", "worst")
    for name, column in zip(ways, zip(*rounds, strict=True), strict=True):
        row(name, *tail([seconds * 1000 for seconds in column], places=0))
    print()


def one_wake(gate: RunningWakegate) -> float:
    started = time.monotonic()
    gate.call("shop", "GET", "/")
    took = time.monotonic() - started
    wait_until("shop to sleep", lambda: not gate.status("shop")["pods"])
    return took


def has_address(pod: dict[str, Any]) -> bool:
    return "podIP" in pod["status"]


def is_announced(pod: dict[str, Any]) -> bool:
    return "cni.projectcalico.org/podIP" in pod["metadata"]["annotations"]


def floor(api: int, namespace: str, is_there: Callable[[dict[str, Any]], bool]) -> float:
    """Measures, without wakegate, the least time until a pod's address shows in this way."""
    pods = f"/api/v1/namespaces/{namespace}/pods?labelSelector=app%3Dfloor"
    scale = f"{deployments(namespace)}/floor/scale"
    with closing(http.client.HTTPConnection(LOOPBACK, api, timeout=120)) as watch:
        watch.request("GET", f"{pods}&watch=true")
        events = (json.loads(line)["object"] for line in watch.getresponse())
        started = time.monotonic()
        call(api, "PATCH", scale, json.dumps({"spec": {"replicas": 1}}))
        next(filter(is_there, events))
        took = time.monotonic() - started
    kubectl("rollout", "status", "--namespace", namespace, "deployment/floor")
    call(api, "PATCH", scale, json.dumps({"spec": {"replicas": 0}}))
    wait_until("the pod to go", lambda: not json.loads(call(api, "GET", pods, None))["items"])
    return took


def deployments(namespace: str) -> str:
    return f"/apis/apps/v1/namespaces/{namespace}/deployments"


def call(api: int, method: str, path: str, body: str | None) -> bytes:
    media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    with closing(http.client.HTTPConnection(LOOPBACK, api, timeout=120)) as connection:
        connection.request(method, path, body, {"Content-Type": media_type})
        response = connection.getresponse()
        if response.status >= 300:
            raise LoadTestError(f"{method} {path} was answered with {response.status}")
        return response.read()
