"""Edits Apps and kills or restarts pods while the traffic runs, one event at a time."""

import itertools
import os
import random
import select
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from ...programs import LoadTestError, wait_until
from ..chart import REPLICAS
from .history import History, Kill, Reading
from .installation import Installation, Pod, spec

PAUSE_SECONDS = 5


@dataclass
class Events:
    installation: Installation
    history: History
    # This replica is never stopped, so that a leak has time to show.
    long_lived: Pod | None = None

    def run(self, seconds: float) -> None:
        start = time.monotonic()
        self.note("rolling restart", self.roll)
        self.long_lived = min(self.installation.replicas(), key=is_leader)
        round_of_events: list[tuple[str, Callable[[], bool]]] = [
            ("edit", self.edit_split),
            ("pod crash", lambda: self.kill_pod(None)),
            ("edit", self.edit_limit),
            ("App added or deleted", self.toggle_app),
            ("edit", self.edit_workload),
            ("pod deletion", lambda: self.kill_pod(self.delete)),
            ("edit", self.edit_name),
            ("graceful restart", self.restart),
        ]
        for name, action in itertools.cycle(round_of_events):
            # However short the run is, each kind of event happens at least once.
            if time.monotonic() > start + seconds and self.history.events["graceful restart"]:
                return
            if self.history.events["pod crash"] and not self.history.events["leader killed"]:
                self.note("leader killed", self.kill_leader)
            self.note(name, action)

    def note(self, name: str, action: Callable[[], bool]) -> None:
        time.sleep(PAUSE_SECONDS)
        began = time.strftime("%X")
        if action():
            self.history.events[name] += 1
            print(f"  {began} to {time.strftime('%X')}: {name}", file=sys.stderr)
        if self.long_lived:
            metrics = self.long_lived.metrics()
            mib = metrics["process_resident_memory_bytes"] / 2**20
            self.history.readings.append(Reading(mib, metrics["process_open_fds"]))
            print(f"    {mib:.1f} MiB, {metrics['process_open_fds']} descriptors", file=sys.stderr)

    def edit_split(self) -> bool:
        weights = random.choice([(1, 1), (9, 1), (1, 9), (0, 1)])
        for revision, weight in zip(
            self.installation.specs["web"]["revisions"], weights, strict=True
        ):
            revision["weight"] = weight
        return self.publish("web")

    def edit_limit(self) -> bool:
        scaling = self.installation.specs["limited"]["scaling"]
        scaling["concurrencyLimit"] = scaling["target"] = scaling["concurrencyLimit"] % 3 + 1
        return self.publish("limited")

    def edit_workload(self) -> bool:
        workload = self.installation.specs["web"]["revisions"][1]["workload"]
        workload["name"] = "web-3" if workload["name"] == "web-2" else "web-2"
        return self.publish("web")

    def edit_name(self) -> bool:
        name = random.choice(["rpc", "limited", "direct"])
        self.installation.specs[name]["revisions"][0]["name"] = f"r{self.history.events['edit']}"
        return self.publish(name)

    def toggle_app(self) -> bool:
        if self.installation.specs.pop("visitor", None):
            self.installation.kubectl("delete", "wgapp", "visitor")
            return True
        self.installation.specs["visitor"] = spec("visitor") | {"service": {"name": "visitor"}}
        return self.publish("visitor")

    def publish(self, name: str) -> bool:
        self.installation.publish(name)
        return True

    def delete(self, pod: Pod) -> None:
        self.installation.kubectl("delete", "pod", pod.name, "--wait=false", "--ignore-not-found")

    def kill_pod(self, means: Callable[[Pod], None] | None) -> bool:
        # A second crash would have the kubelet back off.
        pods = [pod for pod in self.installation.pods("app") if pod.restarts == 0]
        killed = end(random.choice(pods), means) if pods else None
        self.history.kills += [killed] if killed else []
        return killed is not None

    def roll(self) -> bool:
        self.installation.kubectl("rollout", "restart", "deployment/wakegate")
        return bool(self.installation.settle())

    def victim(self) -> Pod:
        """Picks the leader, unless that is the replica that is never stopped."""
        return max(
            (pod for pod in self.installation.replicas() if pod != self.long_lived), key=is_leader
        )

    def restart(self) -> bool:
        self.delete(self.victim())
        return bool(self.installation.settle())

    def kill_leader(self) -> bool:
        victim = self.victim()
        if not is_leader(victim) or not (killed := end(victim, None)):
            raise LoadTestError("the lead changed hands for no cause")

        def is_back() -> bool:
            replicas = self.installation.replicas()
            return len(replicas) == REPLICAS and victim not in replicas

        wait_until("the killed replica to return", is_back, pause=0.5)
        self.history.kills.append(replace(killed, back=time.monotonic()))
        return bool(self.installation.settle())


def is_leader(replica: Pod) -> bool:
    return replica.metrics()["wakegate_leader"] == 1


def end(pod: Pod, means: Callable[[Pod], None] | None) -> Kill | None:
    """Ends a pod's process by `means`, or with SIGKILL. Returns None if it has already gone."""
    pid = pod.pid()
    if pid is None:
        return None
    try:
        process = os.pidfd_open(pid)
    except ProcessLookupError:
        return None
    try:
        began = time.monotonic()
        if means:
            means(pod)
        else:
            signal.pidfd_send_signal(process, signal.SIGKILL)
        if not select.select([process], [], [], 60)[0]:
            raise LoadTestError(f"{pod.name} would not end")
        return Kill(pod.name, pod.address, began, time.monotonic())
    finally:
        os.close(process)
