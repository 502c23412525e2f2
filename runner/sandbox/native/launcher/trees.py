"""Measuring, making and deleting folders that hostile programs wrote and may still be changing."""

import os
import stat
from contextlib import suppress

from ...overlay import FOLDER, closing, look, walk_layers
from . import linux

_DEEPEST_REMOVAL = 64


def disk_usage(layers: list[str]) -> int:
    """Of these layers, top first, taken as one."""
    total, linked = 0, set()
    for _, _, _, status, _, _ in walk_layers(layers):
        if status.st_ino not in linked:
            total += status.st_blocks * 512
            if status.st_nlink > 1:
                linked.add(status.st_ino)
    return total


def make_folders(root: int, path: str, links_left: int = 40) -> int:
    """Open the folder at `path` inside `root`, making what is missing, even at the far end of a link."""
    with suppress(FileNotFoundError):
        return linux.open_inside(root, path, os.O_RDONLY | os.O_DIRECTORY)
    reached = ""
    for name in filter(None, path.split("/")):
        with closing(linux.open_inside(root, reached, os.O_PATH)) as parent:
            status = look(parent, name)
            if status is None:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o755, dir_fd=parent)
            elif stat.S_ISLNK(status.st_mode) and links_left:
                target = os.path.join(reached, os.readlink(name, dir_fd=parent))
                os.close(make_folders(root, target, links_left - 1))
        reached += "/" + name
    return linux.open_inside(root, path, os.O_RDONLY | os.O_DIRECTORY)


def remove(parent: int | None, name: str) -> None:
    """Delete whatever is at `name`, however deep."""
    try:
        os.unlink(name, dir_fd=parent)
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        with suppress(FileNotFoundError):
            with closing(os.open(name, FOLDER, dir_fd=parent)) as top:
                while _empty(top, top, 0):
                    pass
            os.rmdir(name, dir_fd=parent)


def _empty(top: int, folder: int, depth: int) -> bool:
    """Empty a folder. Those too deep move to the top for another pass; returns whether any did."""
    moved = False
    for name in os.listdir(folder):
        with suppress(FileNotFoundError):
            try:
                os.unlink(name, dir_fd=folder)
            except IsADirectoryError:
                with suppress(OSError):  # Most are empty, and this is far quicker than looking.
                    os.rmdir(name, dir_fd=folder)
                    continue
                if depth == _DEEPEST_REMOVAL:
                    os.rename(name, os.urandom(8).hex(), src_dir_fd=folder, dst_dir_fd=top)
                    moved = True
                    continue
                with closing(os.open(name, FOLDER, dir_fd=folder)) as child:
                    moved |= _empty(top, child, depth + 1)
                os.rmdir(name, dir_fd=folder)
    return moved
