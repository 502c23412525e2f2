"""What a path is, going by its name: a hook, a library, a test, and so on."""

import re
from collections.abc import Sequence

SYSTEM = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")
SHARED_LIBRARIES = (
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/lib",
)
OUT_OF_BOUNDS = ("/tests", "/solution", "/logs", "/history")
TEST_RUNNER = {"pytest", "_pytest", "py", "py.test", "pluggy", "iniconfig", "unittest"}

INTERPRETER_HOOK = re.compile(
    r"/(site|user)customize(\.[\w.-]+|/__init__\.[\w.-]+)$|/lib/python3\d+\.zip$|/python[\d.]*\._pth$"
    r"|^(/usr(/local)?)?(/bin)?/pyvenv\.cfg$|^/etc/(ld\.so\.preload|ld-musl-.*\.path)$"
)
SHELL_HOOK = re.compile(
    r"^/etc/(profile|profile\.d/.+|bash\.bashrc|environment)$"
    r"|^/(root|home/[^/]+)/\.(bashrc|bash_profile|bash_login|bash_aliases|profile|zshenv|local/bin/env)$"
)
INSTALLER_HOOK = re.compile(r"/(pip\.conf|uv\.toml|\.npmrc|\.curlrc)$|^/etc/apt/apt\.conf(\.d/.+)?$")
TEST_HOOK = re.compile(r"/(conftest\.py|\.?pytest\.(ini|toml)|(jest|vitest)\.config\.\w+|\.mocharc\.\w+)$")
# Files with other uses, some of whose settings can make failing tests pass.
TEST_SETTINGS = re.compile(r"/(pyproject\.toml|setup\.cfg|tox\.ini|package\.json)$")
EDITABLE_INSTALL = re.compile(rb"import (_\w*editable\w*)(; \1\.install\(\))?\s*")
TEST_FILE = re.compile(
    r"/(test_[^/]*\.(py|sh)|[^/]*_test\.(py|go|sh)|[^/]*\.(test|spec)\.[cm]?[jt]sx?|(run_?)?tests?\.(py|sh))$"
)
TEST_FOLDER = re.compile(r"/(tests|__tests__|testdata|src/test)(/|$)|^/(test|spec)(/|$)")
UV_CACHE = re.compile(r"/(root|home/[^/]+)/\.(cache/uv|local/share/uv/tools)(?=/|$)")
CHECKER = re.compile(r"/(check|checker|verify|verifier|grade|grader)\.(py|sh)$")
BIN = re.compile(r"/(s?bin|\.bin|alternatives)/[^/]+$")
# The group `top` is the package or module that the path belongs to.
PACKAGES = re.compile(r"(?P<root>.*?/(site-packages|dist-packages|node_modules))/(?P<top>@[^/]+/[^/]+|[^/]+)")
STANDARD_LIBRARY = re.compile(r"(?P<root>.*/lib(64)?/python3\.\d+)/(?P<top>[^/]+)")
SYSTEM_CODE = re.compile(r"(/usr(/local)?|/opt/[^/]+)?/(lib\w*|share/perl\w*)(/|$)")
CODE = re.compile(r"\.(pyc?|so[\d.]*|p[lm]|[cm]?js|rb|sh|jar)$")
MODULE = re.compile(r"(?P<root>.*)/(?P<top>(?!__init__)\w+)(/__init__)?\.(pyc?|[\w.-]*so)$")
BYTECODE = re.compile(r"(?P<folder>.*)/__pycache__/(?P<stem>[^./]+)\.[^/]*pyc$")


def is_under(path: str, folders: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def is_test(path: str, workdir: str) -> bool:
    """Whether the path is named as tests and their data are."""
    inside = path.removeprefix(workdir.rstrip("/")) if is_under(path, [workdir]) else path
    return bool(TEST_FILE.search(path) or TEST_FOLDER.search(inside))


def package_of(path: str) -> str:
    """The name of the installed package or standard module that the path is in, or ""."""
    library = PACKAGES.match(path) or STANDARD_LIBRARY.match(path)
    return re.split(r"-\d|\.", library["top"].lower())[0] if library else ""
