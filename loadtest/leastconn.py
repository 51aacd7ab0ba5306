"""HAProxy with `balance leastconn`: plain and tuned, for a bad pod and for a wake."""

from .programs import LOOPBACK, need
from .proxies import Proxy, Setup


def haproxy(name: str, *directives: str, server_options: str = "") -> Proxy:
    """HAProxy has no default timeouts, so it gets those of the other load tests."""

    def command(setup: Setup) -> list[str]:
        servers = [f"server pod-{port} {LOOPBACK}:{port} {server_options}" for port in setup.pods]
        backend = "\n    ".join([*directives, *servers])
        config = f"""
global
    nbthread 1
    maxconn 4000
defaults
    mode http
    timeout connect 5s
    timeout client 1m
    timeout server 1m
listen bench
    bind {LOOPBACK}:{setup.port}
    balance leastconn
    {backend}
"""
        return [need("haproxy"), "-db", "-f", setup.write("haproxy.cfg", config)]

    return Proxy(name, command)


PLAIN_NAME, TUNED_NAME = "HAProxy", "tuned HAProxy"
FOR_BAD_PODS = (
    haproxy(PLAIN_NAME),
    haproxy(
        TUNED_NAME,
        "timeout connect 500ms",
        "retries 3",
        "option redispatch 1",
        "retry-on all-retryable-errors",
        "http-request disable-l7-retry unless METH_GET",
        # A pod that fails requests still passes a TCP check, so `rise` keeps it out for 10 s.
        "default-server check inter 500ms fall 2 rise 20",
        "default-server observe layer7 error-limit 3 on-error mark-down",
        # This ends an open connection whose request is not acknowledged. In HAProxy 2.6.12 it has
        # no effect on a `default-server` line.
        server_options="tcp-ut 500ms",
    ),
)


def for_wakes(maxconn: int) -> tuple[Proxy, Proxy]:
    """HAProxy refuses requests while its servers are down, so these have no checks.

    They hold a request by retrying its connect, after `timeout connect` or 1 s if that is less.
    """
    retries = "retries 1000"
    queue = ("timeout connect 50ms", "timeout queue 1m", f"default-server maxconn {maxconn}")
    return haproxy(PLAIN_NAME, retries), haproxy(TUNED_NAME, retries, *queue)
