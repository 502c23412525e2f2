"""Engines that a test may harm: private ones of its own, and a switchboard in front of the shared one."""

import json
import os
import shutil
import socket
import subprocess
import tarfile
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from runner.sandbox.docker.backend import DockerBackend
from runner.sandbox.docker.engine.stream import shut_down
from runner.sandbox.docker.images import store
from runner.sandbox.docker.ownership.leftovers import owned
from runner.sandbox.docker.ownership.owner import OWNER
from runner.sandbox.protocol import BackendOptions
from tests.support.images import Handmade
from tests.support.needs import missing
from tests.support.sandboxes import eventually, tar_of

ENGINE_SCRIPT = Path(__file__).parents[2] / ".ci" / "engine"
TINY = "runner-test-tiny:1"


def opened(**options):
    return closing(DockerBackend(BackendOptions(**options)))


def owner_of(backend):
    return backend._resources.owner.id


def things_of(engine, owner):
    return [str(thing) for thing in owned(engine, f"{OWNER}={owner}")]


def need_root_and(*programs):
    if os.geteuid() != 0:
        missing("A private engine needs root.")
    for program in programs:
        if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
            missing(f"{program} is not installed; run .ci/install-engine.")


def tiny_image(*extra_layers, **options):
    """BusyBox alone: no Python and no bash."""
    if not (program := shutil.which("busybox")):
        missing("busybox is not installed; run .ci/install-engine.")
    names = subprocess.check_output([program, "--list"], text=True).split()
    layer = tar_of(
        ("tmp", None, {"type": tarfile.DIRTYPE, "mode": 0o1777}),
        ("etc/passwd", b"root:x:0:0::/:/bin/sh\n", {}),
        ("bin/busybox", Path(program).read_bytes(), {"mode": 0o755}),
        *(
            (f"bin/{name}", None, {"type": tarfile.SYMTYPE, "linkname": "busybox"})
            for name in names
            if name != "busybox"
        ),
    )
    image = Handmade([layer.getvalue(), *extra_layers], {"Env": ["PATH=/bin"]}, **options)
    # Podman builds only on an image that has a history.
    history = [{"created": "2020-01-01T00:00:00Z"}] * len(image.layers)
    image.config = json.dumps({**json.loads(image.config), "history": history}).encode()
    return image


def load_tiny(folder):
    (folder / "tiny.tar").write_bytes(tiny_image().saved(TINY))
    return store.load(folder / "tiny.tar")


@contextmanager
def short_folder():
    """A socket's path must be short, and pytest's are not."""
    with tempfile.TemporaryDirectory(prefix="engine-", dir="/tmp") as folder:
        yield Path(folder)


def _breakable_runtime(folder):
    """A folder for PATH, with a runc that starts no command while `broken_runtime` says so."""
    real = shutil.which("runc", path=f"{os.environ['PATH']}:/usr/sbin")
    script = f"""#!/bin/sh
        case " $* " in *" exec "*) [ ! -e {folder}/broken ] || {{ cat {folder}/broken >&2; exit 1; }} ;; esac
        exec {real} "$@"
        """
    (folder / "bin").mkdir()
    (folder / "bin/runc").write_text(script)
    (folder / "bin/runc").chmod(0o755)
    return folder / "bin"


@contextmanager
def broken_runtime():
    """For the private engine at DOCKER_HOST."""
    flag = Path(os.environ["DOCKER_HOST"].removeprefix("unix://")).with_name("broken")
    flag.write_text("out of order")
    try:
        yield
    finally:
        flag.unlink()


@contextmanager
def small_engine(megabytes):
    """The folder of a Docker engine with a disk of this size."""
    need_root_and("dockerd", "slirp4netns", "runc")
    with short_folder() as folder:
        (folder / "data").mkdir()
        start = f'mount -t tmpfs -o size={megabytes}m tmpfs "$1/data" && "$0" start "$1"'
        env = {**os.environ, "PATH": f"{_breakable_runtime(folder)}:{os.environ['PATH']}"}
        try:
            argv = ["unshare", "--mount", "sh", "-c", start, ENGINE_SCRIPT, folder]
            subprocess.run(argv, env=env, check=True)
            yield folder
        finally:
            subprocess.run([ENGINE_SCRIPT, "stop", folder], check=True)


@contextmanager
def podman_engine():
    """The address of Podman's socket. Its namespaces take its mounts and processes with them when it ends."""
    need_root_and("podman", "runc")
    with short_folder() as folder:
        path = folder / "podman.sock"
        settings = '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n'
        (folder / "containers.conf").write_text(settings)
        serve = (
            "for place in /run /dev/shm /var/lib /etc/cni; do mount -t tmpfs tmpfs $place; done; "
            f"podman --root {folder}/data --runtime {_breakable_runtime(folder)}/runc "
            "--cgroup-manager cgroupfs --events-backend file "
            f"system service --time 0 unix://{path} & wait"
        )
        spaces = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        env = {**os.environ, "CONTAINERS_CONF": str(folder / "containers.conf")}
        process = subprocess.Popen([*spaces, "sh", "-c", serve], env=env)
        try:
            eventually(lambda: path.exists() or process.poll() is not None)
            yield f"unix://{path}"
        finally:
            process.kill()
            process.wait()


class Switchboard:
    """Passes connections on to the shared engine, until it is told to hang or to die."""

    def __init__(self, listener, address):
        self.address, self.requests = address, []
        self._listener, self._target = listener, os.environ["DOCKER_HOST"].removeprefix("unix://")
        self._flowing, self._connections = threading.Event(), []
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def hang(self):
        self._flowing.clear()

    def die(self):
        for connection in [self._listener, *self._connections]:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, engine = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._connections += [client, engine]
                engine.connect(self._target)
                for ends in ((client, engine), (engine, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                if data.startswith((b"GET /", b"POST /", b"PUT /", b"DELETE /")):
                    self.requests.append(data.partition(b" HTTP/")[0].decode())
                target.sendall(data)
            shut_down(target, socket.SHUT_WR)


@contextmanager
def switchboard(listener=None, address=None):
    if not os.environ["DOCKER_HOST"].startswith("unix://"):
        missing("This test needs DOCKER_HOST to be a Unix socket.")
    with short_folder() as folder:
        if listener is None:
            listener, address = socket.socket(socket.AF_UNIX), f"unix://{folder}/docker.sock"
            listener.bind(f"{folder}/docker.sock")
        listener.listen()
        board = Switchboard(listener, address)
        try:
            yield board
        finally:
            board.die()
