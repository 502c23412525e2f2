"""`runner review`."""

import os
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from runner.cli import places
from runner.cli.options import Json, new_command, one_format
from runner.cli.output import cell, console, note, print_file, print_json, short_path
from runner.common.errors import InputError
from runner.common.text import count, listed

if TYPE_CHECKING:
    from rich.text import Text

    from runner.authoring.review import Review, TaskReview
    from runner.authoring.review.findings import Finding

app = new_command()
# With more tasks than this, only the first few findings of each kind are printed.
MOST_LISTED = 10
MOST_ALIKE = 3


class Required(StrEnum):
    draft = "draft"
    validated = "validated"
    ready = "ready"


@app.command(epilog="Example: runner review tasks --require validated")
def review(
    context: typer.Context,
    paths: places.Paths = None,
    recursive: places.Recursive = False,
    dataset: places.Dataset = None,
    registry_path: places.RegistryPath = None,
    registry_url: places.RegistryUrl = None,
    repo: places.Repo = None,
    as_json: Json = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print the reviewer's page.")] = False,
    everything: Annotated[
        bool, Option("--all", help="List every task and finding, however many there are.")
    ] = False,
    require: Annotated[
        Required, Option(metavar="draft|validated|ready", help="Exit 1 if a task's status is lower.")
    ] = Required.draft,
    approve: Annotated[bool, Option("--approve", help="Record your approval in reviews.json.")] = False,
    by: Annotated[str, Option(metavar="NAME", help="The person who approves.")] = "",
    model: Annotated[
        str | None, Option("--model", "-m", metavar="PROVIDER/MODEL", help="Get a model's opinion too.")
    ] = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="A compatible server for --model.")] = None,
) -> None:
    """Read tasks, without starting anything, and report what is wrong with them."""
    from runner.authoring.review import run
    from runner.authoring.review.markdown import to_markdown

    one_format(json=as_json, markdown=as_markdown)
    if approve != bool(by.strip()):
        raise InputError("--approve and --by go together, as in: --approve --by 'Your Name'")
    if base_url and not model:
        raise InputError("--base-url is the server for --model. Name a model, or leave it out.")
    folders = places.required_places(context, paths)
    result = run.review_tasks(folders, require=require.value, recursive=recursive)
    if approve:
        result = run.approve(result, by)
        for refused, outcome in ((False, "approval recorded"), (True, "not approved, since an error stands")):
            if names := [task.task for task in result.tasks if bool(task.errors) == refused]:
                note(f"{listed(names)}: {outcome}.")
    if model:
        from runner.authoring.review.opinions import with_opinions

        result = with_opinions(result, model, base_url, note)
    if as_json:
        print_json(result.to_json())
    elif as_markdown:
        print_file(to_markdown(result))
    else:
        print_review(result, in_full=everything or len(result.tasks) <= MOST_LISTED)
    if not result.ok:
        raise typer.Exit(1 if all(task.bundle for task in result.tasks) else InputError.exit_code)


def print_review(result: "Review", *, in_full: bool) -> None:
    out = console()
    for text in [_describe(task, task.findings) for task in result.tasks] if in_full else _in_brief(result):
        out.print(text, soft_wrap=True)
    findings = [finding for task in result.tasks for finding in task.findings]
    errors = sum(finding.severity == "error" for finding in findings)
    totals = [count(errors, "error"), count(len(findings) - errors, "warning")]
    if waived := sum(len(task.waived) for task in result.tasks):
        totals.append(f"{waived} waived")
    if short := [task for task in result.tasks if not task.meets_requirement]:
        totals.append(f"{len(short)} not {short[0].required}")
    out.print(cell(f"{count(len(result.tasks), 'task')}: {', '.join(totals)}.", "bold"))


def _in_brief(result: "Review") -> list["Text"]:
    """The tasks with something to look at, less what earlier tasks have shown, and then counts."""
    seen: Counter[str] = Counter()

    def is_early(kind: str) -> bool:
        seen[kind] += 1
        return seen[kind] <= MOST_ALIKE

    texts = []
    for task in result.tasks:
        findings = [one for one in task.findings if is_early(f"{one.severity} {one.id}")]
        falls_short = not task.meets_requirement and is_early(f"not {task.required}")
        if findings or falls_short or task.model_opinions:
            texts.append(_describe(task, findings))
    if more := [f"{n - MOST_ALIKE:,} more {kind}" for kind, n in sorted(seen.items()) if n > MOST_ALIKE]:
        texts.append(cell(f"Not shown: {', '.join(more)}."))
    statuses = ", ".join(f"{n:,} {name}" for name, n in Counter(t.status for t in result.tasks).most_common())
    return [*texts, cell(f"{statuses}. --all lists every task and finding.")]


def _describe(task: "TaskReview", findings: Sequence["Finding"]) -> "Text":
    text = cell(task.task, "bold") + cell(f"  {task.status}", "green" if task.ok else "red")
    text += cell(f" ({task.status_reason})\n", "dim")
    for finding in findings:
        place = short_path(os.path.normpath(task.path / finding.file))
        text += cell(f"  {finding.severity} {finding.id}", "red" if finding.severity == "error" else "yellow")
        text += cell(f"  {place}:{finding.line}\n    {finding.message}\n    Fix: {finding.fix}\n")
    for finding in task.waived:
        text += cell(f"  waived {finding.id}  {finding.file}:{finding.line}: {finding.reason}\n", "dim")
    if task.model_opinions:
        text += cell(
            f"  The opinion of the model {task.model_opinions[0].model}, which is not an approval:\n"
        )
    for opinion in task.model_opinions:
        text += cell(f"    {opinion.answer:6}", "green" if opinion.answer == "yes" else "yellow")
        text += cell(f" {opinion.question.text}\n") + cell(f"           {opinion.reason}\n", "dim")
    return text
