"""A WebSocket load generator: on each connection, one message and then its echo, over and over."""

import selectors
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass

from .programs import LOOPBACK, LoadTestError
from .proxies import HOST, Setup

MASK_SIZE = 4


@dataclass
class Conversation:
    socket: socket.socket
    awaited: int


def handshake(host: str, target: str) -> bytes:
    return (
        f"GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: upgrade\r\nUpgrade: websocket\r\n"
        "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    ).encode()


def frame(size: int) -> bytes:
    """Encodes a binary message of zeros, with a mask of zeros."""
    if size < 126:
        length = bytes([0x80 | size])
    elif size < 1 << 16:
        length = b"\xfe" + size.to_bytes(2, "big")
    else:
        length = b"\xff" + size.to_bytes(8, "big")
    return b"\x82" + length + bytes(MASK_SIZE + size)


def connect(port: int) -> socket.socket:
    connection = socket.create_connection((LOOPBACK, port), timeout=10)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(handshake(HOST, "/"))
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    if not head.startswith(b"HTTP/1.1 101"):
        raise LoadTestError(f"the upgrade was refused: {head!r}")
    return connection


def echoes(setup: Setup, seconds: int) -> int:
    message = frame(setup.case.upload)
    echo_size = len(message) - MASK_SIZE
    buffer = bytearray(echo_size)
    count = 0
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for _ in range(setup.case.concurrency):
            connection = stack.enter_context(connect(setup.port))
            selector.register(connection, selectors.EVENT_READ, Conversation(connection, echo_size))
            connection.sendall(message)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for key, _ in selector.select(1):
                talk: Conversation = key.data
                received = talk.socket.recv_into(buffer)
                if not received:
                    raise LoadTestError("a WebSocket was closed")
                talk.awaited -= received
                if talk.awaited == 0:
                    count += 1
                    talk.awaited = echo_size
                    talk.socket.sendall(message)
    return count
