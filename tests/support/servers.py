"""Aerospike servers for tests and benchmarks: in a container, or from an `asd` on PATH."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import aerospike
from aerospike.exception import AerospikeError

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "docker" / "aerospike.conf"
IMAGE = "aerospike/aerospike-server:8.1.2.4"
CONFIG_IN_CONTAINER = "/etc/langgraph/aerospike.conf"


def free_ports(count):
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def url_of(*ports):
    return f"aerospike://{','.join(f'127.0.0.1:{port}' for port in ports)}/test"


def wait_until_ready(port, nodes=1, check_alive=lambda: None):
    """An open port comes too early. Ready is a cluster of that size, with no data on the move."""
    deadline = time.monotonic() + 120
    while True:
        check_alive()
        try:
            client = aerospike.client({"hosts": [("127.0.0.1", port)]})
            try:
                answers = client.info_all(f"cluster-stable:size={nodes}")
            finally:
                client.close()
            keys = [answer for _, answer in answers.values()]
            if len(keys) == nodes and len(set(keys)) == 1 and keys[0] and "ERROR" not in keys[0]:
                return
            problem = answers
        except AerospikeError as error:
            problem = error
        if time.monotonic() > deadline:
            raise RuntimeError(f"The server on port {port} did not get ready: {problem}")
        time.sleep(0.1)


class Node:
    """One `asd` on loopback, whose data outlasts its restarts."""

    def __init__(self, folder, number, ports, seed_ports, edits):
        self.port, fabric, heartbeat = ports
        self.url = url_of(self.port)
        self._folder = folder
        self._process = None
        for name in ("data", "smd", "usr/udf/lua"):
            (folder / name).mkdir(parents=True)
        seeds = "".join(f"\nmesh-seed-address-port 127.0.0.1 {port}" for port in seed_ports)
        config = CONFIG.read_text()
        for old, new in {
            "port 3000\n": f"port {self.port}\n",
            "port 3001\n": f"port {fabric}\n",
            "port 3002\n": f"port {heartbeat}{seeds}\n",
            "address any": "address 127.0.0.1",
            "node-id a1": f"node-id a{number}",
            "/opt/aerospike": str(folder),
            **edits,
        }.items():
            assert old in config, f"{CONFIG} no longer holds {old!r}"
            config = config.replace(old, new)
        (folder / "aerospike.conf").write_text(config)

    def launch(self):
        command = ["asd", "--foreground", "--config-file", self._folder / "aerospike.conf"]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def wait(self, nodes=1):
        wait_until_ready(self.port, nodes, self._check_alive)

    def start(self, nodes=1):
        self.launch()
        self.wait(nodes)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _check_alive(self):
        if self._process.poll() is not None:
            raise RuntimeError("asd exited:\n" + (self._folder / "log").read_text()[-2000:])


@contextmanager
def local_cluster(size=1, edits=None):
    """Start nodes from the shared config. `edits` maps text in it to what replaces it."""
    with tempfile.TemporaryDirectory(prefix="asd-") as folder, ExitStack() as stack:
        ports = free_ports(3 * size)
        seeds = ports[2::3] if size > 1 else []
        nodes = [
            Node(Path(folder, str(n)), n + 1, ports[3 * n : 3 * n + 3], seeds, edits or {})
            for n in range(size)
        ]
        for node in nodes:
            stack.callback(node.kill)
            node.launch()
        for node in nodes:
            node.wait(size)
        yield nodes


def docker_answers():
    from docker.errors import DockerException
    from requests import RequestException

    import docker

    with suppress(DockerException, RequestException):
        return docker.from_env(timeout=5).ping()
    return False


@contextmanager
def container():
    from testcontainers.core.config import testcontainers_config
    from testcontainers.core.container import DockerContainer

    # The clean-up container mounts the Docker socket by the host's path, which Docker Desktop
    # refuses. The `with` below removes the server without it.
    testcontainers_config.ryuk_disabled = True
    (port,) = free_ports(1)
    server = (
        DockerContainer(IMAGE)
        .with_volume_mapping(str(CONFIG), CONFIG_IN_CONTAINER)
        .with_command(f"--config-file {CONFIG_IN_CONTAINER}")
    )
    server.ports["3000/tcp"] = ("127.0.0.1", port)

    def check_alive():
        server.reload()
        if server.status in ("exited", "dead"):
            log = b"".join(server.get_logs()).decode(errors="replace")
            raise RuntimeError("asd exited in its container:\n" + log[-2000:])

    with server:
        wait_until_ready(port, check_alive=check_alive)
        yield url_of(port)


def has_any_server():
    return bool(os.environ.get("AEROSPIKE_URL") or shutil.which("asd")) or docker_answers()


@contextmanager
def any_server():
    """Yield a real server's URL and where it came from, or two `None`s."""
    if url := os.environ.get("AEROSPIKE_URL"):
        if not url.startswith("aerospike://"):
            raise RuntimeError("AEROSPIKE_URL must start with aerospike://, or be unset.")
        yield url, "the server at AEROSPIKE_URL"
    elif docker_answers():
        with container() as url:
            yield url, f"a container of {IMAGE}"
    elif shutil.which("asd"):
        with local_cluster() as (node,):
            yield node.url, "a local asd"
    else:
        yield None, None
