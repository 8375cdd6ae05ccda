"""The commands. Each calls the public function of its name, and prints what that gives."""

from collections.abc import Callable
from typing import Any

import click

import streamscale
from streamscale.cli.command import Command
from streamscale.cli.console import Console
from streamscale.cli.flags import Flag
from streamscale.core.display import cell_text, counted
from streamscale.core.errors import InputError, UsageError, listing

COMMANDS: list[Command] = []
_RATES = "Rates to try, with commas between. Default: 0.001 to 10 by tens."
_FAIL_ABOVE = (
    "Exit with 1 if a mean has shifted by more than LIMIT standard deviations. For the other "
    "measures: spread=2, outside=0.01, missing=0.1, ks=0.1, unseen=0.05, psi=0.25. Repeatable."
)


def command(*flags: Flag, explain: str = "") -> Callable[[Callable[..., None]], None]:
    """Add a command, with the options of the function of its name, and any further `flags`."""
    return lambda action: COMMANDS.append(Command(action, flags, explain))


def _shown(path: str) -> str:
    from streamscale.storage import Location

    return str(Location.of(path))  # without the credentials that a URL may hold


def _statistics(console: Console, found: "streamscale.Description", is_the_answer: bool) -> None:
    console.table(found.table(), is_the_answer)
    if found.categories:
        console.table(found.level_table(), is_the_answer)


def _suggest_encoding(console: Console, scaler: "streamscale.Scaler") -> None:
    if scaler.unencoded and not scaler.fitting.encode:
        console.say(f"With --encode ordinal, these could help: {listing(scaler.unencoded, 4)}.")


@command()
def run(console: Console, **options: Any) -> None:
    """Fit a scaler, write train and test scaled, and train a model.

    DATA is a Parquet, CSV, Arrow, ORC or JSON Lines file, a folder, a glob, a URL, a Delta or
    Iceberg table, or - for stdin.

    Example: streamscale run train/ --test test/ --target price --report -o out
    """
    outcome = streamscale.run(**options)
    console.result(outcome)
    console.columns("Scaled", outcome.scaler.scaled, outcome.scaler.left)
    if outcome.model:
        console.say("")
        console.model(outcome.model)
        _suggest_encoding(console, outcome.scaler)
    if outcome.metrics:
        console.say("")
        console.say("On the test data:")
        console.metrics(outcome.metrics)
    names = ["scaler.json", "train/"] + ["test/"] * bool(outcome.drift)
    names += ["model.json"] * bool(outcome.model) + ["report.html"] * ("report" in options)
    console.close(outcome.rows, f"{outcome.out}: {', '.join(names)}")


@command(explain="Fitting")
def fit(console: Console, **options: Any) -> None:
    """Compute a scaler from training data, in one pass.

    Example: streamscale fit train/ --target price -o scaler.json
    """
    scaler = streamscale.fit(**options)
    console.result(scaler.description)
    _statistics(console, scaler.description, is_the_answer=False)
    console.columns("Will scale", scaler.scaled, scaler.left)
    console.close(scaler.rows, _shown(options["out"]))


@command(explain="Writing")
def transform(console: Console, **options: Any) -> None:
    """Write data scaled by a scaler, or raw again.

    Example: streamscale transform test/ --scaler scaler.json -o scaled/
    """
    written = streamscale.transform(**options)
    console.result(written)
    verb = "Restored" if options.get("inverse") else "Scaled"
    console.columns(verb, written.scaled, written.left)
    if written.updated is not None:
        console.say(f"Updated {len(written.updated):,}, and left {written.unchanged:,} unchanged.")
    console.close(written.rows, written.out)


@command(explain="Training")
def train(console: Console, **options: Any) -> None:
    """Train a linear model by mini-batch gradient descent.

    Example: streamscale train train/ --target price -o model.json
    """
    model = streamscale.train(**options)
    console.result(model)
    console.columns("", (), model.scaler.left)
    console.model(model)
    _suggest_encoding(console, model.scaler)
    console.close(model.record.rows, _shown(options["out"]))


@command(Flag("--rates --learning-rate", _RATES, metavar="RATES", multiple=True))
def sweep(console: Console, rates: tuple[str, ...] = (), **options: Any) -> None:
    """Compare learning rates of plain descent, in one shared pass.

    Example: streamscale sweep train/ --target price --plot rates.png
    """
    try:
        tried = [float(rate) for text in rates for rate in text.split(",")]
    except ValueError:
        raise UsageError("--rates takes numbers, as in --rates 0.01,0.03,0.1.") from None
    result = streamscale.sweep(rates=tried, **options)
    console.result(result)
    console.table(result.table(), is_the_answer=True)
    rows, least = counted(result.sample_rows, "row"), cell_text(result.least_cost)
    console.say(f"J is measured on {rows}, where its least value is {least}.")
    console.say(result.advice())


@command()
def predict(console: Console, **options: Any) -> None:
    """Write a model's predictions, in row order.

    Example: streamscale predict new/ --model model.json --keep id -o prices.csv
    """
    written = streamscale.predict(**options)
    console.result(written)
    console.gaps(0, written.filled or 0)
    console.close(written.rows, written.out)


@command()
def evaluate(console: Console, **options: Any) -> None:
    """Measure a model's errors on data that holds the target.

    Example: streamscale evaluate test/ --model model.json
    """
    metrics = streamscale.evaluate(**options)
    console.result(metrics)
    console.metrics(metrics, is_the_answer=True)
    console.close(metrics.rows)


@command(explain="Fitting")
def describe(console: Console, **options: Any) -> None:
    """Show the statistics of data, a scaler or a model.

    Example: streamscale describe train/ --quantiles
    """
    found = streamscale.describe(**options)
    console.result(found)
    if not isinstance(found, streamscale.Description):
        console.model(found, is_the_answer=True)
        return
    _statistics(console, found, is_the_answer=True)
    if options.get("quantiles"):
        console.table(found.quantile_table(), is_the_answer=True)
    console.columns("", (), found.left)
    console.say(f"{counted(found.rows, 'row')}.")


@command(explain="Running")
def merge(console: Console, scalers: tuple[str, ...], **options: Any) -> None:
    """Combine scalers that were fitted on different data.

    Example: streamscale merge total.json today.json -o total.json --overwrite
    """
    scaler = streamscale.merge(scalers, **options)
    console.result(scaler.description)
    _statistics(console, scaler.description, is_the_answer=False)
    console.say(f"{counted(scaler.rows, 'row')} in all. Wrote {_shown(options['out'])}")


@command(explain="Splitting")
def split(console: Console, **options: Any) -> None:
    """Divide data into a training and a test table.

    Example: streamscale split sales/ --test-fraction 0.2 --key customer -o split
    """
    done = streamscale.split(**options)
    console.result(done)
    console.say(f"{done.train_rows:,} training rows, {done.test_rows:,} test rows.")
    console.close(done.train_rows + done.test_rows, f"{done.out}: train/, test/")


@command(Flag("--fail-above", _FAIL_ABOVE, metavar="LIMIT", multiple=True))
def drift(console: Console, fail_above: tuple[str, ...] = (), **options: Any) -> None:
    """Compare new data with a scaler's training statistics.

    Example: streamscale drift today/ --scaler scaler.json --fail-above 0.5
    """
    from streamscale.transforms.drift import parse_limits

    limits = parse_limits(fail_above)
    found = streamscale.drift(**options)
    found.check_limits(limits)
    beyond = found.beyond(limits)
    console.result(found.to_dict() | {"beyond": beyond})
    console.table(found.table(), is_the_answer=True)
    console.close(found.rows)
    if beyond:
        raise InputError(f"Drift is past --fail-above in {listing(beyond)}.")


@command(explain="Running")
def export(console: Console, **options: Any) -> None:
    """Print a scaler, or a model's prediction, as one SQL SELECT.

    Example: streamscale export scaler.json --to sql --table sales --keep id
    """
    sql = streamscale.export(**options)
    console.result({"sql": sql})
    if not console.as_json:
        click.echo(sql.encode(errors="surrogateescape"))  # UTF-8, so that no name is escaped


@command(explain="Running")
def report(console: Console, **options: Any) -> None:
    """Write the HTML report of a finished run.

    Example: streamscale report out
    """
    path = streamscale.report(**options)
    console.result({"out": path})
    console.say(f"Wrote {path}")
