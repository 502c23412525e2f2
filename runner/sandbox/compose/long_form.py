"""Settings that can be written in several ways, each in its one long form. All raise ValueError."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.sandbox.compose.documents import Model

CONDITIONS = ("service_started", "service_healthy", "service_completed_successfully")
HEALTH_TIMES = ("interval", "timeout", "start_period", "start_interval")

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(rf"(\d+(?:\.\d*)?|\.\d+)({'|'.join(_SECONDS)})")
_PIECE = re.compile(
    r"""(?P<space>\s+)|(?P<operator>[;&|<>])|'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"
    |(?P<plain>`[^`]*`|\$\([^)]*\)|\\.|[^'"`\\])""",
    re.VERBOSE | re.DOTALL,
)


class BadSetting(ValueError):
    """A fault, with the dotted key at which it lies."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"{key}: {cause}")
        self.key, self.cause = key, cause


@contextmanager
def at(key: str) -> Iterator[None]:
    """Put `key` before the place of any fault in the block."""
    try:
        yield
    except BadSetting as error:
        raise BadSetting(f"{key}.{error.key}", error.cause) from None
    except ValueError as error:
        raise BadSetting(key, str(error)) from None


def table(value: Any) -> Model:
    if not isinstance(value, dict | None):
        raise ValueError("this must be a mapping of keys to values")
    return {key: item for key, item in (value or {}).items() if not key.startswith("x-")}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def text(value: Any) -> str:
    if isinstance(value, dict | list | None):
        raise ValueError("this must be text. If it has a colon and a space in it, put quotes round it")
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def flag(value: Any) -> bool:
    """A boolean, which is text if it came from a variable."""
    if (word := text(value).lower()) not in ("true", "yes", "y", "on", "false", "no", "n", "off"):
        raise ValueError("this must be true or false")
    return word in ("true", "yes", "y", "on")


def seconds(value: Any) -> float:
    if _SPAN.sub("", written := text(value)) not in ("", "0") or not written:
        raise ValueError(f"{written!r} is not a duration. Write it as 500ms, 10s or 1m30s")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _SPAN.findall(written))


def words(value: Any) -> list[str]:
    """A command's words. No shell runs it, and as in Compose it ends at an unquoted one of `;&|<>`."""
    if isinstance(value, list):
        return [text(word) for word in value]
    line, found, position, in_word = text(value), list[list[str]](), 0, False
    while position < len(line):
        if not (piece := _PIECE.match(line, position)):
            raise ValueError("a quote is never closed")
        position, kind = piece.end(), piece.lastgroup or ""
        if kind == "operator":
            if in_word and piece[0] == ">" and "".join(found[-1])[:1].isdigit():
                found.pop()
            break
        if kind != "space":
            if not in_word:
                found.append([])
            found[-1].append(piece[kind] if kind == "single" else _unescape(piece[kind]))
        in_word = kind != "space"
    return ["".join(word) for word in found]


def _unescape(piece: str) -> str:
    return re.sub(r"(?s)\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), piece)


def pairs(value: Any) -> dict[str, str | None]:
    """From a mapping or a list of `NAME=value`. A name alone has None."""
    if isinstance(value, dict):
        return {name: None if item is None else text(item) for name, item in value.items()}
    if not isinstance(value, list):
        raise ValueError("this must be a mapping, or a list of NAME=value")
    rows = (text(item).partition("=") for item in value)
    return {name: item if equals else None for name, equals, item in rows}


def host_path(value: Any, folder: Path) -> str:
    return os.path.normpath(folder / os.path.expanduser(text(value)))


def convert(value: Any, forms: dict[str, Callable[[Any], Any]]) -> Model:
    """A mapping with each of its keys that `forms` has in the long form. An empty one is left out."""
    converted = {}
    for key, item in table(value).items():
        with at(key):
            if item is not None:
                converted[key] = forms[key](item) if key in forms else item
    return converted


def service(value: Any, folder: Path) -> Model:
    """A service whose paths start from `folder`. Keys that only Compose reads stay as they are."""

    def each(form: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
        return lambda items: [form(item) for item in listed(items)]

    return convert(
        value,
        {
            **dict.fromkeys(("image", "user", "working_dir", "network_mode", "container_name"), text),
            **dict.fromkeys(("privileged", "use_api_socket"), flag),
            **dict.fromkeys(("command", "entrypoint"), words),
            **dict.fromkeys(("environment", "labels", "annotations", "sysctls"), pairs),
            **dict.fromkeys(("expose", "profiles", "dns", "dns_search", "tmpfs"), each(text)),
            **dict.fromkeys(("secrets", "configs"), each(lambda use: _keyed(use, "source", {}))),
            **dict.fromkeys(("post_start", "pre_stop"), each(lambda it: convert(it, {"privileged": flag}))),
            "build": lambda build: _build(build, folder),
            "depends_on": _dependencies,
            "deploy": _deploy,
            "env_file": each(lambda entry: _env_file(entry, folder)),
            "extends": lambda base: _keyed(base, "service", {"file": lambda it: host_path(it, folder)}),
            "healthcheck": _healthcheck,
            "label_file": each(lambda path: host_path(path, folder)),
            "networks": lambda networks: _named(networks, lambda it: table(it) or None),
            "volumes": each(lambda mount: _mount(mount, folder)),
        },
    )


def resource(value: Any, folder: Path) -> Model:
    """A volume, network, secret or config."""
    return convert(
        value,
        {
            "file": lambda path: host_path(path, folder),
            "external": lambda external: external if isinstance(external, dict) else flag(external),
            "driver_opts": lambda options: {key: text(item) for key, item in table(options).items()},
        },
    )


def _keyed(value: Any, key: str, forms: dict[str, Callable[[Any], Any]]) -> Model:
    """A mapping that needs `key`, and whose short form is that key's value alone."""
    converted = convert(value if isinstance(value, dict) else {key: value}, {key: text, **forms})
    if key not in converted:
        raise ValueError(f"this needs the key {key}")
    return converted


def by_name(value: Any, form: Callable[[Any], Any]) -> Model:
    """A mapping from names to entries, each in the long form."""
    if not isinstance(value, dict):
        raise ValueError("this must be a mapping by name")
    named = {}
    for name, item in value.items():
        with at(name):
            named[name] = form(item)
    return named


def _named(value: Any, form: Callable[[Any], Any]) -> Model:
    """As `by_name`, where a list of the names is a short form."""
    return by_name(dict.fromkeys(map(text, value)) if isinstance(value, list) else value, form)


def _build(value: Any, folder: Path) -> Model:
    def context(written: Any) -> str:
        return str(written) if re.match(r"\w+://|git@", text(written)) else host_path(written, folder)

    forms = {"context": context, "args": pairs, "dockerfile": text, "target": text}
    return convert(value if isinstance(value, dict) else {"context": value}, forms)


def _env_file(value: Any, folder: Path) -> Model:
    return _keyed(value, "path", {"path": lambda path: host_path(path, folder), "required": flag})


def _deploy(value: Any) -> Model:
    return convert(value, {"resources": lambda it: convert(it, {"limits": table, "reservations": table})})


def _dependencies(value: Any) -> Model:
    def condition(written: Any) -> Any:
        if written not in CONDITIONS:
            raise ValueError(f"this must be one of {', '.join(CONDITIONS)}")
        return written

    defaults = {"condition": CONDITIONS[0], "required": True}
    return _named(value, lambda it: {**defaults, **convert(it, {"condition": condition, "required": flag})})


def _healthcheck(value: Any) -> Model:
    def test(written: Any) -> list[str]:
        argv = words(written) if isinstance(written, list) else ["CMD-SHELL", text(written)]
        if argv and argv[0] != "NONE" and (argv[0] not in ("CMD", "CMD-SHELL") or len(argv) < 2):
            raise ValueError("as a list, this must be [NONE], or CMD or CMD-SHELL and then the command")
        return argv

    def duration(written: Any) -> str:
        seconds(written)
        return text(written)

    def count(written: Any) -> int:
        if not text(written).isdecimal():
            raise ValueError("this must be a whole number")
        return int(written)

    spans = dict.fromkeys(HEALTH_TIMES, duration)
    return convert(value, {"test": test, "disable": flag, "retries": count, **spans})


def _mount(value: Any, folder: Path) -> Model:
    written = value if isinstance(value, dict) else _short_mount(text(value))
    forms = {"source": text, "read_only": flag, "volume": lambda it: convert(it, {"nocopy": flag})}
    mount = _keyed(written, "target", {"type": text, **forms})
    if "type" not in mount:
        raise ValueError("a mount needs the key type")
    if mount["type"] == "bind":
        mount["source"] = host_path(mount.get("source"), folder)
    return {**mount, "target": posixpath.normpath(mount["target"])}


def _short_mount(written: str) -> Model:
    parts = written.split(":")
    if len(parts) > 3 or not all(parts):
        raise ValueError(f"{written!r} is not SOURCE:TARGET or SOURCE:TARGET:MODE. Is a variable unset?")
    if len(parts) == 1:
        return {"type": "volume", "target": written, "volume": {}}
    options = "".join(parts[2:]).split(",")
    mount: Model = {"source": parts[0], "target": parts[1], "read_only": "ro" in options or None}
    if not written.startswith((".", "/", "~")):
        return {"type": "volume", **mount, "volume": {"nocopy": "nocopy" in options or None}}
    bind: Model = {"create_host_path": True}
    for option in options:
        if option in ("z", "Z"):
            bind["selinux"] = option
        elif option.removeprefix("r") in ("private", "shared", "slave"):
            bind["propagation"] = option
    return {"type": "bind", **mount, "bind": bind}
