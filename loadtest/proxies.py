"""The proxies under test, each set up to do the same work.

Each routes by host, keeps its connections to the backend, adds the same
four forwarding headers, and writes no access log.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from .cases import PLAIN, Case
from .programs import LOOPBACK, free_ports, need, output_of, server
from .wakegate import app, documents

HOST = "bench.localhost"
# HAProxy's defaults, 16 KiB and 64 KiB, suit only small requests.
HAPROXY_LARGE = "tune.bufsize 65536\ntune.h2.initial-window-size 1048576"


@dataclass(frozen=True)
class Setup:
    """What a proxy's configuration depends on."""

    binary: Path
    folder: Path
    case: Case
    port: int
    pods: Sequence[int]
    """The ports of the backend."""

    def write(self, name: str, content: str | bytes) -> str:
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    def certificate(self) -> str:
        """Makes a certificate for HOST. Its key is beside it, with the extension `.key`."""
        path = self.folder / "bench.pem"
        if not path.exists():
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
            names = ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=DNS:{HOST}"]
            files = ["-out", str(path), "-keyout", f"{path}.key"]
            output_of([need("openssl"), "req", "-x509", *key, *names, *files])
        return str(path)


@dataclass(frozen=True)
class Proxy:
    name: str
    command: Callable[[Setup], list[str]]
    can: Callable[[Case], bool] = lambda _: True


@contextmanager
def prepared(binary: Path, case: Case, pods: Sequence[int]) -> Iterator[Setup]:
    with TemporaryDirectory() as folder:
        yield Setup(binary, Path(folder), case, free_ports(1)[0], pods[: case.pods])


def wakegate(setup: Setup) -> list[str]:
    admin, spare = (f"{LOOPBACK}:{port}" for port in free_ports(2))
    # The load generators dial an IP, and so name no host in their TLS handshake.
    route: dict[str, object] = {"hosts": [HOST, "*"] if setup.case.tls else [HOST]}
    listen = ["--listen", f"{LOOPBACK}:{setup.port}"]
    if setup.case.tls:
        route["tls"] = {"certFile": setup.certificate(), "keyFile": f"{setup.certificate()}.key"}
        listen = ["--listen", spare, "--listen-tls", f"{LOOPBACK}:{setup.port}"]
    endpoints = [f"{LOOPBACK}:{port}" for port in setup.pods]
    revision = {"name": "v1", "endpoints": endpoints, "protocol": setup.case.backend}
    scaling = {"concurrencyLimit": setup.case.limit}
    apps = [app("bench", {"routes": [route], "revisions": [revision], "scaling": scaling})]
    asleep = {"revisions": [{"name": "v1", "process": {"command": [str(setup.binary), "sample"]}}]}
    apps += [app(f"other-{number}", asleep) for number in range(1, setup.case.routes)]
    flags = [*listen, "--admin", admin, "--threads", str(setup.case.threads)]
    return [str(setup.binary), "run", "-f", setup.write("bench.yaml", documents(apps)), *flags]


def haproxy(setup: Setup) -> list[str]:
    case = setup.case
    scheme = "https" if case.tls else "http"
    tls = f"ssl crt {setup.certificate()} alpn h2,http/1.1" if case.tls else ""
    config = f"""
global
    nbthread {case.threads}
    maxconn 4000
    {HAPROXY_LARGE if case.is_large else ""}
    ssl-default-bind-ciphersuites TLS_AES_256_GCM_SHA384
defaults
    mode http
    timeout connect 5s
    timeout client 1m
    timeout server 1m
    timeout http-request 30s
frontend front
    bind {LOOPBACK}:{setup.port} {tls}
    option forwardfor
    http-request set-header X-Forwarded-Proto {scheme}
    http-request set-header X-Forwarded-Host %[req.hdr(host)]
    http-request set-header Forwarded for=%[src];host=%[req.hdr(host)];proto={scheme}
    use_backend bench if {{ req.hdr(host) -i {HOST} }}
backend bench
    http-reuse always
    server pod {LOOPBACK}:{setup.pods[0]} {"proto h2" if case.backend == "h2c" else ""}
"""
    return [need("haproxy"), "-db", "-f", setup.write("haproxy.cfg", config)]


def nginx(setup: Setup) -> list[str]:
    case = setup.case
    options = ("ssl " if case.tls else "") + ("http2" if case.client in ("http2", "grpc") else "")
    tls = ""
    if case.tls:
        tls = (
            f"ssl_certificate {setup.certificate()}; ssl_certificate_key {setup.certificate()}.key;"
        )
    module, scheme = ("grpc", "grpc") if case.client == "grpc" else ("proxy", "http")
    upgrade = "proxy_set_header Upgrade $http_upgrade;" if case.client == "websocket" else ""
    config = f"""
    client_max_body_size 0;
    ssl_protocols TLSv1.3;
    client_body_buffer_size 64k;
    proxy_http_version 1.1;
    proxy_buffering off;
    proxy_request_buffering off;
    {module}_buffer_size {"64k" if case.is_large else "4k"};
    proxy_buffers 8 64k;
    upstream bench {{
        server {LOOPBACK}:{setup.pods[0]};
        keepalive 2000;
        keepalive_requests 1000000000;
    }}
    server {{
        listen {LOOPBACK}:{setup.port} {options};
        server_name {HOST};
        {tls}
        location / {{
            {module}_pass {scheme}://bench;
            proxy_set_header Host $host;
            proxy_set_header Connection "{"upgrade" if upgrade else ""}";
            {upgrade}
            {module}_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            {module}_set_header X-Forwarded-Proto $scheme;
            {module}_set_header X-Forwarded-Host $host;
            {module}_set_header Forwarded "for=$remote_addr;host=$host;proto=$scheme";
        }}
    }}
"""
    return nginx_with(setup, config)


def nginx_with(setup: Setup, http: str) -> list[str]:
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = f"""
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 8000; }}
http {{
    access_log off;
    {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
    keepalive_requests 1000000000;
    {http}
}}
"""
    file = setup.write("nginx.conf", config)
    return [need("nginx"), "-p", str(setup.folder), "-e", "stderr", "-c", file]


@contextmanager
def many_pods(binary: Path, count: int) -> Iterator[list[int]]:
    """Runs one nginx on many ports. A process for each would add the cost of waking it."""
    ports = free_ports(count)
    listen = " ".join(f"listen {LOOPBACK}:{port};" for port in ports)
    with prepared(binary, PLAIN, ports) as setup:
        command = nginx_with(setup, f"server {{ {listen} return 200 'Hello from a pod'; }}")
        with server(command, ports[-1]):
            yield ports


WAKEGATE = Proxy("wakegate", wakegate)
PEERS = {
    "haproxy": Proxy("HAProxy", haproxy),
    # nginx speaks HTTP/2 to a backend only as gRPC.
    "nginx": Proxy("nginx", nginx, lambda case: case.backend == "http1" or case.client == "grpc"),
}
