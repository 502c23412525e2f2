"""The reviewer's page. All of a bundle's text is escaped or fenced, so it cannot add to the page."""

from collections.abc import Iterator, Mapping

from runner.authoring.review.findings import Review, TaskReview
from runner.authoring.review.questions import QUESTIONS
from runner.bundle.record import Gate
from runner.bundle.task import Step, Task
from runner.common.markdown import fenced, inline, table


def to_markdown(review: Review) -> str:
    return "\n\n".join(block for task in review.tasks for block in _page(task)) + "\n"


def _page(review: TaskReview) -> Iterator[str]:
    task = review.bundle
    yield f"# {inline(review.task)}"
    if task and (title := task.record.title or (task.config.task and task.config.task.description)):
        yield f"About: {inline(title)}"
    yield f"Status: **{review.status}** ({inline(review.status_reason)})."
    if task:
        yield f"Digest: `{task.digest}`"
    yield from _findings(review)
    if not task:
        return
    for step in task.steps:
        yield from _step(step)
    yield from _claims(task)
    yield from _validation(review, task)
    if opinions := review.model_opinions:
        yield "## A model's opinion"
        yield f"{inline(opinions[0].model)} gave these answers. They may be wrong, and are not an approval."
        rows = [(opinion.question.text, opinion.answer, opinion.reason) for opinion in opinions]
        yield table(("Question", "Answer", "Its reason"), rows)
    yield "## Questions for the reviewer"
    yield "\n".join(f"- [ ] {question.text}" for question in QUESTIONS)


def _findings(review: TaskReview) -> Iterator[str]:
    yield "## Findings"
    rows = [(f.severity, f.id, f"{f.file}:{f.line}", f.message, f.fix) for f in review.findings]
    yield table(("Severity", "Id", "Where", "Finding", "Fix"), rows) if rows else "None."
    if review.waived:
        yield "Waived in the record:"
        waived = [(f.id, f"{f.file}:{f.line}", f.message, f.reason) for f in review.waived]
        yield table(("Id", "Where", "Finding", "Reason"), waived)


def _step(step: Step) -> Iterator[str]:
    yield f"## Step: {inline(step.name)}"
    least = step.min_reward
    facts = (
        step.agent.network.mode,
        f"{step.agent.timeout:g} s" if step.agent.timeout else "none",
        step.verifier.mode,
        f"{step.verifier.timeout:g} s",
        ", ".join(f"{key} {value:g}" for key, value in least.items())
        if isinstance(least, Mapping)
        else least,
        ", ".join(output.path for output in step.outputs),
    )
    yield table(
        ("Network", "Agent timeout", "Verifier", "Verifier timeout", "min_reward", "Outputs"), [facts]
    )
    yield "The full prompt:"
    yield fenced(step.prompt.rstrip())


def _claims(task: Task) -> Iterator[str]:
    record = task.record
    yield "## Metrics and gates"
    rows = [
        (each.name, each.step, f"{each.weight:g}", _gate(each.gate), each.check) for each in record.metrics
    ]
    rows += [
        (each.name, each.step, f"{each.weight:g}", _gate(each.gate), f"The judge is asked: {each.question}")
        for each in record.criteria
    ]
    if rows:
        yield table(("Metric", "Step", "Weight", "Gate", "Check"), rows)
    else:
        yield f"The record has no metrics. The score is the {task.config.strategy} reward of the steps."
    for heading, text in (("Against gaming", record.anti_gaming), ("The oracle", record.oracle_notes)):
        if text:
            yield f"## {heading}"
            yield inline(text)


def _gate(gate: Gate | None) -> str:
    return f"under {gate.threshold:g}, the score is at most {gate.cap:g}" if gate else ""


def _validation(review: TaskReview, task: Task) -> Iterator[str]:
    validation = review.reviews.validation
    losses = {}
    yield "## Recorded validation"
    if not validation:
        yield "None. Run `runner validate --record`."
    elif validation.digest != task.digest:
        yield f"The task has changed since the validation of {inline(validation.date)}."
    else:
        losses = {name: f"{loss:.3g}" for name, loss in validation.trap_losses.items()}
        seeds = ", ".join(map(str, validation.seeds))
        facts = (validation.date, validation.backend, validation.image, seeds, validation.runner_version)
        yield table(("Date", "Back end", "Image", "Seeds", "Runner"), [facts])
        yield table(("Check", "Status", "Detail"), [(c.name, c.status, c.detail) for c in validation.checks])
    if traps := task.record.traps:
        rows = [
            (trap.name, trap.note, trap.min_loss, losses.get(trap.name, "not measured")) for trap in traps
        ]
        yield table(("Trap", "Note", "Must lose", "Least loss"), rows)
