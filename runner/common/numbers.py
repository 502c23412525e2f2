"""Reading numbers as people and models write them: with signs, currencies, separators and percentages."""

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
NUMBER = re.compile(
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
_DECORATION = " \t\n\r\u00a0\u202f*_`"


@dataclass(frozen=True)
class WrittenNumber:
    text: str
    start: int
    # None for digits that make no number, such as 1,5. A percentage is already divided by 100.
    value: Decimal | None
    percent: bool
    grouped: bool

    @property
    def is_year(self) -> bool:
        """Whether it is a year, or a range of years."""
        years = r"(19|20)[0-9]{2}( ?[-/\u2010-\u2013\uff0d] ?(19|20)?[0-9]{2})?"
        return re.fullmatch(years, self.text) is not None


def whole_number(text: str) -> WrittenNumber | None:
    """The number, if the text is nothing else."""
    bare = text.strip().strip(_DECORATION).removesuffix(".").strip(_DECORATION)
    bracketed = re.fullmatch(r"([$£€]?) ?\(([^()]+)\)(%?)", bare)
    match = NUMBER.fullmatch("".join(part.strip() for part in bracketed.groups()) if bracketed else bare)
    if match is None:
        return None
    number = read_number(match)
    if bracketed and number.value is not None:
        return replace(number, text=bare, value=number.value.copy_abs().copy_negate())
    return number


def read_number(match: re.Match[str]) -> WrittenNumber:
    digits, exponent = match["digits"], (match["exponent"] or "0").replace("\u2212", "-")
    grouped = _GROUPED.fullmatch(digits) is not None
    value = None
    if (grouped or _PLAIN.fullmatch(digits)) and len(exponent) <= 5:
        negative = (match["sign"] or match["late_sign"] or "+") != "+"
        power = int(exponent) - (2 if match["percent"] else 0)
        value = Decimal(f"{'-' if negative else ''}{re.sub(_SEPARATOR, '', digits)}e{power}")
    return WrittenNumber(match[0], match.start("digits"), value, bool(match["percent"]), grouped)
