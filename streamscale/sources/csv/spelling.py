"""How numbers are spelled in CSV, and what a column's cells say about its type."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from streamscale.options import Reading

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
PADDING = ' \t\u00a0"'
_SPECIAL = r"(?i:nan|inf|infinity)"
_SPACERS = " \u00a0\u202f'\u2019"
# Leading zeros, more digits than an integer holds, or a telephone number.
_CODE = re.compile(r"0[0-9]+|-?[0-9]{19,}|\+[0-9]{9,}")


@dataclass(frozen=True)
class Spelling:
    reading: Reading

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

    def examine(self, cells: Iterable[str]) -> "Evidence":
        found = Evidence()
        points = [self.point] if self.point else [".", ","]
        patterns = [(point, re.compile(self.pattern(point)).match) for point in points]
        for typed, count in Counter(cells).items():
            cell = typed.strip(PADDING)
            if cell.lower() in self.missing:
                found.is_untidy |= typed != ""
                continue
            fitting = [point for point, match in patterns if match(cell)]
            if not fitting:
                found.words[cell] += count
                continue
            found.numbers += count
            found.debits += count * cell.endswith((")", "-"))
            found.is_untidy |= typed != cell
            if _CODE.fullmatch(cell) and (
                cell[0] in "0+" or not -(2**63) <= int(cell[:30]) < 2**63
            ):
                found.code = cell
            elif "," in cell or "." in cell:
                if len(fitting) == 1:
                    found.points.setdefault(fitting[0], cell)
                else:
                    found.ambiguous.setdefault("," if "," in cell else ".", cell)
            found.is_whole &= cell.strip("()-").isdigit()
            found.is_integral &= cell.removesuffix(".0").removesuffix(",0").isdigit()
        return found


@dataclass
class Evidence:
    numbers: int = 0
    debits: int = 0  # of those, the negatives as accountants write them: (12) or 12-
    words: Counter[str] = field(default_factory=Counter)  # cells that are no number
    points: dict[str, str] = field(default_factory=dict)  # decimal marks, each with its proof
    ambiguous: dict[str, str] = field(default_factory=dict)  # marks in cells such as 1,234
    code: str | None = None
    is_whole: bool = True
    is_integral: bool = True  # though perhaps spelled 7.0
    is_untidy: bool = False

    @property
    def is_text(self) -> bool:
        """Nearly all numbers is numbers, and so is mostly numbers beside one other word."""
        if 0 < self.debits == self.numbers:  # these may as well be footnotes or area codes
            return True
        words = self.words.total()
        if len(self.words) == 1:
            return words > self.numbers
        return words > 0.1 * (words + self.numbers)
