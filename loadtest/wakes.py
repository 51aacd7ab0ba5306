"""The time to clear the backlog of a wake onto real app servers, and the requests that fail."""

import asyncio
import errno
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from statistics import median
from tempfile import TemporaryFile

from . import leastconn
from .cases import PLAIN
from .paced_client import PacedClient
from .programs import LOOPBACK, LoadTestError, need, server, spare_cpu
from .proxies import WAKEGATE, Proxy, Setup, prepared
from .rounds import Plan
from .table import heading, row, spread

REQUESTS = 500
START_SECONDS = 5
TIMEOUT_SECONDS = 15
# The wakes of a run overlap while they only hold, and are released this far apart.
STAGGER_SECONDS = 1.5
WSGI_APP = """
def application(environ, start_response):
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"""


@dataclass(frozen=True)
class AppServer:
    name: str
    command: Callable[[Setup], list[str]]
    maxconn: int
    """The most requests that the tuned HAProxy sends it at once."""

    def proxies(self) -> list[Proxy]:
        return [WAKEGATE, *leastconn.for_wakes(self.maxconn)]


@dataclass(frozen=True)
class Figures:
    seconds: float
    failed: int
    timed_out: bool


def python(setup: Setup) -> list[str]:
    setup.write("index.html", "ok")
    return [sys.executable, "-m", "http.server", "--bind", LOOPBACK, str(setup.pods[0])]


def gunicorn(setup: Setup) -> list[str]:
    setup.write("hello.py", WSGI_APP)
    return [need("gunicorn"), "--bind", f"{LOOPBACK}:{setup.pods[0]}", "hello"]


def node(setup: Setup) -> list[str]:
    create = "require('http').createServer((_, response) => response.end('ok'))"
    return [need("node"), "-e", f"{create}.listen({setup.pods[0]}, '{LOOPBACK}')"]


APP_SERVERS = (
    # Its listen backlog is 5.
    AppServer("`http.server`", python, maxconn=5),
    AppServer("gunicorn", gunicorn, maxconn=32),
    AppServer("Node", node, maxconn=32),
)


def measure(plan: Plan) -> None:
    title = f"From ready to the last of {REQUESTS} requests held over {START_SECONDS} s"
    print(f"{title}: the median of {plan.runs} wakes, ± half their range\n")
    with spare_cpu() as cpu:
        runs = [one_run(plan, cpu) for _ in range(plan.runs)]
    names = [proxy.name for proxy in APP_SERVERS[0].proxies()]
    heading("app", *(f"{figure}: {name}" for figure in ("seconds", "failed") for name in names))
    for app in APP_SERVERS:
        by_proxy = [[run[app.name, name] for run in runs] for name in names]
        failed = [spread([wake.failed for wake in own]) for own in by_proxy]
        row(app.name, *map(seconds_cell, by_proxy), *failed)
    print()


def seconds_cell(wakes: Sequence[Figures]) -> str:
    """A wake in which a client gave up would have taken longer, so its time is a lower bound."""
    seconds = [wake.seconds for wake in wakes]
    if any(wake.timed_out and wake.seconds <= median(seconds) for wake in wakes):
        return f"over {median(seconds):.1f}"
    return spread(seconds, 2)


def one_run(plan: Plan, cpu: int) -> dict[tuple[str, str], Figures]:
    subjects = [(app, proxy) for app in APP_SERVERS for proxy in app.proxies()]

    async def in_turn(turn: int, app: AppServer, proxy: Proxy) -> Figures:
        # The proxy starts only now, because wakegate probes less often the longer it has waited.
        await asyncio.sleep(turn * STAGGER_SECONDS)
        # This keeps the app's port from being given to another socket during the start.
        port = stack.enter_context(bound(0)).getsockname()[1]
        setup = stack.enter_context(prepared(plan.binary, PLAIN, [port]))
        await asyncio.to_thread(stack.enter_context, server(proxy.command(setup), setup.port, cpu))
        return await one_wake(app, setup)

    async def all_wakes() -> list[Figures]:
        return await asyncio.gather(*(in_turn(turn, *each) for turn, each in enumerate(subjects)))

    with ExitStack() as stack:
        figures = asyncio.run(all_wakes())
    return dict(zip(((app.name, proxy.name) for app, proxy in subjects), figures, strict=True))


async def one_wake(app: AppServer, setup: Setup) -> Figures:
    with closing(PacedClient(setup.port)) as client:
        rate = REQUESTS // START_SECONDS
        backlog = asyncio.create_task(client.send(REQUESTS, rate, TIMEOUT_SECONDS))
        await asyncio.sleep(START_SECONDS)
        async with listening(app, setup) as ready:
            outcomes = await backlog
    return Figures(
        seconds=max(ready, *(outcome.ended for outcome in outcomes)) - ready,
        failed=sum(not outcome.is_ok for outcome in outcomes),
        timed_out=any(outcome.ended - outcome.due >= TIMEOUT_SECONDS for outcome in outcomes),
    )


@asynccontextmanager
async def listening(app: AppServer, setup: Setup) -> AsyncIterator[float]:
    """Runs the app for the length of the block, and yields the time at which it began to listen."""
    with TemporaryFile("a+") as log:
        # It gets a process group, so that gunicorn's worker is stopped with it.
        process = await asyncio.create_subprocess_exec(
            *app.command(setup),
            cwd=setup.folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS - START_SECONDS
            while not is_listening(setup.pods[0]):
                if process.returncode is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise LoadTestError(f"{app.name} did not start:\n{log.read()}")
                await asyncio.sleep(0.002)
            yield time.monotonic()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


def bound(port: int) -> socket.socket:
    """Linux lets such sockets share a port until one of them listens."""
    with ExitStack() as stack:
        new = stack.enter_context(socket.socket())
        new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        new.bind((LOOPBACK, port))
        stack.pop_all()
    return new


def is_listening(port: int) -> bool:
    """This binds, since a connect would wait behind the very backlog that is being timed."""
    try:
        bound(port).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return True
    return False
