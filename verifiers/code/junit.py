"""Turn JUnit reports into a reward, given the tests that must start to pass and those that must keep passing.

A listed test that is missing or skipped has failed. This file is a script, and imports nothing of the kit.
"""

from __future__ import annotations

import argparse
import codecs
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

MOST_BYTES = 64 << 20
MOST_REASONS = 50
OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "was skipped"}
# Google Test and CTest say this in the attributes `status` and `result`.
NOT_RUN = {"notrun", "disabled", "skipped", "suppressed"}


def read_list(path: Path) -> list[str]:
    """The tests in a file that has one on each line, or a JSON list of them."""
    try:
        content = path.read_bytes()
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
        names = json.loads(text) if path.suffix.lower() == ".json" else text.splitlines()
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("it is not a list of names")
    except (OSError, ValueError) as error:
        sys.exit(f"{path} cannot be read: {error}. List one test on each line, in UTF-8.")
    return list(dict.fromkeys(name for name in map(str.strip, names) if name and not name.startswith("#")))


def dotted(test: str) -> str:
    """A pytest node id as a report spells it: `a/b.py::C::d[x]` is `a.b.C.d[x]`."""
    head, bracket, parameters = test.partition("[")
    file, *names = head.split("::")
    if names and file.endswith(".py"):
        file = file.removeprefix("./").removesuffix(".py").replace("/", ".")
    return ".".join([file, *names]) + bracket + parameters


def read_report(path: Path) -> Iterator[tuple[set[str], str]]:
    """For each test case, the names by which it may be listed, and why it did not pass, or ""."""
    if not path.is_file():
        raise ValueError("there is no such file, so the tests did not finish")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES >> 20} MiB")
    for case in ElementTree.parse(path).iter("testcase"):
        name, group = case.get("name", ""), case.get("classname", "")
        yield {name.strip(), f"{group}.{name}".strip(), f"{group}::{name}".strip()}, _fault(case)


def _fault(case: ElementTree.Element) -> str:
    for child in case:
        if child.tag in OUTCOMES:
            said = (child.get("message") or child.text or "").strip().partition("\n")[0][:300]
            return OUTCOMES[child.tag] + (f": {said}" if said else "")
    return "was skipped" if {case.get("status"), case.get("result")} & NOT_RUN else ""


def grade(reports: Sequence[Path], lists: dict[str, list[str]]) -> tuple[dict[str, float], list[str]]:
    """The rewards, and the reasons for any that was lost. Where cases share a name, all must pass."""
    faults: dict[str, str] = {}
    reasons = []
    for report in reports:
        try:
            for names, fault in read_report(report):
                faults.update({name: faults.get(name) or fault for name in names})
        except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
            reasons.append(f"{report} cannot be read: {error}")
    shares = {}
    for key, tests in lists.items():
        found = {test: faults.get(test, faults.get(dotted(test), "is not in the report")) for test in tests}
        failed = [f"{test} {fault}" for test, fault in found.items() if fault]
        shares[key] = (len(tests) - len(failed)) / len(tests) if tests else 1.0
        reasons += failed
    if len(reasons) > MOST_REASONS:
        reasons[MOST_REASONS:] = [f"And {len(reasons) - MOST_REASONS:,} more."]
    return {"reward": float(all(share == 1 for share in shares.values())), **shares}, reasons


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT")
    parser.add_argument("--fail-to-pass", required=True, type=Path, metavar="LIST")
    parser.add_argument("--pass-to-pass", type=Path, metavar="LIST")
    parser.add_argument("--logs", type=Path, default=Path("/logs/verifier"), metavar="FOLDER")
    options = parser.parse_args(argv)
    # Code that the tests ran may have left these.
    for name in ("reward.txt", "reward.json", "details.json"):
        (options.logs / name).unlink(missing_ok=True)
    lists = {
        "fail_to_pass": read_list(options.fail_to_pass),
        "pass_to_pass": read_list(options.pass_to_pass) if options.pass_to_pass else [],
    }
    if not lists["fail_to_pass"]:
        sys.exit(f"{options.fail_to_pass} lists no test, so doing nothing would earn 1. List at least one.")
    rewards, reasons = grade(options.reports, lists)
    (options.logs / "details.json").write_text(json.dumps({"reasons": reasons}, indent=2))
    (options.logs / "reward.json").write_text(json.dumps(rewards))


if __name__ == "__main__":
    main()
