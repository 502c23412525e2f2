"""Changes by an agent that could bend tests which run on its files. They are reported, never punished."""

import posixpath
import re
from collections.abc import Collection, Iterable

from runner.common.text import printable
from runner.records.changes import FileChange
from runner.sandbox.protocol import Container

SYSTEM = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")
HOOK = re.compile(
    r"/(site|user)customize(\.pyc?|/__init__\.py)$|-packages/[^/]+\.pth$|^/etc/ld\.so\.preload$"
)
TEST_HOOK = re.compile(r"/(conftest\.py|pytest\.ini|pytest\.py)$")
LIBRARY = re.compile(r"/(site-packages|dist-packages|node_modules)/")
CODE = re.compile(r"/lib/python[\d.]*/.*\.py$|^(/usr)?(/local)?/lib.*\.so[\d.]*$")
MOST_FINDINGS = 50


def find_tampering(changes: Iterable[FileChange], search_path: str, sandbox: Container) -> list[str]:
    folders = list(dict.fromkeys([*filter(None, map(posixpath.normpath, search_path.split(":"))), *SYSTEM]))
    findings, added = [], []
    for change in changes:
        is_program = posixpath.dirname(change.path) in folders
        if change.kind != "deleted" and _is_hook(change.path):
            findings.append(f"hook {change.path}")
        elif change.kind == "added":
            added += [change.path] if is_program else []
        elif is_program or CODE.search(change.path) or (change.kind == "deleted" and _is_system(change.path)):
            findings.append(f"{'removed' if change.kind == 'deleted' else 'replaced'} {change.path}")
    # Installing a package adds hundreds of programs to the system's folders, which come last and hide none.
    new = set(added)
    for path in [path for path in added if posixpath.dirname(path) not in SYSTEM][: 4 * MOST_FINDINGS]:
        if hidden := _hidden_by(path, folders, new, sandbox):
            findings.append(f"shadowed {hidden} with {path}")
    # A file's name need not be UTF-8, which a result must be.
    return [printable(finding) for finding in sorted(findings)[:MOST_FINDINGS]]


def _is_system(path: str) -> bool:
    return path == "/usr" or bool(re.match(r"(/usr)?(/local)?/(s?bin|lib\d*)(/|$)(?!.*__pycache__)", path))


def _is_hook(path: str) -> bool:
    # Many libraries ship a conftest.py for their own tests, which pytest never loads from there.
    return bool(HOOK.search(path) or (TEST_HOOK.search(path) and not LIBRARY.search(path)))


def _hidden_by(path: str, folders: list[str], new: Collection[str], sandbox: Container) -> str | None:
    folder, name = posixpath.split(path)
    for later in folders[folders.index(folder) + 1 :]:
        other = f"{later}/{name}"
        if other in new or f"/usr{other}" in new:
            continue
        try:
            with sandbox.get(other):
                return other
        except FileNotFoundError:
            continue
    return None
