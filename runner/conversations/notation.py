"""The numbers in a reply, each taken whole. `3/4` and `3 x 10^8` are one number, and so is `2√3`, unread."""

import decimal
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

from runner.common.numbers import NUMBER, WrittenNumber, read_number

# Far finer than any tolerance, for the fractions that no decimal holds.
_ROUNDED = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
# Thai, kana, Chinese and Korean, in which a digit may touch a word without being part of it.
_UNSPACED = "\u0e01-\u0e3a\u0e40-\u0e4e\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-")
_SIGNS = str.maketrans("．％：＝／＋\u2044\u2215\u066b\u066c\u066a", ".%:=/+//.,%")
_SCALES = {
    "hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "mn": 6, "crore": 7, "billion": 9, "bn": 9,
    "trillion": 12,
}  # fmt: skip
# After a number, and perhaps after the marks that close its emphasis or its box.
SCALE_WORDS = re.compile(rf"(?<=\d)([*_`}}$]*)((?:[ \xa0-]*(?:{'|'.join(_SCALES)})\b)+)", re.I | re.A)
_PLAINER = [
    (r"<sup>([-−]?\d+)</sup>", r"^\1"),
    (r"\\(?:text|textbf|textrm|mathrm|mathbf|boldsymbol|num)\{([^{}]*)\}", r"\1"),
    (r"\\(?:left|right|displaystyle)\b", ""),
    (r"\{([,.])\}|(,)\\!", r"\1\2"),
    (r"(?<=\d)(?:\\[,;:! ]|\\thinspace ?|[~'’\u2007\u2009\u200a])(?=\d{3})", "\u202f"),
    (r"(?<=\d)，(?=\d{3}(?!\d))", ","),
    (r"\\[,;:! ]|[\u2009\u200a]", " "),
    (r"\\\$", "$"),
    (r"\\approx\b", "≈"),
    (r"\\(?:times|cdot)(?![a-z])", "×"),
    (r"\^(?:\\circ|\{\\circ\})", "°"),
    (r"\\[dtc]?frac ?(\d) ?(\d)", r" \1/\2"),
    (r"(?<=\d)(?=\\[dtc]?frac)", " "),
    (r"(?:(-) ?)?\\[dtc]?frac ?\{ ?(-?[\d.,]+) ?\} ?\{ ?(-?[\d.,]+) ?\}", r"\1\2/\3"),
    (r"(?<![\w)}] )(?<![\w)}])([-−]) (?=\d)(?<!^. )(?<!\n. )", r"\1"),
    (r"[负負](?=\d)|\b(?:[Mm]inus|[Nn]egative) (?=\$?\d)", "-"),
    (rf"(?<=[{_UNSPACED}])(?=[-−+.$\d])|(?<=\d)(?=[{_UNSPACED}])", " "),
]
# Between two numbers, these make them parts of one: an operator with any brackets, or a joining word.
_JOINS = re.compile(
    r"\*\*(?=-?\d)|[ )}]*(?:[-+*/^×÷·⋅±xX\u2010-\u2013\u2212\uff0d]|\\(?:pm|div|over)"
    r"|divided by|times|plus|point|out of|to the power of|分之|分の|点)"
    r"[ ({]*|:|\} ?\{|\(| and (?=\d+/)"
)
# Before or after a number, these make it a piece of something that we do not work out.
_BEFORE = re.compile(
    r"(?:\\(?:[dtc]?frac|sqrt|overline|bar|dot|binom|ln|log|exp|sin|cos|tan|pm)|sqrt|root of|[√∛±^]|分之"
    r"|(?:\b[a-z]|\\pi|π|\})(?: ?[+/×]| -)|\b[a-z]-|\} ?\{)[ ({\[]*\Z"
)
_AFTER = re.compile(
    r"\}? ?(?:[√∛π^万萬亿億千百十兆만억천백](?![米克瓦卡])|\\(?:[dtc]?frac|sqrt|pi|overline|bar|dot)\b"
    r"|[-+/×] ?(?:[√π]|\\[a-z]+|[xyzn]\b)|and an? (?:half|third|quarter)\b)"
    r"|\}? ?(?:‰|(?:dozen|squared|cubed|pi|halves|thirds|fourths|fifths|tenths)\b)"
    r"|\.\\(?:overline|bar|dot)|\.\(\d|!(?= ?[/×}])"
)
_ORDINAL = re.compile(r"(?:st|nd|rd|th)\b")
_UNIT_POWER = re.compile(r"[A-Za-z]\^\{?-?[123]")
_DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
_FRACTION = re.compile(rf"([-+]?)(?:(\d+) +(?=\d+/\d+$))?({_DECIMAL}) ?/ ?(-?{_DECIMAL})")
_POWER_OF_TEN = re.compile(rf"([-+]?)(?:({_DECIMAL}) ?[×xX*·⋅] ?)?10 ?(?:\^|\*\*) ?[({{]? ?([-+]?\d{{1,4}})")


def plain(text: str, *, scaled: bool = True) -> str:
    """The text with LaTeX's and Unicode's ways of writing a number turned into those of ASCII.

    `7 million` becomes `7e6`, if `scaled`.
    """
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻]+", lambda match: f"^{match[0].translate(_RAISED)}", text)
    text = re.sub("(?:(?<=[0-9])() ?)?([¼-¾⅐-⅞])", _spelt_out, text)
    text = re.sub(r"(?![0-9])\d", lambda match: str(int(match[0])), text).translate(_SIGNS)
    for pattern, replacement in _PLAINER:
        text = re.sub(pattern, replacement, text)
    return SCALE_WORDS.sub(_as_exponent, text) if scaled else text


def _as_exponent(scale: re.Match[str]) -> str:
    return f"e{sum(_SCALES[word] for word in re.findall('[a-z]+', scale[2].lower()))}{scale[1]}"


def _spelt_out(fraction: re.Match[str]) -> str:
    return ("" if fraction[1] is None else " ") + unicodedata.normalize("NFKC", fraction[2])


def numbers_in(text: str) -> Iterator[WrittenNumber]:
    """Each number in `plain` text, with no value if it cannot be read. Q4 and 2nd are words, not numbers."""
    parts: list[re.Match[str]] = []
    for match in NUMBER.finditer(text):
        if parts and not _joined(parts[-1], match):
            yield from _whole(parts)
            parts = []
        parts.append(match)
    if parts:
        yield from _whole(parts)


def _joined(left: re.Match[str], right: re.Match[str]) -> bool:
    text = left.string
    if (left_end := left.end()) + 20 < right.start():
        return False
    gap = _JOINS.match(text, left_end)
    if right.start() == left_end or (gap and gap.end() >= right.start()):
        return True
    # 7 250, 1 1/2 and 5 +3, but not a year and what happened in it.
    spaced = text[left_end : right.start()] in (" ", "  ") and not read_number(left).is_year
    return spaced and bool(right["sign"] or not read_number(right).is_year)


def _whole(parts: list[re.Match[str]]) -> Iterator[WrittenNumber]:
    first, text = parts[0], parts[0].string
    start, end = first.start(), parts[-1].end()
    before = text[max(0, start - 2) : start].removesuffix("_")[-1:]
    after = text[end : end + 2].removeprefix("_")[:1]
    if len(parts) == 1 and _is_word(first, before):
        return
    prefix, suffix = _BEFORE.search(text, max(0, start - 16), start), _AFTER.match(text, end)
    if after.isalpha() and not parts[-1]["percent"]:
        suffix = re.compile(r"\w+").match(text, end)
    if len(parts) == 1 and not (prefix or suffix):
        yield read_number(first)
        return
    written = text[prefix.start() if prefix else start : suffix.end() if suffix else end]
    value = (
        None
        if prefix or suffix or before.isalpha()
        else _value(written.removeprefix("$").replace("\u2212", "-"))
    )
    yield WrittenNumber(written, first.start("digits"), value, percent=False, grouped=False)


def _is_word(number: re.Match[str], before: str) -> bool:
    """Whether it is part of a word or a unit, as in Q4, FY_2009, 2nd and cm^2."""
    text, end = number.string, number.end()
    return bool(
        (before.isalpha() and not number["currency"])
        or _ORDINAL.match(text, end)
        or (len(number["digits"]) == 1 and _UNIT_POWER.search(text, max(0, number.start() - 3), end))
    )


def _value(written: str) -> Decimal | None:
    if len(written) > 100:
        return None
    if (fraction := _FRACTION.fullmatch(written)) and Decimal(fraction[4]):
        sign, units, above, below = fraction.groups()
        value = _ROUNDED.add(Decimal(units or 0), _ROUNDED.divide(Decimal(above), Decimal(below)))
        return value.copy_negate() if sign == "-" else value
    if power := _POWER_OF_TEN.fullmatch(written):
        return Decimal(f"{power[1]}{power[2] or 1}e{power[3]}")
    return None
