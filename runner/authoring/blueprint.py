"""What `runner new --from` reads: a record, which may also carry `task:` and `instructions:`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
import yaml

from runner.bundle.read_record import TEXT_KEYS, check_record
from runner.bundle.record import Record
from runner.common.errors import InputError
from runner.common.yaml_files import parse_yaml, yaml_line

_MOVED = ("task", "instructions")


@dataclass(frozen=True)
class Blueprint:
    record: Record
    # The record's text, without the keys that move to files of their own.
    record_text: str
    task_toml: str | None
    # The text for each step by its name, or one text for a task with one step.
    instructions: dict[str, str] | str

    @property
    def named_steps(self) -> list[str]:
        """The steps that it mentions, in order."""
        record = self.record
        names = [*self.instructions] if isinstance(self.instructions, dict) else []
        for entries in (record.outputs, record.all_metrics, record.inputs):
            names += [entry.step for entry in entries if entry.step]
        return list(dict.fromkeys(names))


def parse_blueprint(text: str, file: Path) -> Blueprint:
    document = parse_yaml(text, file, text_keys=TEXT_KEYS)
    table = document if isinstance(document, dict) else {}
    rest = {key: value for key, value in table.items() if key not in _MOVED}
    return Blueprint(
        record=check_record(rest if table else document, text, file),
        record_text=text if rest == table else _without_moved_keys(text, list(table), rest),
        task_toml=_task_toml(table.get("task"), f"{file}:{yaml_line(text, ('task',))}"),
        instructions=_instructions(table.get("instructions"), f"{file}:{yaml_line(text, ('instructions',))}"),
    )


def _task_toml(settings: object, where: str) -> str | None:
    if settings is None or isinstance(settings, str):
        return settings
    if not isinstance(settings, dict):
        raise InputError(f"{where}: task: this is not a table. Give the content of task.toml.")
    try:
        return tomli_w.dumps(settings)
    except TypeError as error:
        raise InputError(f"{where}: task: TOML cannot hold this ({error}). Remove empty values.") from None


def _instructions(given: object, where: str) -> dict[str, str] | str:
    if given is None or isinstance(given, str):
        return given or {}
    if isinstance(given, dict) and all(isinstance(part, str) for pair in given.items() for part in pair):
        return given
    raise InputError(f"{where}: instructions: this is not text by step. Write `NAME: text` for each step.")


def _without_moved_keys(text: str, names: list[str], rest: dict[str, Any]) -> str:
    """Cut the lines out, which keeps the author's comments, unless that would change the meaning."""
    lines = text.split("\n")
    keys = sorted(((name, (yaml_line(text, (name,)) or 1) - 1) for name in names), key=lambda key: key[1])
    ends = [line for _, line in keys[1:]] + [len(lines)]
    for (name, start), end in reversed(list(zip(keys, ends, strict=True))):
        if name in _MOVED:
            # A comment just above the next key belongs to that key.
            while end > start and lines[end - 1].startswith("#"):
                end -= 1
            del lines[start:end]
    cut = "\n".join(lines).rstrip() + "\n"
    try:
        if (parse_yaml(cut, "", text_keys=TEXT_KEYS) or {}) == rest:
            return cut
    except InputError:
        pass  # An anchor was among the lines that went.
    return yaml.safe_dump(rest, sort_keys=False, allow_unicode=True)
