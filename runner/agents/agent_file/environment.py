"""The variables that a configuration sees: the real environment, then `.env` files."""

import io
import os
import re
from pathlib import Path

from dotenv.parser import parse_stream

from runner.agents.agent_file.validation import LoadContext
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.masking import SECRET_NAME

NAME = r"[A-Za-z_][A-Za-z0-9_]*"


def read_environment(context: LoadContext) -> dict[str, str]:
    """The process's variables, then those of `.env` beside the file and in the current folder."""
    found = dict(os.environ)
    for path in dict.fromkeys(folder.resolve() / ".env" for folder in (context.folder, Path.cwd())):
        # A folder of that name is usually a virtual environment.
        if path.is_file():
            for name, value in _read_file(path, context).items():
                if name not in found or (SECRET_NAME.search(name) and not found[name].strip()):
                    found[name] = value
    return found


def _read_file(path: Path, context: LoadContext) -> dict[str, str]:
    try:
        text = read_text(path)
    except InputError as error:
        context.errors.append(str(error))
        return {}
    found: dict[str, str] = {}
    for entry in parse_stream(io.StringIO(text)):
        if entry.key is None and not entry.error:
            continue
        # The line is never quoted, since it may hold a key.
        written = entry.original.string
        place = f"{path}:{entry.original.line + written[: -len(written.lstrip())].count(chr(10))}"
        if entry.key is None or entry.value is None or not re.fullmatch(r"[\w.-]+", entry.key, re.ASCII):
            context.errors.append(f"{place}: this line is not KEY=value. Correct it, or start it with #.")
        elif entry.value.startswith(("“", "‘")):
            context.errors.append(f"{place}: the value is in curly quotes. Use straight ones, or none.")
        elif not found.get(entry.key):
            found[entry.key] = entry.value
        elif found[entry.key] != entry.value:
            context.warnings.append(f"{place}: {entry.key} is set twice, and the first value is used")
    return found
