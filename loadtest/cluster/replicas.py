"""Three replicas from the chart: how busy scarce pods stay, and what failures cost."""

import time
from concurrent.futures import ThreadPoolExecutor

from ..programs import LoadTestError, output_of, wait_until
from ..table import heading, row, tail
from .replica_group import TESTCLUSTER, ReplicaGroup, Response, installed
from .rig import Cluster

PODS = 2
LENGTH = 0.1
SCARCE = {"concurrencyLimit": 1, "minScale": PODS, "maxScale": PODS}


def check(answers: list[Response]) -> None:
    if failed := [answer.status for answer in answers if answer.status != 200]:
        raise LoadTestError(f"{len(failed)} requests failed, the first with {failed[0]}")
    if any(answer.concurrency > 1 for answer in answers):
        raise LoadTestError("a pod had two requests at once")


def busy(group: ReplicaGroup, clients: list[int], seconds: int) -> list[str]:
    """Returns the pods' busy time, each replica's requests, and the longest request's time."""
    with group.load("shop", clients, LENGTH) as answers:
        time.sleep(1)
        start = time.monotonic()
        time.sleep(seconds)
    check(answers)
    counted = [answer for answer in answers if start <= answer.ended < start + seconds]
    served = [sum(answer.replica == replica for answer in counted) for replica in group.replicas]
    return [
        f"{len(counted) * LENGTH / seconds / PODS:.1%}",
        " / ".join(map(str, served)),
        f"{max(answer.took for answer in counted) * 1000:.0f} ms",
    ]


def sharing(cluster: Cluster, seconds: int) -> None:
    with installed(cluster, {"shop": SCARCE}) as group:
        group.wait_for_pods("shop", PODS)
        print(f"Two pods with a limit of 1, 100 ms requests, {seconds} s; the leader comes first\n")
        heading("clients", "pods busy", "requests", "slowest")
        for clients in ([4, 0, 0], [1, 1, 1], [2, 2, 2], [1, 10, 1]):
            row(" / ".join(map(str, clients)), *busy(group, clients, seconds))

        print("\nMilliseconds for one instant request, while one of the two pods is taken\n")
        heading("the free slot is at", "median", "p90", "worst")
        leader, member, other = group.replicas
        with ThreadPoolExecutor() as pool:
            taken = pool.submit(leader.send_request, "shop", 10)
            wait_until("the long request", lambda: leader.revision("shop")["inFlight"] == 1)
            for name, turn in (("this replica", [member]), ("another", [member, other])):
                answers = [replica.send_request("shop", 0) for replica in turn * 100]
                check(answers)
                row(name, *tail([answer.took * 1000 for answer in answers[1:]]))
            check([taken.result()])
    print()


def failover(cluster: Cluster) -> None:
    print("Seconds from a signal to the leader until the others can again\n")
    heading("signal", "wake a revision", "wake one that has a limit", "scale one up")
    apps: dict[str, dict[str, int]] = {
        "free": {},
        "limited": {"concurrencyLimit": 1},
        "grows": {"target": 1, "minScale": 1},
    }
    for signal in ("TERM", "KILL", "STOP"):
        with installed(cluster, {"shop": SCARCE, **apps}) as group, ThreadPoolExecutor() as pool:
            group.wait_for_pods("shop", PODS)
            group.wait_for_pods("grows", 1)
            leader, member, _ = group.replicas
            with group.load("shop", [0, 2, 2], LENGTH) as answers:
                time.sleep(2)
                leader.signal(signal)
                start = time.monotonic()
                wakes = [pool.submit(member.send_request, app, 0) for app in ("free", "limited")]
                with group.load("grows", [0, 2, 2], 1):
                    wait_until("more pods", lambda: group.scale("grows") > 1)
                    scaled = time.monotonic() - start
                woken = [wake.result() for wake in wakes]
            if signal == "STOP":
                leader.signal("CONT")
            check(answers + woken)
            row(signal, *(f"{answer.took:.1f}" for answer in woken), f"{scaled:.1f}")
    print()


def outage(cluster: Cluster, seconds: int) -> None:
    with installed(cluster, {"shop": SCARCE, "cold": {"concurrencyLimit": 1}}) as group:
        group.wait_for_pods("shop", PODS)
        print(f"Two clients at each replica, with the API server stopped for {seconds} s\n")
        heading("API server", "pods busy", "requests", "slowest")
        row("up", *busy(group, [2, 2, 2], 10))
        with ThreadPoolExecutor() as pool:
            stopped = pool.submit(output_of, [str(TESTCLUSTER), "outage", str(seconds)])
            time.sleep(1)
            held = [pool.submit(replica.send_request, "cold", 0) for replica in group.replicas]
            row("down", *busy(group, [2, 2, 2], seconds - 4))
            if stopped.done() or any(request.done() for request in held):
                raise LoadTestError(f"the outage did not last: {stopped.result()}")
            if not all(replica.is_ready() for replica in group.replicas):
                raise LoadTestError("a replica turned unready")
            stopped.result()
            started = time.monotonic()
            answers = [request.result() for request in held]
        check(answers)
        late = max(answer.ended for answer in answers) - started
        print(f"\nRequests held for a sleeping App were answered {late:.1f} s after its restart\n")
