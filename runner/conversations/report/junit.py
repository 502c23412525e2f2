"""The report as JUnit XML, which CI services show: one `testcase` for each case."""

import re
from xml.etree import ElementTree

from runner.common.text import printable
from runner.records.test_report import SuiteReport


def to_junit(report: SuiteReport) -> str:
    summary = report.summary
    # CI pages show names and little else, so that is where the label goes.
    name = f"{report.agent_name} (scripted model)" if report.scripted else report.agent_name
    stopped = int(report.interrupted)
    counts = {"tests": summary.total_tests + stopped, "failures": summary.failed, "errors": stopped}
    totals = {"name": name, **counts, "time": summary.total_duration_ms / 1000}
    root = _element(None, "testsuites", **totals)
    suite = _element(root, "testsuite", **totals, skipped=0, timestamp=report.timestamp[:19])
    properties = _element(suite, "properties")
    for key, value in report.environment.items():
        _element(properties, "property", name=key, value=value)
    for index, case in enumerate(report.results):
        node = _element(
            suite, "testcase", classname=name, name=case.title(index), time=case.execution_time_ms / 1000
        )
        if not case.passed:
            reasons = [
                f"turn {turn.turn_index}: {reason}" for turn in case.all_turns for reason in turn.reasons
            ]
            _element(node, "failure", message="".join(reasons[:1])[:500]).text = _legal("\n".join(reasons))
    if stopped:
        node = _element(suite, "testcase", classname=name, name="the remaining cases", time=0)
        _element(node, "error", message="The run was interrupted.")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _element(parent: ElementTree.Element | None, tag: str, **attributes: object) -> ElementTree.Element:
    legal = {key: _legal(value) for key, value in attributes.items()}
    return ElementTree.Element(tag, legal) if parent is None else ElementTree.SubElement(parent, tag, legal)


def _legal(value: object) -> str:
    """The value as text, with the characters that XML cannot hold replaced."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(value))
