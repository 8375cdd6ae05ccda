"""Prints results to standard output, and warnings and errors to standard error."""

import os
import shutil
import sys
import textwrap
import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import click

from streamscale.api import results
from streamscale.core.display import Table, counted, gaps, printable, shortened

_MOST_ROWS = 40


def alert(label: str, colour: str, message: str) -> None:
    """Print one labelled line to standard error."""
    styled = label if os.environ.get("NO_COLOR") else click.style(label, fg=colour, bold=True)
    click.echo(f"{styled} {printable(message)}", err=True)


class Console(NamedTuple):
    """Prints a command's result, as --json and --quiet ask."""

    as_json: bool
    quiet: bool
    data_on_stdout: bool
    started: float  # by time.monotonic

    @property
    def _width(self) -> int:
        return max(shutil.get_terminal_size().columns, 40) if sys.stdout.isatty() else 80

    def result(self, result: Any) -> None:
        """Print the result as JSON. With --json this is all that is printed."""
        if self.as_json:
            import json

            content = result if isinstance(result, dict) else result.to_dict()
            click.echo(json.dumps(content, allow_nan=False))

    def table(self, table: Table, is_the_answer: bool = False) -> None:
        """A table that was asked for is printed even with --quiet, and whole when piped."""
        if not self.as_json and (is_the_answer or not self.quiet):
            click.echo(table.text(self._width, _most_rows(is_the_answer)) + "\n" * (not self.quiet))

    def say(self, line: str) -> None:
        """Print a line of the summary, wrapped between words only."""
        if not self.as_json and not self.quiet:
            wrapper = textwrap.TextWrapper(self._width, subsequent_indent="  ")
            wrapper.break_on_hyphens = wrapper.break_long_words = False
            click.echo(wrapper.fill(printable(line)), err=self.data_on_stdout)

    def columns(self, verb: str, scaled: Collection[str], left: Mapping[str, str]) -> None:
        """Say what was scaled, and what was left alone and why."""
        if scaled:
            self.say(f"{verb} {counted(len(scaled), 'column')}: {_names(scaled)}")
        for reason in dict.fromkeys(left.values()):
            names = [name for name, why in left.items() if why == reason]
            self.say(f"Left alone ({reason}): {_names(names)}")

    def gaps(self, skipped: int, filled: int) -> None:
        """Say what a model did about missing values."""
        for line in gaps(skipped, filled):
            self.say(line)

    def model(self, model: "results.Model", is_the_answer: bool = False) -> None:
        """Print how training ended, and the coefficients."""
        record = model.record
        self.say(f"{record.outcome()} {record.fall()}")
        if record.separated:
            self.say("The features separate the classes, so some weights could grow without end.")
        self.table(model.table(_most_rows(is_the_answer)), is_the_answer)
        if model.labels and len(model.labels) > 2:
            self.say(f"Each column of coefficients is the softmax score of a {model.target} label.")
        elif model.labels:
            self.say(f"Coefficients are log-odds that {model.target} is {model.labels[1]!r}.")
        self.gaps(record.skipped, record.filled)

    def metrics(self, metrics: "results.Metrics", is_the_answer: bool = False) -> None:
        """Print a model's errors."""
        self.table(metrics.table(), is_the_answer)
        self.gaps(metrics.skipped, metrics.filled)

    def close(self, rows: int, wrote: str | None = None) -> None:
        """Print the last line: rows, time and output."""
        seconds = time.monotonic() - self.started
        rate = f"{rows / seconds / 1e6:.1f}M" if rows >= 1e6 * seconds else f"{rows / seconds:,.0f}"
        output = f" Wrote {wrote}" if wrote else ""
        self.say(f"{counted(rows, 'row')} in {seconds:.2f} s ({rate} rows/s).{output}")


def _most_rows(is_the_answer: bool) -> int | None:
    return None if is_the_answer and not sys.stdout.isatty() else _MOST_ROWS


def _names(names: Collection[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shortened(name, 40) for name in list(names)[:most]) + more
