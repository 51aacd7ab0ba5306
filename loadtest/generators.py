"""The load generators. Each counts responses for some seconds, and any failure ends the test."""

import re

from . import websocket
from .cases import BROWSER_HEADERS
from .programs import LOOPBACK, LoadTestError, need, output_of
from .proxies import HOST, Setup

STREAMS_PER_CONNECTION = 16


def generate(setup: Setup, seconds: int) -> int:
    generators = {"http1": wrk, "http2": h2load, "grpc": h2load, "websocket": websocket.echoes}
    return generators[setup.case.client](setup, seconds)


def url(setup: Setup) -> str:
    return f"{'https' if setup.case.tls else 'http'}://{LOOPBACK}:{setup.port}{setup.case.target}"


def browser_flags(setup: Setup) -> list[str]:
    headers = BROWSER_HEADERS.items() if setup.case.browser else ()
    return [word for name, value in headers for word in ("-H", f"{name}: {value}")]


def wrk(setup: Setup, seconds: int) -> int:
    case = setup.case
    command = [need("wrk"), "-t1", f"-c{case.concurrency}", f"-d{seconds}s", "-H", f"Host: {HOST}"]
    command += ["--timeout=30s", *browser_flags(setup)]
    if not case.keep_alive:
        command += ["-H", "Connection: close"]
    if case.upload:
        script = f'wrk.method = "POST"\nwrk.body = string.rep("x", {case.upload})\n'
        command += ["-s", setup.write("upload.lua", script)]
    output = output_of([*command, url(setup)])
    count = re.search(r"(\d+) requests in", output)
    if not count or "Socket errors" in output or "Non-2xx" in output:
        raise LoadTestError(f"requests failed:\n{output}")
    return int(count[1])


def h2load(setup: Setup, seconds: int) -> int:
    case = setup.case
    connections = max(1, case.concurrency // STREAMS_PER_CONNECTION)
    command = [need("h2load"), f"-c{connections}", f"-m{STREAMS_PER_CONNECTION}", f"-D{seconds}"]
    command += ["-H", f":authority: {HOST}", *browser_flags(setup)]
    body = bytes(case.upload)
    if case.client == "grpc":
        command += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        body = len(body).to_bytes(5, "big") + body
    if body:
        command += ["-d", setup.write("upload", body)]
    output = output_of([*command, url(setup)])
    count = re.search(r"(\d+) succeeded, 0 failed, 0 errored, 0 timeout", output)
    if not count or not re.search(r"Application protocol: h2c?\n", output):
        raise LoadTestError(f"requests failed:\n{output}")
    # A gRPC error has status 200 too, but no message.
    data = re.search(r"\((\d+)\) data", output)
    if not data or int(data[1]) < int(count[1]) * case.download:
        raise LoadTestError(f"answers were cut short:\n{output}")
    return int(count[1])
