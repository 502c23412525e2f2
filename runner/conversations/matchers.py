"""`expected_tools`: whether a turn made the calls that it should have."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import regex

from runner.common.numbers import EXACT
from runner.records.test_report import ArgMatch, ToolInvocation

REGEX_SECONDS = 2.0
_NAMESPACE_ENDS = ("__", "-", ".", "/", ":")


class RegexTooSlow(Exception):
    """A pattern neither matched nor failed in time."""


@dataclass(frozen=True)
class Matcher:
    kind: str  # literal, fuzzy or regex
    expected: Any

    @classmethod
    def read(cls, written: Any) -> "Matcher":
        """The matcher that a case file writes. Raises ValueError with the cause."""
        kinds = [kind for kind in ("fuzzy", "regex") if isinstance(written, dict) and kind in written]
        if not kinds:
            try:
                json.dumps(written, allow_nan=False)
            except ValueError:
                raise ValueError("no call can hold NaN or an infinity") from None
            return cls("literal", written)
        if len(written) > 1:
            raise ValueError(f"'{kinds[0]}' must be the matcher's only key")
        if not isinstance(written[kinds[0]], str):
            raise ValueError("must be a string. Put quotes round it")
        if kinds == ["regex"]:
            try:
                # `re` defines the syntax; `regex` does the matching, because it can be timed out.
                re.compile(written["regex"])
                regex.compile(written["regex"])
            except (re.error, regex.error, OverflowError, RecursionError) as error:
                raise ValueError(f"invalid regex: {error}") from None
        return cls(kinds[0], written[kinds[0]])

    def accepts(self, value: Any) -> bool:
        if self.kind == "literal":
            return _same(self.expected, value)
        if self.kind == "fuzzy":
            return _alike(self.expected, value)
        try:
            return bool(regex.fullmatch(self.expected, str(value), timeout=REGEX_SECONDS, concurrent=True))
        except (TimeoutError, MemoryError):
            raise RegexTooSlow(f"regex /{self.expected}/ did not finish in {REGEX_SECONDS:g} s") from None

    @property
    def written(self) -> Any:
        return self.expected if self.kind == "literal" else {self.kind: self.expected}

    def __str__(self) -> str:
        if self.kind == "literal":
            return show(self.expected)
        return f"≈{self.expected}" if self.kind == "fuzzy" else f"~/{self.expected}/"


@dataclass(frozen=True)
class Expectation:
    """One entry of `expected_tools`. `bare` is whether it was written as a name alone."""

    name: str
    args: Mapping[str, Matcher] = field(default_factory=dict)
    count: int = 1
    bare: bool = False

    @property
    def written(self) -> str | dict[str, Any]:
        args = {key: matcher.written for key, matcher in self.args.items()}
        return self.name if self.bare else {"name": self.name, "args": args or None, "count": self.count}

    def __str__(self) -> str:
        args = (f"{key}{'=' * (matcher.kind == 'literal')}{matcher}" for key, matcher in self.args.items())
        return f"{self.name}({', '.join(args)})"


@dataclass(frozen=True)
class CallCheck:
    details: list[ArgMatch]
    errors: list[str]


def show(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def same_tool(expected: str, called: str, substring: bool = False) -> bool:
    if substring:
        return expected in called
    return called == expected or called.endswith(tuple(end + expected for end in _NAMESPACE_ENDS))


def check_calls(
    expected: Sequence[Expectation], calls: Sequence[ToolInvocation], substring: bool = False
) -> CallCheck:
    details, errors, absent = [], [], []
    for entry in expected:
        named = {
            index: call for index, call in enumerate(calls) if same_tool(entry.name, call.name, substring)
        }
        if not entry.args and entry.count == 1:
            absent += [] if named else [entry.name]
            continue
        index, reason = _judge(entry, named)
        asserted = {key: matcher.written for key, matcher in entry.args.items()}
        details.append(
            ArgMatch(
                expected_tool=entry.name,
                args_asserted=asserted,
                matched_call_index=index,
                unmatched_reason=reason,
            )
        )
        errors += [f"expected {entry}: {reason}"] if reason else []
    if absent:
        errors.append(f"expected tool(s) not called in this turn: {', '.join(dict.fromkeys(absent))}")
    return CallCheck(details, errors)


def _judge(entry: Expectation, named: Mapping[int, ToolInvocation]) -> tuple[int, str | None]:
    if not named:
        return -1, f"no call to '{entry.name}' found"
    try:
        faults = {index: _faults(entry, call) for index, call in named.items()}
    except RegexTooSlow as error:
        return -1, str(error)
    satisfying = [index for index, found in faults.items() if not found]
    if len(satisfying) >= entry.count:
        return satisfying[0], None
    if satisfying:
        return -1, f"expected {entry.count} matching call(s), got {len(satisfying)}"
    # The call that came closest is the one that the author wants to hear about.
    return -1, min(faults.values(), key=len)[0]


def _faults(entry: Expectation, call: ToolInvocation) -> list[str]:
    return [
        f"arg '{key}' mismatch: expected {matcher}, got {show(call.args[key])}"
        if key in call.args
        else f"arg '{key}' missing"
        for key, matcher in entry.args.items()
        if key not in call.args or not matcher.accepts(call.args[key])
    ]


def _same(expected: Any, actual: Any) -> bool:
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_same, expected, actual))
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(_same(expected[key], actual[key]) for key in expected)
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def _alike(expected: Any, actual: Any) -> bool:
    texts = [" ".join(re.sub("[,_\u202f]", "", str(side).lower()).split()) for side in (expected, actual)]
    first, second = map(_fuzzy_number, texts)
    if first is None or second is None:
        return texts[0] == texts[1]
    return EXACT.subtract(first, second).copy_abs() <= Decimal("1e-9")


def _fuzzy_number(text: str) -> Decimal | None:
    """The text as a number, if it is one. A decimal, since two long account numbers can be one float."""
    match = re.fullmatch(
        r"([-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]{1,4})?)(%?)", text.replace(" ", "")
    )
    return EXACT.scaleb(Decimal(match[1]), -2 if match[2] else 0) if match else None
