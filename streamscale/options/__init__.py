"""The options that jobs share, in groups that check themselves.

To add one, declare it in its group, and give type checkers its name in keywords.py.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import field, fields
from typing import Annotated, Any

from streamscale.core.errors import UsageError
from streamscale.core.spelling import flag as flag
from streamscale.options.base import Options as Options
from streamscale.options.base import as_names as as_names
from streamscale.options.base import matches as matches
from streamscale.options.base import require as require
from streamscale.options.declaration import Help
from streamscale.options.fitting import FitOptions as FitOptions

LOSSES = ("squared", "logistic", "huber")
OPTIMIZERS = ("auto", "plain")
DTYPES = ("float32", "float64")
COMPRESSIONS = ("none", "snappy", "gzip", "brotli", "zstd", "lz4")


class ColumnSelection(Options):
    """Which columns are scaled."""

    heading = "Fitting"
    columns: Annotated[tuple[str, ...], Help("Take only these: a name or glob.", "COL")] = ()
    exclude: Annotated[tuple[str, ...], Help("Leave these alone: a name or glob.", "COL")] = ()


class WriteOptions(Options):
    """How scaled data is stored."""

    heading = "Writing"
    dtype: Annotated[
        str | None, Help("float32 or float64. Default: float32 only from float32.", "TYPE", DTYPES)
    ] = None
    compression: Annotated[str | None, Help("{}. Default: the input's.", "CODEC", COMPRESSIONS)] = (
        None
    )


class SplitOptions(Options):
    """Which rows are held out as test data."""

    heading = "Splitting"
    test_fraction: Annotated[float | None, Help("Fraction of rows or keys held out.", "F")] = None
    key: Annotated[str | None, Help("Keep all rows with the same value on one side.", "COL")] = None
    split_seed: Annotated[int | None, Help("Another split. Default: 0.", "N", least=0)] = None
    test_from: Annotated[
        str | None, Help("Hold out the rows from this date or number on.", "COL=VALUE")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.test_fraction is None:
            unused = self.key is not None or self.split_seed is not None
            require(not unused, "--key and --split-seed apply only with --test-fraction.")
        else:
            require(0 < self.test_fraction < 1, "--test-fraction must lie between 0 and 1.")
            require(self.test_from is None, "Give --test-fraction or --test-from, not both.")
        require(self.test_from is None or "=" in self.test_from, "--test-from takes COL=VALUE.")

    @property
    def wanted(self) -> bool:
        """Whether a split was asked for."""
        return self.test_fraction is not None or self.test_from is not None


class DescentOptions(Options):
    """What `train` and `sweep` share."""

    heading = "Training"
    loss: Annotated[str, Help("{}. Default: squared.", "LOSS", LOSSES)] = "squared"
    positive: Annotated[
        object, Help("The label whose probability logistic gives. Default: the greater.", "LABEL")
    ] = None
    weight: Annotated[
        str | None, Help("Weigh each row by this column, as repeating it would.", "COL")
    ] = field(default=None, kw_only=True)
    l2: Annotated[
        float, Help("Ridge: add L2/2 times the squared scaled weights to J.", "L2", least=0)
    ] = 0.0
    epochs: Annotated[
        int | None, Help("The most passes. Default: 100, or 1 for sweep.", "N", least=1)
    ] = None
    batch_size: Annotated[
        int | None, Help("Rows in a step. Default: 32 to 4096, by the data's size.", "N", least=1)
    ] = None
    buffer_rows: Annotated[
        int | None, Help("The most rows in a shuffle buffer or a sample.", "N", least=1)
    ] = None
    seed: Annotated[int, Help("Another shuffle. Default: 0.", "N", least=0)] = 0
    unscaled: Annotated[bool, Help("Run plain descent on the raw features, to compare.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        logistic = self.loss == "logistic"
        require(self.positive is None or logistic, "--positive applies only with --loss logistic.")


class TrainOptions(DescentOptions):
    """How a model is trained. A model stores these."""

    optimizer: Annotated[
        str, Help("auto (default), or plain for textbook descent.", "NAME", OPTIMIZERS)
    ] = "auto"
    learning_rate: Annotated[
        float | None, Help("A fixed step size for mini-batches. auto needs none.", "RATE", least=0)
    ] = None
    epsilon: Annotated[
        float, Help("Stop with J within this fraction of its least. Default: 1e-4.", "E", least=0)
    ] = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.learning_rate != 0, "--learning-rate must be above 0.")
        if self.optimizer == "plain":
            require(self.learning_rate, "--optimizer plain needs a --learning-rate; try `sweep`.")
        else:
            require(not self.unscaled, "--unscaled applies only with --optimizer plain.")


class CsvOptions(Options):
    """Overrules what is detected in CSV input."""

    heading = "CSV"
    delimiter: Annotated[str | None, Help("The character between fields, or 'tab'.", "CHAR")] = None
    decimal: Annotated[str | None, Help("The decimal mark: . or ,", "CHAR", (".", ","))] = None
    thousands: Annotated[str | None, Help("The mark between thousands.", "CHAR")] = None
    missing: Annotated[tuple[str, ...], Help("Another spelling of a missing number.", "TEXT")] = ()
    encoding: Annotated[str | None, Help("The text's encoding, if it is not UTF-8.", "NAME")] = None
    header: Annotated[bool | None, Help("Whether row one holds names. Without: x0, x1, ...")] = None
    skip_rows: Annotated[int | None, Help("How many lines precede the table.", "N", least=0)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter in ("\\t", "tab"):
            self._set("delimiter", "\t")
        if self.delimiter is not None:
            valid = len(self.delimiter.encode()) == 1 and self.delimiter not in '"\r\n'
            require(valid, "--delimiter takes one ASCII character, or 'tab'.")
        if self.thousands is not None:
            valid = len(self.thousands) == 1 and not self.thousands.isalnum()
            require(valid, "--thousands takes one character that is no letter or digit.")
            require(self.thousands != self.decimal, "--decimal and --thousands must differ.")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError:
                raise UsageError(f"--encoding {self.encoding} is not a known encoding.") from None


class TableOptions(Options):
    """Which state of a Delta or Iceberg table is read."""

    heading = "Tables"
    table_version: Annotated[
        int | None, Help("Read DATA at this Delta version or Iceberg snapshot id.", "N", least=0)
    ] = None


class ReadOptions(TableOptions, CsvOptions):
    """How input is read."""


class RunOptions(Options):
    """Where and how a job runs. None of it changes the result."""

    workers: Annotated[int | None, Help("Tasks at once. Default: one a core.", "N", least=1)] = None
    memory: Annotated[int | str | None, Help("A memory budget, like 2GB.", "SIZE", least=1)] = None
    scheduler: Annotated[
        str | None, Help("Run on Dask: an address, a scheduler file, or 'local'.", "ADDRESS")
    ] = field(default=None, repr=False)
    client: Annotated[Any, Help("A Dask client.", python_only=True)] = field(
        default=None, repr=False
    )
    scratch: Annotated[
        str | os.PathLike[str] | None, Help("Where parsed CSV and other temporary files go.", "DIR")
    ] = field(default=None, repr=False)
    progress: Annotated[bool, Help("Show a progress bar.", python_only=True)] = False

    def __post_init__(self) -> None:
        require(None in (self.client, self.scheduler), "Give client or scheduler, not both.")
        if isinstance(self.memory, str):
            size = re.fullmatch(r"(\d+\.?\d*) *([kmgt]?)(i?)b?", self.memory.strip().lower())
            if size is None:
                raise UsageError(f"--memory takes a size like 500MB or 4GiB, not {self.memory!r}.")
            unit = (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " ")
            self._set("memory", int(float(size[1]) * unit))
        super().__post_init__()

    @property
    def budget(self) -> int | None:
        """`memory`, in bytes."""
        return None if self.memory is None else int(self.memory)


class PublishOptions(Options):
    """What becomes of an earlier job's output."""

    overwrite: Annotated[bool, Help("Replace the output if it exists.")] = False
    resume: Annotated[bool, Help("Go on from where a killed job stopped.")] = False


class LogOptions(Options):
    """What a job tells of its work."""

    verbose: Annotated[bool, Help("Log the routes that the job takes to standard error.")] = False


class Settings:
    """A public function's shared options, checked and in groups. What is not given is default."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given
        self.selection, self.fitting = ColumnSelection.of(given), FitOptions.of(given)
        self.writing, self.splitting = WriteOptions.of(given), SplitOptions.of(given)
        self.reading, self.running = ReadOptions.of(given), RunOptions.of(given)
        self.publishing = PublishOptions.of(given)


def refuse_unused(given: Mapping[str, Any], reason: str, *groups: type[Options]) -> None:
    """Refuse any option of these groups that was given: one that cannot apply is never ignored."""
    for option in (option for group in groups for option in fields(group)):
        value = given.get(option.name)
        require(value is None or value is False, f"{flag(option.name)} {reason}.")


_GROUPS: list[type[Options]] = [*Options.__subclasses__(), TrainOptions]
SHARED = {option.name: option for group in _GROUPS for option in group.declared()}
