"""What some installs read and write, and whether a container's changes touch any of it."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runner.records.changes import FileChange
from runner.sandbox.archive import parents

# What any installer may read.
SYSTEM = ("/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr", "/var/cache", "/var/lib", "/var/spool")
# Wherever these are, they can tell an installer what is installed, or what to do.
_PYTHON_STATE = re.compile(r"\.(dist-info|egg-info|egg-link|egg)(/|$)|/\.python-versions?$")
# Modules beyond the standard library that Python or pip imports if it finds them.
_IMPORTED = re.compile(
    r"_.*|pip|setuptools|wheel|pkg_resources|distutils|(site|user)customize|keyring|cryptography|OpenSSL|socks"
    r"|brotli\w*|zstandard|simplejson|chardet|charset_normalizer|typing_extensions|ipywidgets|IPython|org"
)
# Python checks bytecode against its source, and that which an agent wrote is emptied before grading.
_BYTECODE = re.compile(r"/__pycache__(/[^/]+\.pyc)?$")


@dataclass(frozen=True)
class Footprint:
    # Each with all that is under it.
    reads: Sequence[str] = SYSTEM
    # Folders on Python's path in which only some modules matter, such as the working directory.
    import_folders: Sequence[str] = ()
    writes: Sequence[FileChange] = ()

    def first_conflict(self, changes: Iterable[FileChange]) -> str | None:
        """The first changed path that could make the installs do anything else."""
        written = {one.path: one for one in self.writes}
        # Other programs share these folders, whoever makes them.
        whole = {*self.reads} | {
            one.path for one in self.writes if one.kind != "modified" and not one.path.endswith("/.cache")
        }
        on_the_way = {parent for path in (*whole, *written) for parent in parents(path)}
        on_the_way.update(path for folder in self.import_folders for path in (folder, *parents(folder)))
        for change in changes:
            path, ours = change.path, written.get(change.path)
            if _BYTECODE.search(path) and change.type in ("file", "folder", None):
                continue
            if change.type == "folder" and ours:
                conflicts = (ours.type, ours.mode, ours.owner) != ("folder", change.mode, change.owner)
                conflicts |= change.kind == "added" and path in whole
            elif change.type == "folder" and change.kind == "modified":
                # It is listed because something in it changed, unless it has been closed.
                conflicts = change.mode & 0o555 != 0o555 and not whole.isdisjoint([path, *parents(path)])
            else:
                conflicts = (
                    bool(ours or _PYTHON_STATE.search(path))
                    or not whole.isdisjoint([path, *parents(path)])
                    or (change.type != "folder" and path in on_the_way)
                    or any(_shadows(change, folder) for folder in self.import_folders)
                )
            if conflicts:
                return path
        return None


def _shadows(change: FileChange, folder: str) -> bool:
    """Whether it is a module in `folder` that an installer could import."""
    top, _, rest = change.path.removeprefix(folder.rstrip("/") + "/").partition("/")
    name, _, suffix = top.partition(".")
    is_module = rest.startswith("__init__.") or change.type == "link" or suffix.endswith(("py", "pyc", "so"))
    known = name in sys.stdlib_module_names or _IMPORTED.fullmatch(name)
    return bool(is_module and known and name not in ("__init__", "__main__", "test"))
