"""How cells are separated and quoted, as options for the parsers and as patterns."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from streamscale.core import limits

# A quote in a quoted cell is doubled (RFC 4180) or follows a backslash (Spark); or no cell is
# quoted, and a quote is a character like any other.
Quoting = Literal["double", "backslash", "none"]
_QUOTED = {"double": r'"(?:[^"]++|"")*+"', "backslash": r'"(?:[^"\\]++|\\[\s\S])*+"'}
_QUOTED_ON_ONE_LINE = {
    "double": r'"(?:[^"\r\n]++|"")*+"',
    "backslash": r'"(?:[^"\\\r\n]++|\\.)*+"',
}
LINE_END = r"(?:\r\n|[\r\n]|\Z)"


class Row(NamedTuple):
    line: int  # counted from 0, where the row starts
    stop: int  # the line after it
    cells: list[str]


def lines_of(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: Quoting = "double"

    @property
    def mark(self) -> str:
        """The delimiter, for a regular expression."""
        return re.escape(self.delimiter)

    @property
    def quoted(self) -> str:
        return _QUOTED.get(self.quoting, "(?!)")

    @property
    def cell(self) -> str:
        """A pattern in which a quote inside an unquoted cell (5" disk) is a plain character."""
        bare = rf"[^{self.mark}\r\n]*+"
        if self.quoting == "none":
            return bare
        return rf'(?:{self.quoted}(?:(?!{self.mark})[ \t])*+|(?!"){bare})'

    def escaped(self, content: bytes) -> bytes:
        """Protect backslashes that escape nothing, as in Spark's C:\\dir, from the parsers."""
        if self.quoting != "backslash" or content.count(b"\\") == content.count(b'\\"'):
            return content

        def doubled(found: re.Match[bytes]) -> bytes:
            if found[0] == b"\\":
                return b"\\\\"
            if b"\\" not in found[0]:
                return found[0]
            return re.sub(rb'(\\["\\])|(\\)', rb"\1\2\2", found[0])

        quoted_or_backslash = rf'(?<![^{self.mark}\r\n]){self.quoted}|\\(?!")'
        return re.sub(quoted_or_backslash.encode(), doubled, content)

    def rows(self, text: str) -> Iterator[Row]:
        """The rows that are not blank."""
        csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.CSV_RECORD_BYTES))
        reader = csv.reader(
            io.StringIO(self.escaped(text.encode()).decode(), newline=""),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.quoting == "backslash" else None,
        )
        line = 0
        for cells in reader:
            if "".join(cells).strip():
                yield Row(line, reader.line_num, cells)
            line = reader.line_num

    def spans_lines(self, records: bytes) -> bool:
        """Whether some quoted cell holds a line break."""
        stray = rf'(?<=[^{self.mark}\r\n])"'
        pattern = f'(?:[^"]++|{stray}|{_QUOTED_ON_ONE_LINE[self.quoting]})*+"'
        return re.match(pattern.encode(), records) is not None

    def is_all_quoted(self, text: str) -> bool:
        """Whether every cell of the first record is in quotes."""
        pattern = f"{self.quoted}(?:{self.mark}{self.quoted})*+{LINE_END}"
        return re.match(pattern, text) is not None
