"""Decides whether a soak has passed."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from ...table import heading, row
from .history import History, Kill, Request

# A process on a busy machine may take this long to notice that another was killed.
DETECTION_SECONDS = 1
# A request to a dead replica or pod must fail, not hang.
FAILING_SECONDS = 5
MOST_GROWTH_MIB = 4
# Connections to the API server come and go.
MOST_MORE_DESCRIPTORS = 4


@dataclass(frozen=True)
class FinalState:
    """What was left once the traffic had stopped."""

    # These are the counts that stayed above zero.
    counts: Mapping[str, int]
    descriptors_before: int
    descriptors_after: int
    arrivals: Mapping[int, Sequence[str]]
    logs: str


def cause(request: Request, pod: str | None, kills: Sequence[Kill]) -> str | None:
    """Explains a lost request by a kill of the very pod or replica that had it, if there was one."""
    for killed in kills:
        was_open = (
            request.began <= killed.ended + DETECTION_SECONDS
            and killed.began <= request.ended <= killed.ended + FAILING_SECONDS
        )
        if killed.back is None:
            if pod == killed.pod and was_open:
                return "open on a pod as it was killed"
        elif request.replica == killed.address and was_open:
            return "open on the replica as it was killed"
        # A refused connection leaves no trace of where the Service sent it.
        elif (
            request.port is None
            and str(request.fault).startswith("ConnectionRefusedError")
            and killed.began <= request.ended <= killed.back
        ):
            return "connection refused, never sent, before that replica was back"
    return None


def sent_to(logs: str) -> dict[int, str]:
    """Reads each request's pod from the access logs, for pods that died before reading it."""
    lines = (json.loads(line) for line in logs.splitlines() if '"pod_failed"' in line)
    return {
        int(found[1]): line["pod"]
        for line in lines
        if "pod" in line and (found := re.search(r"id=(\d+)", line.get("query", "")))
    }


def check_all(history: History, final: FinalState) -> dict[str, str]:
    """Prints the figures, and returns the findings of each check that failed."""
    pods = sent_to(final.logs) | {id: pods[-1] for id, pods in final.arrivals.items()}
    lost = [request for request in history.requests if request.fault]
    causes = {each.id: cause(each, pods.get(each.id), history.kills) for each in lost}
    unexplained = [(each, pods.get(each.id)) for each in lost if not causes[each.id]]
    answered = [each for each in history.requests if not each.fault and not each.abandoned]
    unseen = [each for each in answered if each.id not in final.arrivals]
    posts = [each for each in history.requests if each.kind.endswith(("POST", "gRPC"))]
    twice = [each for each in posts if len(final.arrivals.get(each.id, ())) > 1]
    quarter = len(history.readings) // 4
    # The first quarter warms up.
    early, late = history.readings[quarter : 2 * quarter], history.readings[-quarter:]
    mib = [median(each.mib for each in part) for part in (early, late)]
    busy = [median(each.descriptors for each in part) for part in (early, late)]
    resting = [final.descriptors_before, final.descriptors_after]

    figures: dict[str, object] = {
        "requests": len(history.requests),
        **{f"answered: {k}": n for k, n in sorted(Counter(r.kind for r in answered).items())},
        "abandoned by their clients": sum(each.abandoned for each in history.requests),
        **{f"lost: {k}": n for k, n in Counter(causes.values()).items() if k},
        "lost with no cause": len(unexplained),
        "POSTs that arrived twice": f"{len(twice)} of {len(posts)}",
        "pods that served": len(set(pods.values())),
        "wakes": final.logs.count('"message":"waking'),
        **history.events,
        "counts left above zero": len(final.counts),
        "MiB, second and last quarter": f"{mib[0]:.1f}, {mib[1]:.1f}",
        "descriptors, second and last quarter": f"{busy[0]:.0f}, {busy[1]:.0f}",
        "descriptors at rest, before and after": f"{resting[0]}, {resting[1]}",
    }
    heading("soak", "")
    for name, figure in figures.items():
        row(name, str(figure))
    print()
    findings = {
        "losses": "\n".join(f"{each} on {pod}" for each, pod in unexplained[:20]),
        "journal": "\n".join(map(str, unseen[:20])),
        "repeats": "\n".join(f"{each} on {final.arrivals[each.id]}" for each in twice[:20]),
        "counts": str(final.counts or ""),
        "memory": str(mib) if mib[1] > mib[0] + MOST_GROWTH_MIB else "",
        "descriptors": str(resting) if resting[1] > resting[0] + MOST_MORE_DESCRIPTORS else "",
    }
    return {check: found for check, found in findings.items() if found}
