"""The prompts, solutions and tests of an exported bundle."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from runner.agents.scripts import INSTRUCTION
from runner.authoring.export.image import INPUTS, with_seed
from runner.authoring.export.instance import AGENT_ID, Instance, reads_reply, stays_separate
from runner.authoring.export.writing import as_tar
from runner.authoring.rendering import templates_in
from runner.bundle.contents import list_files
from runner.bundle.steps import drop_canary
from runner.bundle.table import ROW_FILE
from runner.bundle.task import Step, Task
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.limits import TOLERANCE
from runner.environment.scope import folder_contents
from runner.environment.seeds import delivery
from runner.sandbox.archive import Member, bundle_files, host_tree, script, script_argv

_templates = templates_in(Path(__file__).parent)


def step_files(instance: Instance) -> Iterator[Member]:
    task = instance.task
    for step in task.steps:
        home = f"steps/{step.name}/" if task.multi_step else ""
        yield Member(f"{home}instruction.md", _prompt(task, step).encode(), 0o644)
        if task.multi_step:
            yield from delivery(step, instance.data, f"{home}workdir")
        yield from _solution(instance, step, f"{home}solution")
        yield from _tests(instance, step, f"{home}tests")


def _prompt(task: Task, step: Step) -> str:
    """The prompt with its conventions. Canary lines stay, since they mark the file and Harbor drops them."""
    text = read_text(step.instruction)
    prompt = text.removesuffix(drop_canary(text)) + step.prompt
    if task.row and step.outputs and reads_reply(step):
        paths = ", ".join(f"`{output.path}`" for output in step.outputs)
        return (
            f"{prompt.rstrip()}\n\nHere a reply cannot be graded, so you must write your answer to {paths}.\n"
        )
    return prompt


def _solution(instance: Instance, step: Step, home: str) -> Iterator[Member]:
    if step.solution:
        yield from bundle_files(list_files(step.solution), home)
        yield from _libraries(instance.task.oracle_uses, home)
        yield from _row(instance.task, home)
        yield Member(f"{home}/{PurePosixPath(INSTRUCTION).name}", step.prompt.encode(), 0o644)
        yield from _wrapped(step.solution / "solve.sh", home, step=step, instruction=INSTRUCTION)


def _tests(instance: Instance, step: Step, home: str) -> Iterator[Member]:
    if stays_separate(step) and step.verifier.separate.holds_tests:
        yield from _verifier_image(instance, step, home)
        return
    for folder in step.tests:
        yield from bundle_files(list_files(folder), home)
    yield from _libraries(instance.task.uses, home)
    yield from _row(instance.task, home)
    yield from instance.data.under("private", f"{home}/private")
    if inputs := _pristine_inputs(instance, step):
        yield Member(f"{home}/{INPUTS}", as_tar(inputs), 0o644)
    entries = [folder / "test.sh" for folder in step.tests if (folder / "test.sh").is_file()]
    if not entries:
        raise InputError(
            f"{instance.task.path}: the step {step.name} has its test.sh only in the verifier's image. "
            'Set environment_mode = "separate" under [verifier] in task.toml.'
        )
    loses_isolation = step.verifier.mode == "separate" and not stays_separate(step)
    yield from _wrapped(
        entries[-1],
        home,
        step=step,
        agent_id=AGENT_ID if loses_isolation and instance.demotes(step) else None,
        outputs=instance.collected(step) if loses_isolation else [],
        inputs=INPUTS if inputs else None,
        tolerance=TOLERANCE,
    )


def _verifier_image(instance: Instance, step: Step, home: str) -> Iterator[Member]:
    """The definition of a verifier's own image, unchanged, since nothing is copied into such a verifier."""
    task, environment = instance.task, step.verifier.separate.environment
    if task.generator or task.uses or task.row:
        raise InputError(
            f"{task.path}: Harbor copies nothing into a verifier that has an image of its own, so it would "
            "lack the seed's data, the row and the `uses` folders. Let the verifier run on the task's image."
        )
    if definition := environment.dockerfile or environment.compose:
        yield from host_tree(definition.parent, home)
    if environment.dockerfile:
        yield Member(f"{home}/Dockerfile", with_seed(environment.dockerfile, instance.seed).encode(), 0o644)


def _pristine_inputs(instance: Instance, step: Step) -> list[Member]:
    """What a separate verifier of ours is given. Where a later step shares the container, it is left be."""
    task = instance.task
    if step.verifier.mode != "separate" or not (stays_separate(step) or step == task.steps[-1]):
        return []
    given = [
        *folder_contents(task.environment.workdir_files, instance.workdir),
        *instance.data.under("root", "/"),
    ]
    for one in task.steps[: task.steps.index(step) + 1]:
        given += delivery(one, instance.data, instance.workdir)
    outputs = instance.collected(step)
    return [one for one in given if not any(map(PurePosixPath(one.path).is_relative_to, outputs))]


def _row(task: Task, home: str) -> list[Member]:
    return [Member(f"{home}/{ROW_FILE}", task.row.to_json(), 0o644)] if task.row else []


def _libraries(uses: Mapping[str, Path], home: str) -> Iterator[Member]:
    for name, folder in uses.items():
        yield from bundle_files(list_files(folder), f"{home}/lib/{name}")


def _wrapped(entry: Path, home: str, **values: object) -> list[Member]:
    """The author's script under another name, and under its own a script of ours that calls it."""
    inner = f"{entry.stem}.original.sh"
    command = shlex.join(script_argv(entry, f"/{PurePosixPath(home).name}/{inner}"))
    text = _templates.get_template(f"{entry.name}.j2").render(command=command, **values)
    return [script(entry, f"{home}/{inner}"), Member(f"{home}/{entry.name}", text.encode())]
