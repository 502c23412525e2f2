"""`runner new`: write a bundle that runs at once."""

import json
import posixpath
import re
import shlex
import shutil
import textwrap
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from pydantic import ValidationError

from runner.authoring.blueprint import Blueprint, parse_blueprint
from runner.authoring.rendering import templates_in
from runner.authoring.templates import DEFAULT_TEMPLATE, TEMPLATES
from runner.bundle.config import TaskConfig
from runner.bundle.load import find_library, load_task
from runner.bundle.read_config import parse_config
from runner.bundle.read_record import record_faults
from runner.bundle.record import Input, Output, Record, TableConfig
from runner.bundle.steps import step_names
from runner.bundle.table import read_table
from runner.bundle.task import SINGLE_STEP
from runner.common import limits, paths
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.strict import describe, faults_in
from runner.common.text import printable


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


_TEMPLATE_ROOT = Path(__file__).with_name("templates")
# The record's text goes into code only through these filters.
_JINJA = templates_in(
    _TEMPLATE_ROOT,
    one_line=_one_line,
    quoted=lambda text: json.dumps(text, ensure_ascii=False),
    comment=lambda text, width=104: [f"# {line}" for line in textwrap.wrap(_one_line(text), width)],
)


@dataclass(frozen=True)
class _Check:
    metric: str
    function: str
    note: str


@dataclass(frozen=True)
class _StepPlan:
    name: str
    inputs: list[Input]
    outputs: list[Output]
    checks: list[_Check]


def new_task(folder: Path, source: Path | None = None, *, template: str = DEFAULT_TEMPLATE) -> list[Path]:
    """Write a bundle in `folder`, from a template or from the record at `source`, and list its files."""
    return _write(folder, _plan_files(folder.resolve(), source, template))


def new_table_task(folder: Path, table: Path, **columns: str) -> list[Path]:
    """Write a table task around a copy of `table`. `columns` holds keys of the record's `table`."""
    document = {"file": f"cases{table.suffix.lower() or '.csv'}", "question": "question", "answer": "answer"}
    document |= columns
    try:
        config = TableConfig.model_validate(document)
    except ValidationError as error:
        (key, *_), cause = faults_in(error, document, quote=True)[0]
        raise InputError(describe((f"--{'table' if key == 'file' else key}",), cause)) from None
    read_table(table, config)
    files = _fill_in("table", folder.resolve(), table=document, question=config.question)
    return _write(folder, {config.file: read_text(table, limits.CASE_FILE_BYTES), **files})


def _write(folder: Path, files: dict[str, str]) -> list[Path]:
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and nothing is overwritten. Name a new or empty folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}. Name another folder.") from None
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8", newline="\n")
            if name.endswith(".sh"):
                (folder / name).chmod(0o755)
        load_task(folder)
    except BaseException:
        _undo(folder, files, keep_folder=existed)
        raise
    return [folder / name for name in files]


def _undo(folder: Path, files: dict[str, str], *, keep_folder: bool) -> None:
    for path in {folder / name.partition("/")[0] for name in files} if keep_folder else {folder}:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.is_file():
            path.unlink()


def _plan_files(folder: Path, source: Path | None, template: str) -> dict[str, str]:
    if template not in TEMPLATES:
        raise InputError(f"There is no template named {template!r}. Name one of: {', '.join(TEMPLATES)}.")
    if template == DEFAULT_TEMPLATE:
        return _fit_to_record(folder, source)
    if source:
        raise InputError(f"The template {template} has a record of its own. Leave out --from or --template.")
    return _fill_in(template, folder)


def _fill_in(template: str, folder: Path, **values: object) -> dict[str, str]:
    """Each file of a template's folder, by its place in the bundle."""
    values |= {"slug": _slug(folder.name), "dockerfile": _dockerfile(Record())}
    root = _TEMPLATE_ROOT / template
    names = sorted(file.relative_to(root).as_posix() for file in root.rglob("*.j2"))
    return {
        name.removesuffix(".j2"): _JINJA.get_template(f"{template}/{name}").render(values) for name in names
    }


def _slug(folder_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", folder_name).strip("-_") or "task"


def _fit_to_record(folder: Path, source: Path | None) -> dict[str, str]:
    """A bundle that scores 0, and marks all that is left to do."""
    text = read_text(source) if source else _render("record.yaml")
    source = source or folder / "record.yaml"
    blueprint = parse_blueprint(text, source)
    record = blueprint.record
    settings = blueprint.task_toml or _default_settings(folder.name, blueprint)
    config, notices = parse_config(settings, Path(f"{source} (task)"))
    for notice in [*notices, *record_faults(record, step_names(config), text, source)]:
        if notice.fatal:
            raise InputError(str(notice))
    for name in record.uses:
        find_library(name, folder)

    steps = _plan_steps(record, step_names(config))
    code = {
        "steps": steps,
        "outputs": record.outputs,
        "output_folders": shlex.join(sorted({posixpath.dirname(output.path) for output in record.outputs})),
        "uses": record.uses,
        "oracle_uses": [name for name in record.uses if name.startswith("oracles/")],
    }
    files = {"task.toml": settings, "record.yaml": blueprint.record_text}
    files |= _instructions(blueprint, config, steps, source)
    if not config.environment.docker_image:
        files["environment/Dockerfile"] = _dockerfile(record)
    verifiers = [config.verifier, *(step.verifier for step in config.steps)]
    if all(verifier.declared_mode != "shared" for verifier in verifiers):
        files |= {f"seed/{name}": _render(name, **code) for name in ("generate.sh", "generate.py")}
    judged = {one.step or steps[-1].name for one in record.criteria}
    if record.metrics or any(step.name not in judged for step in steps):
        files |= {f"tests/{name}": _render(name, **code) for name in ("test.sh", "verify.py")}
    files["solution/solve.sh"] = _render("solve.sh", trap=None, **code)
    files |= {f"traps/{trap.name}/solve.sh": _render("solve.sh", trap=trap, **code) for trap in record.traps}
    return files


def _render(name: str, /, **values: object) -> str:
    return _JINJA.get_template(f"{DEFAULT_TEMPLATE}/{name}.j2").render(values)


def _dockerfile(record: Record) -> str:
    text = read_text(paths.bundled() / "docker/task.Dockerfile")
    if record.uses:
        text += f"\n# TODO(author): install the packages that are imported by {', '.join(record.uses)}.\n"
    return text


def _default_settings(folder_name: str, blueprint: Blueprint) -> str:
    def quoted(text: str) -> str:
        return tomli_w.dumps({"text": text}).removeprefix("text = ").rstrip("\n")

    steps = blueprint.named_steps
    return _render(
        "task.toml",
        slug=_slug(folder_name),
        description=quoted(blueprint.record.title),
        quoted_steps=[] if steps == [SINGLE_STEP] else [quoted(name) for name in steps],
    )


def _plan_steps(record: Record, names: list[str]) -> list[_StepPlan]:
    steps = []
    taken: set[str] = set()
    for name in names:
        notes = {metric.name: metric.check for metric in record.metrics if (metric.step or names[-1]) == name}
        checks = [_Check(key, _function(key, taken), note) for key, note in (notes or {"reward": ""}).items()]
        inputs = [entry for entry in record.inputs if (entry.step or names[0]) == name]
        outputs = [entry for entry in record.outputs if (entry.step or names[-1]) == name]
        steps.append(_StepPlan(name, inputs, outputs, checks))
    return steps


def _function(metric: str, taken: set[str]) -> str:
    name = stem = "check_" + re.sub(r"\W+", "_", metric.lower(), flags=re.ASCII)
    while name in taken:
        name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
    taken.add(name)
    return name


def _instructions(
    blueprint: Blueprint, config: TaskConfig, steps: list[_StepPlan], source: Path
) -> dict[str, str]:
    names, given = [step.name for step in steps], blueprint.instructions
    if isinstance(given, str):
        if len(names) > 1:
            raise InputError(
                f"{source}: instructions: there are several steps. Give each one's text by name."
            )
        given = {names[0]: given}
    for name in given:
        if name not in names:
            choices = ", ".join(names)
            raise InputError(
                f"{source}: instructions: there is no step named {name!r}. Name one of: {choices}."
            )
    files = {}
    for step in steps:
        text = given.get(step.name) or _render("instruction.md", step=step)
        files[f"steps/{step.name}/instruction.md" if config.steps else "instruction.md"] = (
            text.rstrip() + "\n"
        )
    return files
