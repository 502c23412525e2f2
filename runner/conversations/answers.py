"""Finding the number that a reply gives as its answer. The ground truth plays no part in the choice."""

import re

from runner.common.numbers import WrittenNumber, whole_number
from runner.conversations.notation import numbers_in, plain

_ANSWER = re.compile(r"answer[*_`]*(?:\s*:|\s+is\b)|答案[*_` ]*[是为為:]|答えは", re.I)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*(\{)?")
_EQUALS = re.compile(r"[ )}$*]*[=≈][ $*]*")
# Such as 3D and 10K, which are seldom the answer when the reply has a plain number too.
_WORD = re.compile(r"\d+[A-Z]\w*")
_OR = re.compile(r"\S+ or (?:maybe |perhaps )?[-*$]*")
_BOLD = re.compile(r"\*\*[^*\n]+\*\*|__[^_\n]+__")


class NoAnswer(ValueError):
    """The text does not give one number that can be used."""


def only_number(text: str, *, scaled: bool = True) -> WrittenNumber | None:
    """The number, if the text is nothing else."""
    text = plain(text, scaled=scaled).strip().removesuffix(".").removesuffix("。")
    if maths := re.fullmatch(r"\$\$?([^$]+)\$\$?|\\[(\[](.+)\\[)\]]", text, re.S):
        text = maths[1] or maths[2]
    if whole := whole_number(text):
        return whole
    first = next(numbers_in(text), None)
    return first if first and first.value is not None and text.strip(" *_`})") == first.text else None


def find_answer(text: str, *, strict: bool = False, scaled: bool = True) -> WrittenNumber:
    """The whole text if it is a number; else the one in a box, after "answer" or "=", in bold, or alone."""
    if whole := only_number(text, scaled=scaled):
        return whole
    if strict:
        raise NoAnswer("no number found: with extract: strict, the whole reply must be a number")
    text = plain(text, scaled=scaled)
    if (box := _last_box(text)) is not None:
        return _only_one(list(numbers_in(re.split("[=≈]", box)[-1])), "no number found in \\boxed{}")
    numbers = [number for number in numbers_in(text) if not _is_working(number, text)]
    last_answer = max((match.end() for match in _ANSWER.finditer(text)), default=-1)
    for mark in (last_answer, max(text.rfind("="), text.rfind("≈"))):
        if mark >= 0 and (after := [number for number in numbers if number.start >= mark]):
            return _only_one(after[: 2 if _is_hedge(after, text) else 1], "")
    bold = {index for match in _BOLD.finditer(text) for index in range(*match.span())}
    if len(in_bold := _distinct([number for number in numbers if number.start in bold])) == 1:
        return in_bold[0]
    likely = [number for number in numbers if not (number.is_year or _WORD.fullmatch(number.text))]
    return _only_one(likely or numbers, "no number found")


def _only_one(numbers: list[WrittenNumber], if_none: str) -> WrittenNumber:
    candidates = _distinct(numbers)
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise NoAnswer(if_none)
    listing = ", ".join(number.text for number in candidates[:10]) + (", ..." if candidates[10:] else "")
    raise NoAnswer(f"ambiguous answer: {listing}")


def _last_box(text: str) -> str | None:
    """What the last `\\boxed{}` holds."""
    boxes = list(_BOX.finditer(text))
    if not boxes:
        return None
    rest, depth = text[boxes[-1].end() :], 1
    if not boxes[-1][1]:
        return re.split(r"[$\n]", rest, maxsplit=1)[0]
    for brace in re.finditer("[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()]
    raise NoAnswer("the last \\boxed{ is not closed, so its number may be cut off")


def _is_working(number: WrittenNumber, text: str) -> bool:
    """Whether it is a sum whose result follows, like `12 - 5` in `12 - 5 = 7`."""
    if number.value is not None:
        return False
    start = text.find(number.text, max(0, number.start - len(number.text)))
    return _EQUALS.match(text, start + len(number.text)) is not None


def _is_hedge(numbers: list[WrittenNumber], text: str) -> bool:
    """Whether they begin like `5 or 7`. `0.14 or 14.1%` and `1/3 or 0.33` say one thing twice."""
    if len(numbers) < 2 or any(mark in number.text for number in numbers[:2] for mark in "%/"):
        return False
    return _OR.fullmatch(text, numbers[0].start, numbers[1].start) is not None


def _distinct(numbers: list[WrittenNumber]) -> list[WrittenNumber]:
    first: dict[object, WrittenNumber] = {}
    for number in numbers:
        first.setdefault(number.text if number.value is None else number.value, number)
    return list(first.values())
