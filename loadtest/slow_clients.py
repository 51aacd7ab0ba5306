"""Slow clients, which stay for as long as the usual ones are measured."""

import socket
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

from .programs import LOOPBACK, LoadTestError
from .proxies import HOST, Setup
from .wakegate import get_request

# Neither body comes to its end within a run.
ENDLESS = 1 << 30
UPLOAD = f"POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {ENDLESS}\r\n\r\n".encode()
DOWNLOAD = get_request(HOST, f"/?size={ENDLESS}")
STEP_BYTES, STEP_SECONDS = 1024, 0.25
# Each download fills some MiB of socket buffers, so most slow clients upload instead.
ONE_DOWNLOAD_IN = 10


@contextmanager
def slow_clients(setup: Setup) -> Iterator[None]:
    if not setup.case.slow_clients:
        yield
        return
    with ExitStack() as stack:

        def begin(request: bytes) -> socket.socket:
            client = stack.enter_context(socket.create_connection((LOOPBACK, setup.port), 10))
            client.sendall(request)
            return client

        readers = [begin(DOWNLOAD) for _ in range(setup.case.slow_clients // ONE_DOWNLOAD_IN)]
        writers = [begin(UPLOAD) for _ in range(setup.case.slow_clients - len(readers))]
        if not all(reader.recv(STEP_BYTES).startswith(b"HTTP/1.1 200") for reader in readers):
            raise LoadTestError("a slow download was refused")
        # The buffers on the way fill up before the measurement starts.
        time.sleep(2 * STEP_SECONDS)
        stop = Event()
        trickling = stack.enter_context(ThreadPoolExecutor(1)).submit(
            trickle, readers, writers, stop
        )
        try:
            yield
        finally:
            stop.set()
        trickling.result()


def trickle(
    readers: Sequence[socket.socket], writers: Sequence[socket.socket], stop: Event
) -> None:
    while not stop.wait(STEP_SECONDS):
        for writer in writers:
            writer.sendall(bytes(STEP_BYTES))
        if not all(reader.recv(STEP_BYTES) for reader in readers):
            raise LoadTestError("a slow download was cut")
