"""Finding the number that a reply gives as its answer. The ground truth plays no part in the choice."""

import re

from runner.common.numbers import NUMBER, WrittenNumber, read_number, whole_number

_ANSWER = re.compile(r"answer[*_`]*(?:\s*:|\s+is\b)", re.I)
_BOLD = re.compile(r"\*\*[^*\n]+\*\*|__[^_\n]+__")


class NoAnswer(ValueError):
    """The text does not give one number that can be used."""


def find_answer(text: str, *, strict: bool = False) -> WrittenNumber:
    """The whole text if it is a number; else the one after "answer" or "=", in bold, or on its own."""
    if whole := whole_number(text):
        return whole
    if strict:
        raise NoAnswer("no number found: with extract: strict, the whole reply must be a number")
    numbers = [read_number(match) for match in NUMBER.finditer(text) if not _touches_letters(match)]
    last_answer = max((match.end() for match in _ANSWER.finditer(text)), default=-1)
    for mark in (last_answer, max(text.rfind("="), text.rfind("≈"))):
        if mark >= 0 and (after := [number for number in numbers if number.start >= mark]):
            return after[0]
    bold = {index for match in _BOLD.finditer(text) for index in range(*match.span())}
    if len(in_bold := _distinct([number for number in numbers if number.start in bold])) == 1:
        return in_bold[0]
    candidates = _distinct([number for number in numbers if not number.is_year] or numbers)
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise NoAnswer("no number found")
    listing = ", ".join(number.text for number in candidates[:10]) + (", ..." if candidates[10:] else "")
    raise NoAnswer(f"ambiguous answer: {listing}")


def _touches_letters(match: re.Match[str]) -> bool:
    """Whether the number is part of a word, as in Q4, 2nd and FY_2009."""
    text = match.string
    before = text[max(0, match.start() - 2) : match.start()].removesuffix("_")[-1:]
    after = text[match.end() : match.end() + 2].removeprefix("_")[:1]
    return (before.isalpha() and not match["currency"]) or (after.isalpha() and not match["percent"])


def _distinct(numbers: list[WrittenNumber]) -> list[WrittenNumber]:
    first: dict[object, WrittenNumber] = {}
    for number in numbers:
        first.setdefault(number.text if number.value is None else number.value, number)
    return list(first.values())
