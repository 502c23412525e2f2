"""All that users' programs can depend on, as words under headings. `released.txt` is the same, as released.

At a release, add what is new to that list, and keep a scenario's suite as a sample of any new format:

    python -m tests.compatibility.surface [SCENARIO tests/compatibility/samples/NAME]
"""

import ast
import inspect
import json
import sys
import tempfile
import tomllib
from collections import defaultdict
from operator import attrgetter
from pathlib import Path
from typing import get_args

import typer

import runner
from runner.cli.main import app
from runner.integrations.trl import TrlTasks
from runner.records.job import load_job
from runner.report import spreadsheet
from runner.report.merge import merge
from runner.report.model import build_report
from tests.compatibility.scenario import SCENARIOS
from tests.support.bundles import write_files

RELEASED = Path(__file__).with_name("released.txt")
# Stands in the samples for the folder that they were made in.
SAMPLE_ROOT = "/suite"

CALLED = (
    "run", "validate", "review", "load_job", "Session", "Session.trial", "GraderContext", "GraderResult",
    "PriorTurn", "Workbench.exec", "Workbench.read_file", "Workbench.write_file", "Workbench.record",
    "Workbench.read_bytes", "Workbench.list_tools", "Workbench.call_tool", "dataset", "Session.episode",
    "Episode.exec", "Episode.read_file", "Episode.read_bytes", "Episode.write_file", "Episode.record",
    "Episode.list_tools", "Episode.call_tool", "Episode.fork", "Episode.submit", "Episode.close",
)  # fmt: skip
JOBS = ("basics/jobs/first", "stored-work/jobs/cheated", "stored-work/jobs/kept")
# Within each of those jobs.
STORED = {
    "job/config.json": "config.json",
    "job/result.json": "result.json",
    "trial/config.json": "*/config.json",
    "trial/result.json": "*/result.json",
    "manifest.json": "**/manifest.json",
    "trajectory.json": "**/trajectory.json",
    "changes.json": "**/changes.json",
}
# The keys of these are data: they depend on the task or the machine.
BY_NAME = {
    "args", "args_asserted", "arguments", "average_scores", "error_kinds", "evals", "gate_failure_rates",
    "kinds", "limits", "metrics_evaluated", "pass_at_k", "properties", "replaced_images", "rewards",
    "trap_losses",
}  # fmt: skip


def surface(folder):
    """Leaves each scenario's suite in `folder`, under its name."""
    found = defaultdict(set)
    found["python"] = set(runner.__all__)
    for name in CALLED:
        found[f"python {name}"] = _parameters(attrgetter(name)(runner))
    _add_integrations(found)
    _add_flags(found, "runner", typer.main.get_command(app))
    for name, play in SCENARIOS.items():
        for command, document in play(folder / name, folder / "scratch").items():
            _add_keys(found, f"json {command} ", document)
    _add_stored_keys(found, "reviews.json", folder.glob("*/tasks/*/reviews.json"))
    for path in JOBS:
        job = load_job(folder / path)
        for name, pattern in STORED.items():
            _add_stored_keys(found, name, job.dir.glob(pattern))
        report = build_report(merge([job]), job.trials[0].agent)
        found["columns agents"].update(spreadsheet.agents_csv(report).split()[0].split(","))
        found["columns tasks"].update(spreadsheet.tasks_csv(report).split()[0].split(","))
        found["columns trials"].update(job.to_dataframe())
    return found


def _parameters(target):
    """Each with its place, if it can be given by place, and its default."""
    parameters = [one for one in inspect.signature(target).parameters.values() if one.name != "self"]
    required = [one for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
    words = {f"required:{len(required)}"}
    for place, one in enumerate(parameters, 1):
        if one.kind is one.VAR_KEYWORD:
            (settings,) = get_args(one.annotation)
            words.update(f"**{key}" for key in settings.__annotations__)
            continue
        default = "" if one.default is one.empty else f"={one.default!r}"
        words.add(f"{'' if one.kind is one.KEYWORD_ONLY else f'{place}:'}{one.name}{default}")
    return words


def _add_integrations(found):
    """The modules that import Harbor or Inspect are read as source, since neither need be installed."""
    found["python TrlTasks"] = _parameters(TrlTasks)
    package = Path(runner.__file__).parent
    for node in ast.parse((package / "integrations/harbor/__init__.py").read_text()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            found["python integrations.harbor"] = set(ast.literal_eval(node.value))
    for node in ast.parse((package / "integrations/inspect.py").read_text()).body:
        if isinstance(node, ast.ClassDef) and node.name == "RunnerConfig":
            fields = {one.target.id for one in node.body if isinstance(one, ast.AnnAssign)}
            found["python integrations.inspect.RunnerConfig"] = fields
    project = tomllib.loads(package.with_name("pyproject.toml").read_text())["project"]
    found["entry points inspect_ai"] = set(project["entry-points"]["inspect_ai"])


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


def _add_stored_keys(found, name, files):
    for file in files:
        _add_keys(found, f"file {name} ", json.loads(file.read_text()))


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


def _record(scenario=None, samples=None):
    if scenario and not (scenario in SCENARIOS and samples):
        sys.exit(f"Give one of {', '.join(SCENARIOS)} and a new folder, or no arguments.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        found = surface(folder)
        if scenario:
            Path(samples).mkdir(parents=True)
            copy_suite(folder / scenario, Path(samples), folder / scenario, SAMPLE_ROOT)
    for heading, words in released().items():
        found[heading] |= words
    lines = [f"{heading}: {' '.join(sorted(words))}\n" for heading, words in sorted(found.items()) if words]
    RELEASED.write_text("".join(lines))


if __name__ == "__main__":
    _record(*sys.argv[1:])
