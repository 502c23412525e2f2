"""All that users' programs can depend on, as words under headings. `released.txt` is the same, as released.

At a release, add what is new to that list, and store samples of any new format:

    python -m tests.compatibility.surface [tests/compatibility/samples/format-N]
"""

import inspect
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import typer

import runner
from runner.cli.main import app
from runner.records.job import load_job
from runner.report import spreadsheet
from runner.report.merge import merge
from runner.report.model import build_report
from tests.compatibility.scenario import play
from tests.support.bundles import write_files

RELEASED = Path(__file__).with_name("released.txt")
# Stands in the samples for the folder that they were made in.
SAMPLE_ROOT = "/suite"

CALLED = (
    "run", "validate", "review", "load_job", "Session", "Session.trial", "GraderContext", "GraderResult",
    "PriorTurn", "Workbench.exec", "Workbench.read_file", "Workbench.write_file", "Workbench.record",
)  # fmt: skip
STORED = {
    "job/config.json": "jobs/first/config.json",
    "job/result.json": "jobs/first/result.json",
    "trial/config.json": "jobs/first/*/config.json",
    "trial/result.json": "jobs/first/*/result.json",
    "manifest.json": "jobs/first/**/manifest.json",
    "trajectory.json": "jobs/first/**/trajectory.json",
    "reviews.json": "tasks/*/reviews.json",
}
# The keys of these are data: they depend on the task or the machine.
BY_NAME = {
    "args", "args_asserted", "arguments", "average_scores", "error_kinds", "evals", "gate_failure_rates",
    "limits", "metrics_evaluated", "pass_at_k", "replaced_images", "rewards", "trap_losses",
}  # fmt: skip


def surface(suite, scratch):
    found = defaultdict(set)
    found["python"] = set(runner.__all__)
    for name in CALLED:
        found[f"python {name}"] = _parameters(name)
    _add_flags(found, "runner", typer.main.get_command(app))
    for command, document in play(suite, scratch).items():
        _add_keys(found, f"json {command} ", document)
    for name, pattern in STORED.items():
        for file in suite.glob(pattern):
            _add_keys(found, f"file {name} ", json.loads(file.read_text()))
    job = load_job(suite / "jobs/first")
    report = build_report(merge([job]), "own:Own")
    found["columns agents"] = set(spreadsheet.agents_csv(report).split()[0].split(","))
    found["columns tasks"] = set(spreadsheet.tasks_csv(report).split()[0].split(","))
    found["columns trials"] = set(job.to_dataframe())
    return found


def _parameters(name):
    """Each with its place, if it can be given by place, and its default."""
    target = runner
    for part in name.split("."):
        target = getattr(target, part)
    parameters = [one for one in inspect.signature(target).parameters.values() if one.name != "self"]
    required = [one for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
    words = {f"required:{len(required)}"}
    for place, one in enumerate(parameters, 1):
        default = "" if one.default is one.empty else f"={one.default!r}"
        words.add(f"{'' if one.kind is one.KEYWORD_ONLY else f'{place}:'}{one.name}{default}")
    return words


def _add_flags(found, name, command):
    """A flag that takes a value ends in `=`."""
    for one in command.params:
        if one.param_type_name == "argument":
            found[name].add(one.metavar + ("..." if one.nargs == -1 else ""))
        else:
            found[name].update(flag + ("" if one.is_flag else "=") for flag in one.opts)
    for below in command.list_commands(None) if hasattr(command, "list_commands") else ():
        context = typer.Context(command)
        _add_flags(found, f"{name} {below}", command.get_command(context, below))


def _add_keys(found, heading, value):
    if isinstance(value, list):
        for item in value:
            _add_keys(found, heading, item)
    elif isinstance(value, dict):
        found[heading.strip()].update(value)
        for key in value.keys() - BY_NAME:
            _add_keys(found, f"{heading}.{key}", value[key])


def released():
    lines = (line.split(": ") for line in RELEASED.read_text().splitlines())
    return {heading: set(words.split()) for heading, words in lines}


def copy_suite(source, target, old_root, new_root):
    files = [path for path in source.rglob("*") if path.is_file()]
    texts = {path.relative_to(source): path.read_bytes() for path in files}
    old, new = str(old_root).encode(), str(new_root).encode()
    return write_files(target, {name: text.replace(old, new) for name, text in texts.items()})


def _record(samples):
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder).resolve() / "suite"
        found = surface(suite, suite.with_name("scratch"))
        if samples:
            samples.mkdir(parents=True)
            copy_suite(suite, samples, suite, SAMPLE_ROOT)
    for heading, words in released().items():
        found[heading] |= words
    lines = [f"{heading}: {' '.join(sorted(words))}\n" for heading, words in sorted(found.items()) if words]
    RELEASED.write_text("".join(lines))


if __name__ == "__main__":
    _record(Path(sys.argv[1]) if sys.argv[1:] else None)
