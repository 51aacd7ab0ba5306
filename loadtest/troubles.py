"""Slow and broken clients, and a broken pod, all for the App at `HOST`."""

import asyncio
import random
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from . import http2
from .wakegate import get_request

HOST = "rough.localhost"
BROKEN_PATH = "/broken"
FLOOD_STREAMS = 100
BAD_RESPONSES = (
    b"\x00\xffnot HTTP at all\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nshort",
    b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nfar too long",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    b"HTTP/1.1 200 OK\r\nPadding: " + b"x" * 200_000,
    b"",
)


@dataclass(frozen=True)
class Trouble:
    name: str
    # Each client connects, acts, closes, pauses, and starts again.
    clients: int
    pause: float
    act: Callable[[StreamReader, StreamWriter], Awaitable[object]]


def post(framing: str, body: str) -> bytes:
    return f"POST / HTTP/1.1\r\nHost: {HOST}\r\n{framing}\r\n\r\n{body}".encode()


async def dribble(_: StreamReader, writer: StreamWriter) -> None:
    for byte in get_request(HOST):
        writer.write(bytes([byte]))
        await writer.drain()
        await asyncio.sleep(random.uniform(0, 0.5))


def stall(request: bytes) -> Callable[[StreamReader, StreamWriter], Awaitable[None]]:
    async def act(_: StreamReader, writer: StreamWriter) -> None:
        writer.write(request)
        await asyncio.Event().wait()

    return act


async def flood(reader: StreamReader, writer: StreamWriter) -> None:
    streams = range(1, 2 * FLOOD_STREAMS, 2)
    heads = (http2.request(stream, "POST", HOST, "/?sleep=1s", {}) for stream in streams)
    writer.write(http2.PREFACE + b"".join(heads))
    # This pause lets the streams be routed, so that each reset undoes some work.
    await asyncio.sleep(0.005)
    writer.write(b"".join(map(http2.cancel, streams)))
    await reader.read(1)


async def half_close(reader: StreamReader, writer: StreamWriter) -> None:
    writer.write(get_request(HOST, "/?sleep=100ms"))
    await asyncio.sleep(0.005)
    writer.write_eof()
    await reader.read()


async def misstate_length(reader: StreamReader, writer: StreamWriter) -> None:
    requests = (
        post("Content-Length: 2", "far too long\r\n\r\n"),
        post("Content-Length: 2\r\nContent-Length: 3", "abc"),
        post("Content-Length: 2\r\nTransfer-Encoding: chunked", "0\r\n\r\n"),
        post("Transfer-Encoding: chunked", "2\r\nabc\r\n"),
    )
    writer.write(random.choice(requests))
    await reader.read(1)


async def request_broken_pod(reader: StreamReader, writer: StreamWriter) -> None:
    writer.write(get_request(HOST, BROKEN_PATH))
    await reader.read(1)


async def broken_pod(reader: StreamReader, writer: StreamWriter) -> None:
    try:
        if b"?silent" in await reader.readuntil(b"\r\n\r\n"):
            await reader.read()
        writer.write(random.choice(BAD_RESPONSES))
        await writer.drain()
    except (OSError, EOFError, asyncio.CancelledError):
        pass
    finally:
        writer.close()


TROUBLES = (
    Trouble("dribbled heads", 200, 0, dribble),
    Trouble("stalled uploads", 200, 0, stall(post("Content-Length: 1000", "x"))),
    Trouble("stalled downloads", 20, 0, stall(get_request(HOST, "/?size=1Gi"))),
    Trouble("floods of reset streams", 2, 0.05, flood),
    Trouble("half-closed connections", 10, 0.05, half_close),
    Trouble("wrong lengths", 10, 0.05, misstate_length),
    Trouble("garbage answers", 10, 0.05, request_broken_pod),
    Trouble("a silent pod", 200, 0, stall(get_request(HOST, f"{BROKEN_PATH}?silent"))),
)
