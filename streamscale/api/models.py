"""The public functions that train and use a model, or feed another library's."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Unpack

from streamscale.api import results
from streamscale.api.parameters import AlreadyScaled, Data, Keep, Path, Raw, TableOut, Validation
from streamscale.api.public import public
from streamscale.api.scaling import SavedScaler
from streamscale.options import DescentOptions, Settings, TrainOptions, as_names, keywords, require
from streamscale.options.declaration import Help

__all__ = ["batches", "evaluate", "predict", "sweep", "train"]

Target = Annotated[str, Help("The column to predict.", "COL")]
AnyScaler = Annotated["results.Scaler | Path | None", Help("Use this, and fit no scaler.", "FILE")]
SavedModel = Annotated["results.Model | Path", Help("The model that `train` made.", "FILE")]
Plot = Annotated[Path | None, Help("Draw J to a .png, .svg or .pdf file.", "FILE")]


@public
def train(
    data: Data,
    *,
    target: Target,
    out: Annotated[Path | None, Help("The model to write.", "FILE", required=True)] = None,
    scaler: AnyScaler = None,
    validation: Validation = None,
    already_scaled: AlreadyScaled = False,
    raw: Raw = False,
    plot: Plot = None,
    **options: Unpack[keywords.Training],
) -> "results.Model":
    """Train a linear model by mini-batch gradient descent.

    Without `scaler`, one is fitted first, and the options of `fit` apply.
    """
    from streamscale.pipeline.jobs.train import Inputs, train

    inputs = Inputs(data, target, scaler, already_scaled, raw, Settings(options))
    return train(inputs, validation, out, plot, TrainOptions.of(options))


@public
def sweep(
    data: Data,
    *,
    target: Target,
    rates: Annotated[
        Sequence[float] | None, Help("Learning rates to try. Default: 0.001 to 10 by tens.")
    ] = None,
    scaler: AnyScaler = None,
    already_scaled: AlreadyScaled = False,
    raw: Raw = False,
    plot: Plot = None,
    **options: Unpack[keywords.Sweep],
) -> "results.Sweep":
    """Compare learning rates of plain descent, in one shared pass.

    Without `scaler`, one is fitted first, and the options of `fit` apply.
    """
    from streamscale.pipeline.jobs.train import Inputs, sweep

    inputs = Inputs(data, target, scaler, already_scaled, raw, Settings(options))
    return sweep(inputs, rates or (), plot, DescentOptions.of(options))


@public
def predict(
    data: Data,
    model: SavedModel,
    out: TableOut,
    *,
    keep: Keep = (),
    already_scaled: AlreadyScaled = False,
    raw: Raw = False,
    **options: Unpack[keywords.Writing],
) -> "results.Written":
    """Write a model's predictions, in row order.

    The columns are those in `keep` (names or globs), `prediction` and, for logistic,
    `probability`, or `probability_LABEL` for each of three labels or more.
    For data in memory there is `Model.predict`.
    """
    from streamscale.pipeline.jobs.predict import predict

    return predict(data, model, out, keep, already_scaled, raw, Settings(options))


@public
def evaluate(
    data: Data,
    model: SavedModel,
    *,
    weight: Annotated[
        str | None, Help("Weigh rows by this column. Default: the model's; '' for none.", "COL")
    ] = None,
    already_scaled: AlreadyScaled = False,
    raw: Raw = False,
    **options: Unpack[keywords.Running],
) -> "results.Metrics":
    """Measure a model's errors on data that holds the target.

    Gives mse, rmse, mae and r2 in the target's units; or log_loss, accuracy and auc.
    """
    from streamscale.pipeline.jobs.evaluate import evaluate

    return evaluate(data, model, weight, already_scaled, raw, Settings(options))


@public
def batches(
    data: Data,
    scaler: SavedScaler,
    *,
    target: Annotated[str | None, Help("The column to yield beside the features.")] = None,
    shuffle: Annotated[bool, Help("Yield the rows in random order.")] = False,
    batch_size: Annotated[int, Help("Rows in a batch.")] = 1024,
    seed: Annotated[int, Help("Another shuffle.")] = 0,
    epoch: Annotated[int, Help("Each epoch has another order.")] = 0,
    shard: Annotated[
        tuple[int, int], Help("(index, count) gives one of `count` disjoint parts.")
    ] = (0, 1),
    buffer_rows: Annotated[int | None, Help("The most rows in the shuffle buffer.")] = None,
    dtype: Annotated[str, Help("float32 or float64.")] = "float32",
    positive: Annotated[object, Help("The target's label that comes as 1.")] = None,
    weight: Annotated[str | None, Help("The column to yield as `.weight`.")] = None,
    keep: Annotated[
        str | Sequence[str], Help("Columns or globs to yield, as they are, in `.kept`.")
    ] = (),
    even: Annotated[bool, Help("Give every shard the same number of batches.")] = False,
    already_scaled: AlreadyScaled = False,
    raw: Raw = False,
    **options: Unpack[keywords.Reading],
) -> Iterator[Any]:
    """One epoch of scaled mini-batches: `(features, target)`, or just `features` without a target.

    `features` has a row for each record and a column for each of the scaler's. Missing features
    take the training mean, and rows without a target are skipped. A text target, or one with
    `positive`, comes as its label's number; see `Scaler.labels`. A batch also has `.codes`,
    `.weight` and `.kept`.
    """
    from streamscale.pipeline.jobs.batches import Order, batches
    from streamscale.transforms.scaled_check import Claim

    require(0 <= shard[0] < shard[1], "shard is (index, count), with 0 <= index < count.")
    require(epoch >= 0, "epoch must be 0 or more.")
    descent = DescentOptions(
        "logistic",
        positive,
        batch_size=batch_size,
        buffer_rows=buffer_rows,
        seed=seed,
        weight=weight,
    )
    order, settings = Order(shuffle, epoch, *shard, even), Settings({**options, "dtype": dtype})
    claim = Claim(already_scaled, raw)
    return batches(data, scaler, target, as_names(keep), order, claim, descent, settings)
