"""How numbers are spelled in CSV, and what a column's cells say about its type."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from streamscale.options import CsvOptions

MISSING = (
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#na",
    "<na>",
    "null",
    "none",
    "nil",
    "\\n",
    "?",
    "-",
    "--",
    "–",
    "—",
    ".",
)
PADDING = " \t\u00a0"
TRUE, FALSE = "true", "false"
BITS = {"0": False, "1": True, "0.0": False, "1.0": True}
# What may stand beside a column's numbers: nothing, a currency sign, or also a unit.
Affixes = Literal["none", "currency", "units"]
_CURRENCY = "[A-Z]{0,3}[$¢£¥\u0e3f\u20a0-\u20c0]"
_UNIT = r"""(?:[^\W\d_]|[%‰°])(?:[^\W\d_]|[/·°])*[23]?\.?|["']"""
_GAP = "[ \u00a0\u202f]*"
_SPECIAL = r"(?i:nan|inf|infinity)"
_DIGITS = frozenset("0123456789")
_SPACERS = " \u00a0\u202f'\u2019"
# Leading zeros, more digits than an integer holds, or a telephone number.
_CODE = re.compile(r"0[0-9]+|-?[0-9]{19,}|\+[0-9]{9,}")
_FRACTION = re.compile(r"-?[0-9]+\.(?![0-9]{3}$|0+$)[0-9]+").fullmatch  # not 1.234, nor 7.0
LONG_WHOLE = "^[-+(\u2212]?([0-9]{16,300})(?:[.,]0*)?[-)]?$"


def affix_patterns(before: str, after: str) -> tuple[str, str]:
    """Patterns for an affix before or after a number, which is groups 1 and 3."""
    return (
        f"^([-+(\u2212]?){_GAP}({before}){_GAP}([-+(\u2212]?[0-9.,].*)$",
        f"^(.*?[0-9.)]){_GAP}({after})([-)]?)$",
    )


_AFFIXED = {
    "none": (),
    "currency": affix_patterns(_CURRENCY, _CURRENCY),
    "units": affix_patterns(f"{_CURRENCY}|[A-Z]{{3}}(?= )", f"{_CURRENCY}|{_UNIT}"),
}


def is_currency(unit: str) -> bool:
    return re.fullmatch(_CURRENCY, unit) is not None


def is_rounded(number: str) -> bool:
    """Whether it is whole, though perhaps spelled 7.0, and a float would lose digits of it."""
    whole = re.match(LONG_WHOLE, number)
    return whole is not None and float(whole[1]) != int(whole[1])


def without_affix(cell: str, affixes: Affixes) -> tuple[str, str]:
    """What may be a number, and the currency sign or unit beside it."""
    if len(cell) < 100:
        for pattern in _AFFIXED[affixes]:
            if found := re.match(pattern, cell):
                return found[1] + found[3], found[2]
    return cell, ""


def trimmed(cell: str) -> str:
    """Strip a cell's padding, and the quotes that a parser leaves after padding."""
    cell = cell.strip(PADDING)
    return cell[1:-1].strip(PADDING) if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


@dataclass(frozen=True)
class Spelling:
    reading: CsvOptions

    @property
    def point(self) -> str | None:
        """The decimal mark, if the user has settled it."""
        return self.reading.decimal or {",": ".", ".": ","}.get(self.reading.thousands or "")

    @cached_property
    def missing(self) -> frozenset[str]:
        return frozenset([*MISSING, *(text.strip().lower() for text in self.reading.missing)])

    def separators(self, point: str) -> str:
        """A regular expression for what may stand between thousands."""
        marks = self.reading.thousands or _SPACERS + ("," if point == "." else ".")
        return "[" + "".join("\\" + mark if mark in "\\]^-[" else mark for mark in marks) + "]"

    def pattern(self, point: str) -> str:
        """Numbers with this decimal mark, for Python's and pyarrow's regular expressions alike."""
        mark = self.separators(point)
        whole = f"(?:[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}|[0-9]+)"
        number = f"(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?"
        return f"^(?:[-+\u2212]?(?:{number}|{_SPECIAL})|[(]{number}[)]|{number}-)$"

    def examine(self, cells: Iterable[str], affixes: Affixes = "none") -> "Evidence":
        found, has_fraction = Evidence(), False
        points = [self.point] if self.point else [".", ","]
        patterns = [(point, re.compile(self.pattern(point)).match) for point in points]
        for typed, count in Counter(cells).items():
            if has_fraction and _FRACTION(typed) and typed not in self.missing:
                found.numbers += count  # and it shows nothing new
                continue
            cell = shown = trimmed(typed) if '"' in typed else typed.strip(PADDING)
            if cell.lower() in self.missing:
                found.is_untidy |= typed != ""
                continue
            fitting = [point for point, match in patterns if match(cell)]
            unit = ""
            if not fitting:
                cell, unit = without_affix(cell, affixes)
                fitting = [point for point, match in patterns if unit and match(cell)]
            if not fitting:
                found.words[shown] += count
                continue
            if unit not in found.units:
                found.units[unit] = shown
            if found.not_bit is None and cell not in BITS:
                found.not_bit = shown
            found.numbers += count
            found.debits += count * cell.endswith((")", "-"))
            found.is_untidy |= typed != cell
            if _CODE.fullmatch(cell) and (
                cell[0] in "0+" or not -(2**63) <= int(cell[:30]) < 2**63
            ):
                found.code = shown
            elif "," in cell or "." in cell:
                if len(fitting) == 1:
                    found.points.setdefault(fitting[0], shown)
                else:
                    found.ambiguous.setdefault("," if "," in cell else ".", shown)
            if len(cell) > 15 and is_rounded(re.sub(self.separators(fitting[0]), "", cell)):
                found.rounded = shown
            found.marks |= set(cell.strip("()-")) - _DIGITS
            found.is_integral &= cell.removesuffix(".0").removesuffix(",0").isdigit()
            has_fraction |= fitting == ["."] and _FRACTION(typed) is not None
        return found


@dataclass
class Evidence:
    numbers: int = 0
    debits: int = 0  # of those, the negatives as accountants write them: (12) or 12-
    words: Counter[str] = field(default_factory=Counter)  # cells that are no number
    points: dict[str, str] = field(default_factory=dict)  # decimal marks, each with its proof
    ambiguous: dict[str, str] = field(default_factory=dict)  # marks in cells such as 1,234
    units: dict[str, str] = field(default_factory=dict)  # each with a cell; "" for bare numbers
    code: str | None = None
    rounded: str | None = None  # a whole number with more digits than a float holds
    not_bit: str | None = None  # a number that is neither 0 nor 1
    marks: set[str] = field(default_factory=set)  # what numbers hold besides digits and a sign
    is_integral: bool = True  # though perhaps spelled 7.0
    is_untidy: bool = False

    def is_whole(self, point: str | None) -> bool:
        """Whether no number has a fraction, an exponent or a plus. Other marks part thousands."""
        return not any(mark == point or mark.isalpha() or mark in "+\u2212" for mark in self.marks)

    @property
    def is_mostly_boolean(self) -> bool:
        booleans = sum(count for word, count in self.words.items() if word.lower() in (TRUE, FALSE))
        return booleans > 0 and 2 * booleans >= self.words.total()

    @property
    def not_boolean(self) -> str | None:
        """A word that is neither true nor false."""
        return next((word for word in self.words if word.lower() not in (TRUE, FALSE)), None)

    @property
    def is_numeric(self) -> bool:
        return self.numbers > 0 and not self.is_text

    @property
    def is_text(self) -> bool:
        """Whether it is text. Nearly all numbers, or mostly numbers and one word, is not."""
        if 0 < self.debits == self.numbers:  # these may as well be footnotes or area codes
            return True
        words = self.words.total()
        if len(self.words) == 1:
            return words > self.numbers
        return words > 0.1 * (words + self.numbers)
