"""Trials as JUnit XML, which CI services show: a suite for each agent, and a case for each trial."""

from collections import Counter
from xml.etree.ElementTree import Element

from runner.common.junit import document, element
from runner.records.frames import duration, unusual_stop
from runner.records.job import slot_of
from runner.records.plan import Slot
from runner.records.trial import TrialResult
from runner.report.flags import changed_score
from runner.report.merge import Merged
from runner.report.model import passed
from runner.report.tables import figure


def to_junit(merged: Merged) -> str:
    root = element(None, "testsuites", name="runner")
    suites = {agent: element(root, "testsuite", name=agent) for agent in merged.agents}
    names: Counter[tuple[str, str]] = Counter()

    def case(slot: Slot, seconds: float | None) -> Element:
        name = slot.task + ("" if slot.seed is None else f" seed {slot.seed}")
        name += f" attempt {slot.attempt}" if slot.attempt > 1 else ""
        # Harbor does not number its attempts, and CI services merge cases of one name.
        names[slot.agent, name] += 1
        name += f" #{again}" if (again := names[slot.agent, name]) > 1 else ""
        time = f"{seconds or 0:.3f}"
        return element(suites[slot.agent], "testcase", classname=slot.agent, name=name, time=time)

    for trial in merged.trials:
        _add_outcome(case(slot_of(trial), duration(trial)), trial)
    for slot in merged.missing:
        element(case(slot, None), "skipped", message="It has not been run.")
    for node in (*suites.values(), root):
        cases = list(node.iter("testcase"))
        tags = Counter(child.tag for one in cases for child in one)
        totals = {"tests": len(cases), "failures": tags["failure"], "errors": tags["error"]}
        for name, number in (totals | {"skipped": tags["skipped"]}).items():
            node.set(name, str(number))
        node.set("time", f"{sum(float(one.attrib['time']) for one in cases):.3f}")
    return document(root)


def _add_outcome(case: Element, trial: TrialResult) -> None:
    flags = [f"flag {flag.kind}: {flag.detail}" for flag in trial.flags]
    if change := changed_score(trial):
        flags += [f"first graded {figure(change.score_as_graded)}: {', '.join(change.logs_as_graded)}"]
        flags += [f"then {figure(change.score)}: {', '.join(change.logs)}"]
    if trial.status == "cancelled":
        element(case, "skipped", message="It was cancelled.")
    elif error := trial.error:
        message = f"error in {error.phase}: {error.cause}".splitlines()[0][:500]
        element(case, "error", error.cause, type=error.kind, message=message)
    elif not passed(trial):
        stops = [f"The agent stopped: {stop}."] if (stop := unusual_stop(trial)) else []
        reasons = [line for step in trial.steps for line in (*step.reasons, *step.notes)]
        reasons = [*([change.why] if change else []), *stops, *reasons]
        score = "no score" if trial.score is None else f"score {figure(trial.score)}"
        element(case, "failure", "\n".join([score, *reasons]), message=": ".join([score, *reasons[:1]])[:500])
    element(case, "system-out", "\n".join([*flags, f"trial: {trial.dir}"]))
