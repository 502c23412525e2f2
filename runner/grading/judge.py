"""A model on the host answers the record's questions about the agent's work.

It is asked after the tests' verdict is settled, so no experiment of the grader's pays for it.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from runner.bundle.record import Criterion
from runner.common.deadline import Deadline, OutOfTime
from runner.common.errors import TaskFailure
from runner.common.masking import Masker
from runner.common.text import printable
from runner.grading import judge_prompt
from runner.grading.grading import Grading
from runner.grading.judge_answer import JUDGE_ERROR, REPLY_TITLE, Answer, as_text, read_answer
from runner.grading.judge_model import judge_connection
from runner.grading.rewards import LONGEST_REASON
from runner.grading.scoring import reaches, step_reward
from runner.grading.verifier import Verifier
from runner.grading.work import Work
from runner.models.downtime import Downtime
from runner.models.failures import BadRequest, KeyRefused, ProviderDown
from runner.models.messages import Reply, UserMessage
from runner.models.prices import priced
from runner.models.providers import open_provider
from runner.models.providers.base import Request
from runner.records.trajectory import REPLY_FILE_NAME
from runner.records.trial import CriterionVerdict, Judgement, StepResult, Usage, total_usage

LOG = "judge.jsonl"
# The most of the ordinary text that shows whether the judge works at all.
CONTROL_BYTES = 4000
_SENTENCE = "This is a plain sentence, which stands in for an answer and says nothing about the task. "


class _NoVerdict(Exception):
    """The judge is up, and gave no verdict on this text."""


def ordinary_text(size: int) -> str:
    return (_SENTENCE * (size // len(_SENTENCE) + 1))[:size]


class Judge:
    """Judges one step's work. Verdicts that `result` already holds are kept where the request is the same."""

    def __init__(
        self, verifier: Verifier, work: Work, result: StepResult, on_spend: Callable[[Usage], None]
    ) -> None:
        self._verifier, self._scope, self._work, self._on_spend = verifier, verifier.scope, work, on_spend
        self._step, self._folder = work.step, self._scope.folder_of(work.step)
        config, model = self._scope.task.record.judge, self._scope.settings.judge_model
        self._connection, self._name = judge_connection(self._scope.task, self._scope.settings)
        assert config and model
        self._config, earlier = config, result.judge or Judgement(model=model)
        self._known = {verdict.request: verdict for verdict in earlier.verdicts}
        self._judgement = result.judge = Judgement(model=model, usage=earlier.usage)
        self._instructions = judge_prompt.instructions(self._step.prompt, dict(self._references()))
        self._failures: list[str] = []
        self._masked = Masker(self._scope.secrets).text

    def complete(self, grading: Grading, first: Grading) -> Grading:
        """Add the criteria to the verdict of the run of the tests that counts, and to that of the first."""
        assert grading.verdict
        verdicts, answer = self._judgement.verdicts, self._answer(grading)
        for criterion in self._step.criteria:
            if answer.parts:
                verdicts.append(self._verdict(criterion, answer))
            else:
                reason = " ".join(answer.lacks)[:LONGEST_REASON]
                verdicts.append(CriterionVerdict(criterion=criterion.name, value=0, reason=printable(reason)))
        for tested in filter(None, (grading.verdict, first.verdict)):
            # The tests' own `reward` knows nothing of the judge, and they have no say in a criterion.
            tested.rewards.pop("reward", None)
            tested.rewards.update({verdict.criterion: verdict.value for verdict in verdicts})
            tested.rewards["reward"] = step_reward(tested.rewards, self._step.all_metrics) or 0.0
        grading.verdict.reasons.extend(_reasons(verdicts))
        if answer.parts and answer.lacks:
            grading.verdict.notes.append(printable(f"The judge was told: {' '.join(answer.lacks[:5])}"))
        return grading.flagged("judge_failed", self._failures[0]) if self._failures else grading

    def _answer(self, grading: Grading) -> Answer:
        ended_tests = any(kind in ("tests_broken", "tests_stopped_early") for kind, _ in grading.flags)
        if ended_tests and not grading.credit:
            return Answer(lacks=["The work kept the tests from finishing, so the judge was not asked."])
        answer = read_answer(self._config, self._work.outputs, self._folder / "agent" / REPLY_FILE_NAME)
        return Answer({title: self._masked(text) for title, text in answer.parts.items()}, answer.lacks)

    def _references(self) -> Iterator[tuple[str, str]]:
        """What the judge may trust. None of it comes from the agent's container."""
        task, verifier = self._scope.task, self._verifier
        given = [*verifier.inputs(self._step), *verifier.seed.under("private", "/tests/private")]
        delivered = {member.path: member.content for member in given}
        for name in self._config.references:
            content = delivered.get(name) if name.startswith("/") else task.path / name
            if content is None:
                raise TaskFailure(
                    JUDGE_ERROR,
                    f"record.yaml: judge.references: neither the seed nor a workdir/ has delivered {name}. "
                    "For a file of the bundle, give its path in the bundle, such as environment/report.txt.",
                )
            yield name, as_text(content.read_bytes() if isinstance(content, Path) else content)
        if task.row:
            yield "the right answer", task.row.answer

    def _verdict(self, criterion: Criterion, answer: Answer) -> CriterionVerdict:
        """If the judge gives none, an ordinary text shows whether that is the answer's doing."""
        with suppress(_NoVerdict):
            return self._ask(criterion, answer)
        size = min(CONTROL_BYTES, sum(map(len, answer.parts.values())))
        try:
            self._ask(criterion, Answer({REPLY_TITLE: ordinary_text(size)}))
        except _NoVerdict as failure:
            raise TaskFailure(
                JUDGE_ERROR,
                f"The judge {self._judgement.model} gives no verdict, even on an ordinary text: {failure} "
                "The work is kept: grade it with `runner regrade JOB --judge-model MODEL`.",
            ) from None
        try:
            return self._ask(criterion, answer)
        except _NoVerdict as failure:
            reason = printable(f"The judge gave no verdict on this answer: {failure}")
            self._failures.append(
                f"{criterion.name} is 0, since the judge works on an ordinary text but failed twice on this "
                f"answer: {failure}"
            )
            return CriterionVerdict(criterion=criterion.name, value=0, reason=reason[:LONGEST_REASON])

    def _ask(self, criterion: Criterion, answer: Answer) -> CriterionVerdict:
        """A reply that cannot be read gets one reminder of the format."""
        asked = judge_prompt.question(criterion, answer)
        sent = json.dumps([self._judgement.model, self._instructions, asked])
        request = hashlib.sha256(sent.encode()).hexdigest()[:32]
        if known := self._known.get(request):
            return known.model_copy(update={"criterion": criterion.name})
        for text in (asked, f"{asked}\n\nAny other reply cannot be read. Begin with {{ and end with }}."):
            reply = self._send(text)
            self._log(criterion.name, text, reply)
            if reply.stop in ("refusal", "context"):
                break
            if found := judge_prompt.read_reply(criterion, reply.text):
                reason = printable(self._masked(found[1]))[:LONGEST_REASON]
                return CriterionVerdict(
                    criterion=criterion.name, value=found[0], reason=reason, request=request
                )
        stop = "" if reply.stop == "finished" else f" with the stop {reply.stop}"
        raise _NoVerdict(f"it replied {self._masked(reply.text)[:200]!r}{stop}.")

    def _send(self, text: str) -> Reply:
        provider, model = open_provider(self._connection, self._name), self._judgement.model
        seconds = self._scope.settings.scaled(self._step.verifier.timeout)
        request = Request(self._name, self._instructions, [UserMessage(text)], downtime=Downtime(seconds))
        try:
            reply = provider.complete(request, Deadline(time.monotonic() + seconds, self._scope.cancel))
        except BadRequest as error:
            raise _NoVerdict(f"{str(error).rstrip('.')}.") from None
        except OutOfTime:
            raise ProviderDown(
                f"The judge {model} gave no reply in the verifier's {seconds:g} s. "
                "Check its server, or allow more time with --timeout-multiplier."
            ) from None
        except (ProviderDown, KeyRefused) as error:
            raise type(error)(f"The judge {model} failed: {error}") from None
        usage = priced(reply.usage, model, None)
        self._judgement.usage = total_usage((self._judgement.usage, usage))
        if usage.cost_usd is not None:
            self._on_spend(usage)
        return reply

    def _log(self, criterion: str, asked: str, reply: Reply) -> None:
        entry = {"criterion": criterion, "system": self._instructions, "user": asked, "reply": reply.text}
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / LOG).open("a", encoding="utf-8") as log:
            log.write(json.dumps({key: self._masked(text) for key, text in entry.items()}) + "\n")


def _reasons(verdicts: list[CriterionVerdict]) -> list[str]:
    """Why credit was lost. Criteria that share a reason share a line."""
    names: dict[str, list[str]] = {}
    for verdict in verdicts:
        if not reaches(verdict.value, 1):
            names.setdefault(verdict.reason, []).append(verdict.criterion)
    return [f"{', '.join(criteria)}: {reason}" for reason, criteria in names.items()]
