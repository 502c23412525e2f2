"""Taking out of a project's files the settings that pick or skip tests, and nothing else."""

import json
import re

# One setting in TOML or INI, with the lines that continue it.
_SETTING = re.compile(
    rb"""^[ \t]*["']?(?:[\w.]*\.)?(addopts|testpaths|norecursedirs|python_(?:functions|classes|files))"""
    rb"""["']?[ \t]*[=:].*(?:\n(?![ \t]*(?:\[|[\w."]+[ \t]*=)|\w+[ \t]*:).*)*\n?""",
    re.M,
)
_POTENT_OPTION = re.compile(
    rb"""[\s"'=:](-[cokmphV]|--(co\b|collect|deselect|ignore|version|help|fixtures|markers|setup-|override))"""
)
_SCRIPTS = ("pretest", "test")


def pytest_settings_undone(new: bytes, old: bytes) -> bytes:
    """`pyproject.toml`, `setup.cfg` or `tox.ini`, with each such setting as it is in `old`."""
    given = {match[1]: match[0] for match in _SETTING.finditer(old)}

    def undo(match: re.Match[bytes]) -> bytes:
        before = given.get(match[1], b"")
        added = b"\n".join(set(match[0].splitlines()) - set(before.splitlines()))
        potent = _POTENT_OPTION.search(added) if match[1] == b"addopts" else added.strip()
        return before.rstrip() + b"\n" if potent else match[0]

    return _SETTING.sub(undo, new)


def npm_scripts_undone(new: bytes, old: bytes) -> bytes:
    """`package.json`, with the scripts that `npm test` runs as they are in `old`."""
    try:
        package, given = json.loads(new), json.loads(old)["scripts"]
        scripts = {name: line for name, line in package["scripts"].items() if name not in _SCRIPTS}
        scripts |= {name: given[name] for name in _SCRIPTS if name in given}
        if "test" in given and scripts != package["scripts"]:
            return json.dumps(package | {"scripts": scripts}, indent=2).encode()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return new
