"""Start-up: take the id map, shut out the host's files, start the launcher, then serve as the file worker."""

import gc
import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack, nullcontext, suppress

from ... import overlay
from . import linux, rootfs, trees, wire
from .file_worker import FileWorker
from .supervisor import Launcher
from .wire import Channel

_RESTARTED = "restarted"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# All that a sandbox sees of /sys: what runtimes read to size their thread pools and heaps.
_SYSTEM_FOLDERS = ("devices/system/cpu", "devices/system/node", "kernel/mm/transparent_hugepage")


def main() -> None:
    """Start up in the store. The arguments are this run's folder, the id mode and three sockets."""
    run_folder, mode, *numbers = sys.argv[1:6]
    greeting, file_worker_control, launcher_control = (socket.socket(fileno=int(each)) for each in numbers)
    single_id = mode == "single"
    runner = linux.pidfd_open(os.getppid())
    with Channel(greeting) as channel:
        try:
            if sys.argv[-1] != _RESTARTED:
                _become_root(channel, single_id)
                _protect_interpreter()
            _settle()
            _make_hub(f"{run_folder}/hub")
            launcher = linux.clone(linux.NEWPID)
        except EOFError:
            return
        except OSError as error:
            channel.fail(error)
            return
        if launcher == 0:
            file_worker_control.close()
            os.close(runner)
            _launch(channel, launcher_control, run_folder, single_id)
    launcher_control.close()
    try:
        handlers = FileWorker(single_id).handlers
        while runner not in linux.readable([runner, file_worker_control.fileno()]):
            if (request := wire.accept(file_worker_control)) is None:
                break
            wire.answer_on_a_thread(request, handlers)
    finally:
        os.kill(launcher, signal.SIGKILL)
        os.waitpid(launcher, 0)
        # Requests that are still at work may add a file or two meanwhile.
        for _ in range(5):
            with suppress(OSError):
                trees.remove(None, run_folder)
        os._exit(0)


def _become_root(channel: Channel, single_id: bool) -> None:
    linux.unshare(linux.NEWUSER | linux.NEWNS)
    linux.make_mounts_private()
    channel.send("map my ids")
    channel.receive()
    if not single_id:
        os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)


def _protect_interpreter() -> None:
    """A sandbox can make a command run /proc/self/exe, and so get hold of this interpreter's file.

    With a single id it may own that file, so then we start again from a read-only mount of it.
    """
    if os.stat("/proc/self/exe").st_uid == 0:
        path = os.readlink("/proc/self/exe")
        linux.bind(path, path)
        linux.make_read_only(path)
        os.execv(path, [*sys.orig_argv, _RESTARTED])


def _settle() -> None:
    """Set the state that every later process inherits."""
    # Changing ids cleared this, and without it no supervisor's id map can be written.
    linux.prctl(linux.SET_DUMPABLE, 1)
    linux.retitle(b"runner-sandbox")
    os.umask(0)
    most_files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 1 << 20)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    # A signal that the runner's parent ignored, as under `nohup`, would stay ignored in every command.
    # Python ignores two. Blocking them does as well, and leaves a command only its mask to reset.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE, signal.SIGXFSZ})
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    with ExitStack() as stack:  # From Python 3.15, the first use of this imports a module.
        stack.enter_context(nullcontext())
    sys.meta_path.clear()
    gc.freeze()


def _make_hub(hub: str) -> None:
    """A root with only what sandboxes are made from. It is also far quicker to copy than the host's."""
    linux.mount("tmpfs", hub, options="mode=755")
    for name in ("store", "proc", "own-proc", "dev", "sys", "stage"):
        os.mkdir(f"{hub}/{name}", 0o755)
    linux.bind(".", f"{hub}/store")
    for name in _DEVICES:
        linux.write_file(f"{hub}/dev/{name}", b"")
        linux.bind(f"/dev/{name}", f"{hub}/dev/{name}")
    linux.bind(f"{hub}/sys", f"{hub}/sys")  # As a mount of its own, it can be made read-only.
    with overlay.closing(os.open(f"{hub}/sys", overlay.FOLDER)) as system:
        for name in ("class/net/lo", "fs/cgroup"):
            os.close(trees.make_folders(system, name))
        for name in _SYSTEM_FOLDERS:
            if os.path.isdir(f"/sys/{name}"):
                os.close(trees.make_folders(system, name))
                linux.bind(f"/sys/{name}", f"{hub}/sys/{name}", linux.RECURSIVE)
    os.chdir(f"{hub}/store")


def _launch(channel: Channel, control: socket.socket, run_folder: str, single_id: bool) -> None:
    try:
        linux.prctl(linux.SET_DEATH_SIGNAL, signal.SIGKILL)
        os.chdir("..")
        linux.mount("proc", "proc", rootfs.INERT)
        linux.pivot_here()
        os.chdir("/store")
        launcher = Launcher(control, single_id)
        channel.send(rootfs.why_no_overlay(run_folder))
        channel.close()
        launcher.serve()
    except Exception as error:
        channel.fail(error)
    finally:
        os._exit(0)
