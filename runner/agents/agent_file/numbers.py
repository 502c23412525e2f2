"""Finding the number that a reply gives as its answer. The ground truth plays no part in the choice."""

import decimal
import re
from dataclasses import dataclass, replace
from decimal import Decimal

# Sums and products are never rounded in this context, so a tolerance's boundary is exact.
EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)

_SEPARATOR = "[,_\u00a0\u202f]"
# Models write a minus as the true sign, as an en dash, or as any of several hyphens.
_SIGN = "[-+\u2212\u2010-\u2013\uff0d]"
# The digits are taken greedily and judged afterwards, so that no part of "1.234,56" passes for a number.
_TOKEN = re.compile(
    rf"""
    (?: (?<![^\W_]) (?<![)%]) (?P<sign>{_SIGN}) [*`]{{0,3}} )?
    (?: (?:[A-Z]{{1,2}}(?=\$))? (?P<currency>[$¢£¥\u20a0-\u20bf]) [ \u00a0]? (?P<late_sign>{_SIGN})? )?
    (?P<digits> (?: (?<![\w.]) \. )? [0-9] (?: (?:\.|{_SEPARATOR})? [0-9] )*+ )
    (?: [eE] (?P<exponent>[-+\u2212]?[0-9]++) )?+
    (?P<percent> [ \u00a0\u202f]? \\? % )?
    """,
    re.VERBOSE,
)
_PLAIN = re.compile(r"[0-9]*\.?[0-9]+")
_GROUPED = re.compile(rf"[1-9][0-9]{{0,2}}({_SEPARATOR}[0-9]{{2,3}})*{_SEPARATOR}[0-9]{{3}}(\.[0-9]+)?")
_ANSWER = re.compile(r"answer[*_`]*(?:\s*:|\s+is\b)", re.I)
_BOLD = re.compile(r"\*\*[^*\n]+\*\*|__[^_\n]+__")
_DECORATION = " \t\n\r\u00a0\u202f*_`"


class NoAnswer(ValueError):
    """The text does not give one number that can be used."""


@dataclass(frozen=True)
class Number:
    text: str
    start: int
    # None for digits that make no number, such as 1,5. A percentage is already divided by 100.
    value: Decimal | None
    percent: bool
    grouped: bool

    @property
    def is_year(self) -> bool:
        return re.fullmatch(r"(19|20)[0-9]{2}", self.text) is not None


def whole_number(text: str) -> Number | None:
    """The number, if the text is nothing else."""
    bare = text.strip().strip(_DECORATION).removesuffix(".").strip(_DECORATION)
    bracketed = re.fullmatch(r"([$£€]?) ?\(([^()]+)\)(%?)", bare)
    match = _TOKEN.fullmatch("".join(part.strip() for part in bracketed.groups()) if bracketed else bare)
    if match is None:
        return None
    number = _read(match)
    if bracketed and number.value is not None:
        return replace(number, text=bare, value=number.value.copy_abs().copy_negate())
    return number


def find_answer(text: str, *, strict: bool = False) -> Number:
    if whole := whole_number(text):
        return whole
    if strict:
        raise NoAnswer("no number found: with extract: strict, the whole reply must be a number")
    numbers = [_read(match) for match in _TOKEN.finditer(text) if not _touches_letters(match)]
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
    """As in Q4, 2nd and FY_2009. The match takes every digit, so no tail of them is found instead."""
    text = match.string
    before = text[max(0, match.start() - 2) : match.start()].removesuffix("_")[-1:]
    after = text[match.end() : match.end() + 2].removeprefix("_")[:1]
    return (before.isalpha() and not match["currency"]) or (after.isalpha() and not match["percent"])


def _read(match: re.Match[str]) -> Number:
    digits, exponent = match["digits"], (match["exponent"] or "0").replace("\u2212", "-")
    grouped = _GROUPED.fullmatch(digits) is not None
    value = None
    if (grouped or _PLAIN.fullmatch(digits)) and len(exponent) <= 5:
        negative = (match["sign"] or match["late_sign"] or "+") != "+"
        power = int(exponent) - (2 if match["percent"] else 0)
        value = Decimal(f"{'-' if negative else ''}{re.sub(_SEPARATOR, '', digits)}e{power}")
    return Number(match[0], match.start("digits"), value, bool(match["percent"]), grouped)


def _distinct(numbers: list[Number]) -> list[Number]:
    first: dict[object, Number] = {}
    for number in numbers:
        first.setdefault(number.text if number.value is None else number.value, number)
    return list(first.values())
