"""A real Docker Swarm and HAProxy in a private network, with no route out and no registry."""

import ctypes
import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import docker
from docker import types

from support import eventually

CLONE_NEWNET = 0x40000000
SITE = "http://127.0.0.1:8080/"
STATS = "http://foresail:stats-secret@127.0.0.1:8404/stats"
PROXY_CONFIG = """\
resolvers swarm
  nameserver embedded 127.0.0.11:53
  accepted_payload_size 4096

defaults
  mode http
  retries 5
  option redispatch 1
  retry-on all-retryable-errors
  timeout connect 500ms
  timeout server 5s
  timeout client 30s

backend replicas
  server-template task 30 tasks.shop_web:8000 resolvers swarm init-addr none check inter 1s

frontend web
  bind :8080
  default_backend replicas

frontend raw
  mode tcp
  bind :8081

frontend admin
  bind :8404
  stats uri /stats
  stats auth foresail:stats-secret
"""


class NoEngineError(Exception):
    pass


@contextmanager
def private_network():
    """Moves this thread, and so all that it starts, to where only loopback exists."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home:
        if libc.unshare(CLONE_NEWNET):
            raise NoEngineError(f"no network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            libc.setns(home.fileno(), CLONE_NEWNET)


@contextmanager
def swarm():
    """Yields the engine's address."""
    needs = ("dockerd", "haproxy", "busybox", "ip", "iptables")
    if missing := [program for program in needs if not shutil.which(program)]:
        raise NoEngineError(f"not installed: {', '.join(missing)}")
    with ExitStack() as stack:
        stack.enter_context(private_network())
        # Not pytest's folder: a socket's path must be short.
        home = Path(tempfile.mkdtemp(prefix="swarm", dir="/tmp"))
        stack.callback(_remove, home)
        address = f"unix://{home}/docker.sock"
        (home / "daemon.json").write_text("{}")
        places = {
            "config-file": "daemon.json",
            "data-root": "lib",
            "exec-root": "run",
            "pidfile": "pid",
        }
        options = [f"--{option}={home / name}" for option, name in places.items()]
        log = stack.enter_context((home / "log").open("w"))
        engine = subprocess.Popen(
            ["dockerd", f"--host={address}", *options], stdout=log, stderr=log
        )
        stack.callback(engine.wait)
        stack.callback(engine.terminate)
        eventually(lambda: engine.poll() is not None or "API listen" in (home / "log").read_text())
        if engine.poll() is not None:
            raise NoEngineError((home / "log").read_text()[-600:])
        api = stack.enter_context(docker.APIClient(address))
        api.init_swarm(advertise_addr="127.0.0.1", listen_addr="127.0.0.1")
        stack.callback(api.leave_swarm, force=True)
        yield address


def _remove(home):
    mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for mount in sorted(mounts, reverse=True):
        if Path(mount).is_relative_to(home):
            subprocess.run(["umount", "--lazy", mount], check=True)
    shutil.rmtree(home)


class Shop:
    """The service `shop_web` behind HAProxy, both from an image of this machine's programs."""

    def __init__(self, address):
        self.api = docker.APIClient(address)
        self.api.import_image_from_data(_image(), repository="shop")
        # By id, because a tag would send the engine to Docker Hub.
        self.image = self.api.inspect_image("shop")["Id"]
        self.api.create_network("shop", driver="overlay")
        self.create("shop_web", types.ServiceMode("replicated", 2))
        ports = {port: (port, "tcp", "host") for port in (8080, 8404)}
        self.create("shop_lb", None, ["/haproxy", "-W", "-db", "-f", "/haproxy.cfg"], ports)

    def create(self, name, mode, command=("/busybox", "httpd", "-f", "-p", "8000"), ports=None):
        container = types.ContainerSpec(self.image, list(command), stop_signal="SIGKILL")
        self.api.create_service(
            types.TaskTemplate(container, networks=["shop"]),
            name=name,
            labels={"team": "shop"},
            mode=mode,
            # Round-robin DNS needs no IPVS, which some kernels lack.
            endpoint_spec=types.EndpointSpec("dnsrr", ports),
        )

    def running(self, name="shop_web"):
        """The running tasks' containers, by task id."""
        tasks = self.api.tasks({"service": name, "desired-state": "running"})
        return {
            task["ID"]: task["Status"]["ContainerStatus"]["ContainerID"]
            for task in tasks
            if task["Status"]["State"] == "running"
        }

    def reload_proxy(self):
        [container] = self.running("shop_lb").values()
        self.api.kill(container, "SIGUSR2")


def _image():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
        for name in ("haproxy", "busybox"):
            program = shutil.which(name)
            archive.add(program, name)
            linked = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
            for library in re.findall(r"(/\S+) \(0x", linked):
                archive.add(library)
        for name, text in (("haproxy.cfg", PROXY_CONFIG), ("index.html", "ok\n")):
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()
