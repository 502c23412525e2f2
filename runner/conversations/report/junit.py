"""The report as JUnit XML, which CI services show: one `testcase` for each case."""

from runner.common.junit import document, element
from runner.records.test_report import SuiteReport


def to_junit(report: SuiteReport) -> str:
    summary = report.summary
    # CI pages show names and little else, so that is where the label goes.
    name = f"{report.agent_name} (scripted model)" if report.scripted else report.agent_name
    stopped = int(report.interrupted)
    counts = {"tests": summary.total_tests + stopped, "failures": summary.failed, "errors": stopped}
    totals = {"name": name, **counts, "time": summary.total_duration_ms / 1000}
    root = element(None, "testsuites", **totals)
    suite = element(root, "testsuite", **totals, skipped=0, timestamp=report.timestamp[:19])
    properties = element(suite, "properties")
    for key, value in report.environment.items():
        element(properties, "property", name=key, value=value)
    for index, case in enumerate(report.results):
        node = element(
            suite, "testcase", classname=name, name=case.title(index), time=case.execution_time_ms / 1000
        )
        if not case.passed:
            reasons = [f"turn {turn.number}: {reason}" for turn in case.all_turns for reason in turn.reasons]
            element(node, "failure", "\n".join(reasons), message="".join(reasons[:1])[:500])
    if stopped:
        node = element(suite, "testcase", classname=name, name="the remaining cases", time=0)
        element(node, "error", message="The run was interrupted.")
    return document(root)
