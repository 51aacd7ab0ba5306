"""A burst of held requests: the memory that it takes, and the time to release it."""

import socket
import struct
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from .programs import LOOPBACK, LoadTestError, cpu_seconds, memory_mib, spare_cpu, wait_until
from .rounds import Plan
from .table import heading, row, spread
from .wakegate import app, documents, fetch, get_request, running, sample

# This many requests are held before the first reading, so that one-time allocations are left out.
FIRST = 10
# A reset leaves no port in TIME_WAIT, and a few bursts would otherwise use them all.
RESET = struct.pack("ii", 1, 0)


def measure(plan: Plan, count: int) -> None:
    with spare_cpu() as cpu:
        runs = [one_burst(plan.binary, count, cpu) for _ in range(plan.runs)]
    print(f"{count:,} held HTTP/1.1 requests: the median of {plan.runs} bursts\n")
    heading("figure", "wakegate")
    names = ("KiB for each while held", "seconds from ready to last answer", "CPU-seconds of those")
    for name, figures in zip(names, zip(*runs, strict=True), strict=True):
        row(name, spread(figures, 2))
    print()


def one_burst(binary: Path, count: int, cpu: int) -> tuple[float, float, float]:
    with ExitStack() as stack:
        pod = stack.enter_context(sample(binary, "--ready-after=1h"))
        revision = {"endpoints": [f"{LOOPBACK}:{pod}"], "readiness": {"path": "/healthz"}}
        file = Path(stack.enter_context(TemporaryDirectory()), "held.yaml")
        file.write_text(documents([app("held", {"revisions": [{"name": "v1", **revision}]})]))
        wakegate = stack.enter_context(running(binary, "-f", str(file), cpu=cpu))
        clients: list[socket.socket] = []

        def hold(total: int) -> float:
            while len(clients) < total:
                clients.append(stack.enter_context(wakegate.connect()))
                clients[-1].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET)
                clients[-1].sendall(get_request("held.localhost"))
            wait_until(
                f"{total} requests to be held, which takes `ulimit -Hn` above twice that",
                lambda: wakegate.status()["revisions"][0]["held"] == total,
            )
            return memory_mib(wakegate.pid)

        before = hold(FIRST)
        each = (hold(max(count, FIRST + 1)) - before) * 1024 / (len(clients) - FIRST)

        start, cpu_before = time.monotonic(), cpu_seconds(wakegate.pid)
        fetch(pod, "GET", "localhost", "/healthz?ready=true")
        for client in clients:
            if not (answer := client.recv(1024)).startswith(b"HTTP/1.1 200"):
                raise LoadTestError(f"a held request was answered with {answer!r}")
        return each, time.monotonic() - start, cpu_seconds(wakegate.pid) - cpu_before
