"""A sandbox's files: the overlay, the kernel's folders, and the files that are lent to it."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress

from ... import overlay
from ...overlay import FOLDER, closing
from . import linux, trees
from .transfer import Unpacker, pack

INERT = linux.NOSUID | linux.NODEV | linux.NOEXEC
_KERNEL_FOLDERS = ("proc", "sys", "dev")
_READ_ONLY = ("sys", "sysrq-trigger", "irq", "bus", "fs")
_MASKED_FILES = ("kcore", "keys", "key-users", "timer_list", "sched_debug", "latency_stats", "cmdline")
_MASKED_FOLDERS = ("acpi", "scsi", "asound")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}


def _mount_overlay(folder: str, lowers: list[str], target: str) -> None:
    """Layers are named by descriptor, since the options must fit in one page however many there are."""
    for path in (folder, f"{folder}/upper", f"{folder}/work"):
        os.mkdir(path, 0o755)
    with ExitStack() as stack:
        upper, work, *below = (
            str(stack.enter_context(closing(os.open(path, os.O_PATH))))
            for path in (f"{folder}/upper", f"{folder}/work", *lowers)
        )
        os.chdir("/proc/self/fd")
        stack.callback(os.chdir, "/store")
        # Without `volatile`, unmounting waits for the whole disk to sync.
        options = f"lowerdir={':'.join(below)},upperdir={upper},workdir={work},userxattr,volatile"
        linux.mount("overlay", target, options=options)


def why_no_overlay(run_folder: str) -> str:
    """Try what sandboxes need of the store's file system. Empty if all is well."""
    lower = f"{run_folder}/probe-lower"
    try:
        os.mkdir(lower)
        os.setxattr(lower, overlay.OPAQUE, b"y")
        os.mknod(f"{lower}/whiteout", stat.S_IFCHR, 0)
        _mount_overlay(f"{run_folder}/probe", [lower], "/stage")
        try:
            linux.write_file("/stage/file", b"")
        finally:
            linux.unmount("/stage")
    except OSError as error:
        return str(error.strerror)
    return ""


def _make_scaffold(path: str, lent: Iterable[str]) -> None:
    """The bottom layer. It holds the mount points, so that they never appear among a sandbox's changes."""
    if os.path.isdir(path):
        return
    draft = f"{path}-{os.urandom(8).hex()}"
    os.mkdir(draft, 0o755)
    with closing(os.open(draft, FOLDER)) as root:
        for name in _KERNEL_FOLDERS:
            os.mkdir(name, 0o755, dir_fd=root)
        for file in lent:
            with closing(trees.make_folders(root, os.path.dirname(file))) as parent:
                os.mknod(os.path.basename(file), 0o644, dir_fd=parent)
    try:
        os.rename(draft, path)
    except OSError:  # Another sandbox was quicker.
        trees.remove(None, draft)


def prepare() -> None:
    """Mount what is the same for each of an init's sandboxes, in its own copy of the hub."""
    linux.make_read_only("/sys")
    linux.mount("proc", "/own-proc", INERT)
    for path in (f"/own-proc/{name}" for name in _READ_ONLY):
        with suppress(FileNotFoundError):
            linux.bind(path, path)
            linux.make_read_only(path)
    # The hub's /sys/fs/cgroup is empty, and now read-only.
    for source, names in (("/dev/null", _MASKED_FILES), ("/sys/fs/cgroup", _MASKED_FOLDERS)):
        for name in names:
            with suppress(FileNotFoundError):
                linux.bind(source, f"/own-proc/{name}")


def enter(
    folder: str,
    lowers: list[str],
    scaffold: str,
    lent: Mapping[str, bytes],
    volumes: list[tuple[str, str, bool, bool]],
    single_id: bool,
) -> None:
    """Mount everything and make it the root. `lowers` are top first."""
    _make_scaffold(scaffold, lent)
    room = sum(map(len, lent.values())) + (16 << 20)
    linux.mount("tmpfs", "/stage", linux.NOSUID | linux.NODEV, f"mode=755,size={room}")
    os.mkdir("/stage/root", 0o755)
    _mount_overlay(folder, [*lowers, scaffold], "/stage/root")
    os.chdir("/stage/root")
    for name in _KERNEL_FOLDERS:
        status = overlay.look(None, name)
        if status is None or not stat.S_ISDIR(status.st_mode):
            trees.remove(None, name)
            os.mkdir(name, 0o755)
    linux.move("/own-proc", "proc")
    linux.bind("/sys", "sys", linux.RECURSIVE)
    _mount_dev()
    with closing(os.open(".", FOLDER)) as root:
        for volume in volumes:
            _mount_volume(root, *volume, single_id)
        for number, (path, content) in enumerate(lent.items()):
            _lend(root, path, content, f"/stage/{number}")
    linux.pivot_here()


def _mount_dev() -> None:
    linux.mount("tmpfs", "dev", linux.NOSUID, "mode=755,size=64m")
    for name in os.listdir("/dev"):
        os.mknod(f"dev/{name}")
        linux.bind(f"/dev/{name}", f"dev/{name}")
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"dev/{name}")
    os.mkdir("dev/shm", 0o1777)
    os.mkdir("dev/pts", 0o755)
    # Terminals of its own: the host's are not in this instance.
    linux.mount("devpts", "dev/pts", linux.NOSUID | linux.NOEXEC, "newinstance,ptmxmode=666,mode=620,max=256")


def _mount_volume(root: int, path: str, folder: str, read_only: bool, fill: bool, single_id: bool) -> None:
    """Mount a folder of the store. As in Docker, an empty one first takes what the image has at `path`."""
    with suppress(FileExistsError):
        os.mkdir(f"/store/{folder}", 0o755)
    with closing(os.open(f"/store/{folder}", FOLDER)) as volume:
        if fill and not os.listdir(volume):
            with suppress(FileNotFoundError), closing(linux.open_inside(root, path, os.O_DIRECTORY)) as old:
                Unpacker(volume, layer=False, single_id=single_id).unpack(pack(old, ".", attributes=False))
                status = os.fstat(old)
                os.fchown(volume, status.st_uid, status.st_gid)
                os.fchmod(volume, stat.S_IMODE(status.st_mode))
        with closing(trees.make_folders(root, path)) as target, closing(linux.detached_bind(volume)) as mount:
            linux.attach(mount, target, ".")
            if read_only:
                linux.make_read_only(f"/proc/self/fd/{mount}")


def _lend(root: int, path: str, content: bytes, source: str) -> None:
    linux.write_file(source, content)
    os.chmod(source, 0o644)
    above, name = os.path.split(path)
    with closing(trees.make_folders(root, above)) as parent, closing(os.open(source, os.O_PATH)) as file:
        if overlay.look(parent, name) is None:  # The image hides the scaffold's mount point.
            os.mknod(name, 0o644, dir_fd=parent)
        with closing(linux.detached_bind(file)) as mount:
            linux.attach(mount, parent, name)
