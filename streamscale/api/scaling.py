"""The public functions that fit, apply and inspect a scaler.

Each imports its job when it is called, so that `--help` need not wait for NumPy and pyarrow.
"""

from typing import Annotated, Any, Unpack

from streamscale.api import results
from streamscale.api.parameters import AlreadyScaled, Data, Path, Raw, TableOut, Validation
from streamscale.api.public import public
from streamscale.options import Settings, TrainOptions, keywords
from streamscale.options.declaration import Help

__all__ = ["describe", "drift", "fit", "merge", "report", "run", "split", "transform"]

SavedScaler = Annotated["results.Scaler | Path", Help("The scaler that `fit` made.", "FILE")]
ScalerOut = Annotated[Path | None, Help("The scaler to write.", "FILE", required=True)]


@public
def run(
    data: Data,
    out: Annotated[Path, Help("The folder to write.", "DIR")],
    *,
    test: Annotated[Any, Help("Test data. Quote a glob.", "DATA")] = None,
    target: Annotated[
        str | None, Help("Train a model of this column, and leave it unscaled.", "COL")
    ] = None,
    validation: Validation = None,
    report: Annotated[bool, Help("Also write report.html.")] = False,
    raw: Raw = False,
    **options: Unpack[keywords.Run],
) -> "results.Outcome":
    """Fit a scaler, write train and test scaled, and train a model.

    `out` gets scaler.json, train/, test/, model.json and report.html, where each applies.
    """
    from streamscale.pipeline.jobs.run import run

    training = TrainOptions.of(options)
    return run(data, out, test, target, validation, report, raw, training, Settings(options))


@public
def fit(
    data: Data,
    *,
    out: ScalerOut = None,
    target: Annotated[str | None, Help("Leave this column unscaled.", "COL")] = None,
    raw: Raw = False,
    **options: Unpack[keywords.Fit],
) -> "results.Scaler":
    """Compute a scaler from training data, in one pass."""
    from streamscale.pipeline.jobs.scalers import fit

    return fit(data, target, out, raw, Settings(options))


@public
def transform(
    data: Data,
    scaler: SavedScaler,
    out: TableOut,
    *,
    inverse: Annotated[bool, Help("Turn scaled data back into raw data.")] = False,
    update: Annotated[
        bool, Help("Write only the partitions that are new or changed since OUT was written.")
    ] = False,
    already_scaled: AlreadyScaled = False,
    raw: Raw = False,
    **options: Unpack[keywords.Transforming],
) -> "results.Written":
    """Write data scaled by a scaler, or raw again.

    Every other column comes through exactly. With `already_scaled` and without `inverse`, the
    data is written as it is, and marked. For data in memory there is `Scaler.transform`.
    """
    from streamscale.pipeline.jobs.tables import transform

    return transform(data, scaler, out, inverse, update, already_scaled, raw, Settings(options))


@public
def describe(
    data: Data,
    *,
    quantiles: Annotated[bool, Help("Also show quantiles.")] = False,
    **options: Unpack[keywords.Describing],
) -> "results.Description | results.Model":
    """Show the statistics of data, a scaler or a model.

    A model describes itself, so it is given back.
    """
    from streamscale.pipeline.jobs.describe import describe

    return describe(data, quantiles, Settings(options))


@public
def merge(
    *scalers: Annotated[Any, Help("Scalers or their paths, or one list of those.", "SCALER...")],
    out: ScalerOut = None,
    **options: Unpack[keywords.Overwriting],
) -> "results.Scaler":
    """Combine scalers that were fitted on different data, as if by one fit on all of it.

    With `overwrite`, `out` may be one of the inputs, as a running total is.
    """
    from streamscale.pipeline.jobs.scalers import merge

    is_list = len(scalers) == 1 and isinstance(scalers[0], list | tuple)
    return merge(scalers[0] if is_list else scalers, out, Settings(options))


@public
def split(
    data: Data,
    out: Annotated[Path, Help("The folder for train/ and test/.", "DIR")],
    **options: Unpack[keywords.Splitting],
) -> "results.Split":
    """Divide data into a training and a test table, each in the input's row order."""
    from streamscale.pipeline.jobs.tables import split

    return split(data, out, Settings(options))


@public
def drift(
    data: Data,
    scaler: SavedScaler,
    *,
    already_scaled: AlreadyScaled = False,
    raw: Raw = False,
    **options: Unpack[keywords.Running],
) -> "results.Drift":
    """Compare new data with a scaler's training statistics.

    Gives each number's shift, spread, outside and missing, and its ks if the scaler has quantiles;
    and each category's missing, unseen and psi. `Drift.beyond` applies limits.
    """
    from streamscale.pipeline.jobs.drift import drift

    return drift(data, scaler, already_scaled, raw, Settings(options))


@public
def report(
    folder: Annotated[Path, Help("The folder that `run` wrote.", "DIR")],
    *,
    out: Annotated[Path | None, Help("Default: report.html in that folder.", "FILE")] = None,
    **options: Unpack[keywords.Overwriting],
) -> str:
    """Write the HTML report of a finished `run`, and give its path."""
    from streamscale.pipeline.jobs.report import write_report

    return write_report(folder, out, Settings(options))
