"""Tables of results, as aligned text and as HTML. Whatever a cell holds stays text."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

_LEAST_NAME_WIDTH = 12


def printable(text: str) -> str:
    """Control characters spelled out, so that a column's name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shortened(text: str, width: int) -> str:
    """Cut the middle out, since names often differ only in the last few characters."""
    keep = width
    while _width(text) > width and keep > 1:
        keep -= 1
        short = text[: keep - keep // 3] + "…" + text[len(text) - keep // 3 :]
        if _width(short) <= width:
            return short
    return text


def _width(text: str) -> int:
    """Terminal cells. Importing rich for this would add to every command's start-up."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def cell_text(value: object, digits: int = 5) -> str:
    """A value as a table shows it."""
    if value is None:
        return "-"
    if isinstance(value, float):
        if 10**digits <= abs(value) < 10 ** (digits + 3):
            return f"{value:,.0f}"
        return f"{value + 0.0:,.{digits}g}"
    is_count = isinstance(value, int) and not isinstance(value, bool)
    return f"{value:,}" if is_count else printable(str(value))


def counted(count: int, thing: str) -> str:
    """A count with its noun: 1 row, 2,000 rows."""
    return f"{count:,} {thing}{'s' * (count != 1)}"


def gaps(skipped: int, filled: int) -> list[str]:
    """Sentences on what a model did about missing values."""
    about_rows = f"Skipped {counted(skipped, 'row')} without a target."
    about_values = f"{counted(filled, 'missing feature value')} took the training mean."
    return [about_rows] * bool(skipped) + [about_values] * bool(filled)


class Table(NamedTuple):
    """Headings and rows of plain values."""

    heads: Sequence[str]
    rows: Sequence[Sequence[object]]

    def _shown(self, most_rows: int | None, digits: int) -> list[list[str]]:
        rows = self.rows
        if most_rows is None or len(rows) <= most_rows:
            return [[cell_text(value, digits) for value in row] for row in rows]
        gap = [f"… {len(rows) - most_rows:,} more", *[""] * (len(self.heads) - 1)]
        return Table(self.heads, [*rows[: most_rows - 5], gap, *rows[-5:]])._shown(None, digits)

    def _is_text(self, index: int) -> bool:
        return not any(isinstance(row[index], int | float) for row in self.rows)

    def text(self, width: int = 80, most_rows: int | None = None) -> str:
        """Long names are shortened to fit `width`, and then numbers lose digits."""
        for digits in (5, 4, 3):
            lines = [list(self.heads), *self._shown(most_rows, digits)]
            widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
            room = width - sum(widths[1:]) - 2 * (len(widths) - 1)
            if room >= min(widths[0], _LEAST_NAME_WIDTH):
                break
        widths[0] = min(widths[0], room if room >= 6 else 2 * _LEAST_NAME_WIDTH)
        to_left = [index == 0 or self._is_text(index) for index in range(len(widths))]

        def padded(text: str, index: int) -> str:
            text = shortened(text, widths[index])
            padding = " " * (widths[index] - _width(text))
            return text + padding if to_left[index] else padding + text

        return "\n".join("  ".join(map(padded, line, range(len(line)))).rstrip() for line in lines)

    def html(self, most_rows: int | None = None) -> str:
        """The table as HTML, for a notebook or the report."""
        import html

        left = ' style="text-align:left"'
        styles = [left * (i == 0 or self._is_text(i)) for i in range(len(self.heads))]

        def row(tag: str, cells: Sequence[str]) -> str:
            pairs = zip(styles, map(html.escape, cells), strict=True)
            return "<tr>" + "".join(f"<{tag}{s}>{text}</{tag}>" for s, text in pairs) + "</tr>"

        body = "\n".join(row("td", cells) for cells in self._shown(most_rows, 5))
        return f"<table><thead>{row('th', self.heads)}</thead><tbody>\n{body}\n</tbody></table>"


class Tabular(ABC):
    """A result that prints as a table, in a terminal and in a notebook."""

    @abstractmethod
    def table(self) -> Table: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

    def __repr__(self) -> str:
        return self.table().text(most_rows=60)

    def _repr_html_(self) -> str:
        return self.table().html(most_rows=60)
