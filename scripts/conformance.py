"""Check streamscale on a folder of Parquet files, in every reader that can read each input.

    python scripts/conformance.py FOLDER

Scaled columns must equal NumPy's answer, and all other columns must be unchanged. A file with
nothing to scale must be refused as such, and must survive the rewriter as a pure copy. Every
column must come through a split, by pages and encoded anew, and filters must find its rows.
"""

import math
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import streamscale
from streamscale.core.tuning import tuned
from streamscale.engine.sides import divide
from streamscale.options import CsvOptions, RunOptions, WriteOptions
from streamscale.parquet.footer import read_footer
from streamscale.parquet.groups import OpenGroup
from streamscale.parquet.pages import read_at
from streamscale.parquet.rewrite import InputGroup, Rewriter
from streamscale.parquet.row_mask import RowMask, of_side
from streamscale.pipeline.job import Job
from streamscale.pipeline.rewrite import write_rewritten
from streamscale.publish.target import Target
from streamscale.sources.mark import Mark
from streamscale.sources.needs import Needs
from streamscale.sources.source import Source

FILTERED = 2  # columns of each file


class Listed(NamedTuple):
    """A rule that splits one file by a given mask."""

    mask: np.ndarray
    column: None = None

    def is_test(self, first: int, rows: int) -> np.ndarray:
        return self.mask[first : first + rows]


def selected(table: pa.Table, mask: np.ndarray) -> pa.Table:
    batches = of_side(table.to_batches(), RowMask.of([mask]), 1)
    return pa.Table.from_batches(batches, table.schema)


def with_duckdb(path: Path) -> pa.Table:
    return duckdb.read_parquet(str(path)).to_arrow_table()


READERS: dict[str, Callable[[Path], pa.Table]] = {
    "pyarrow": lambda path: pq.ParquetFile(path, page_checksum_verification=True).read(),
    "polars": lambda path: pl.read_parquet(path).to_arrow(),
    "duckdb": with_duckdb,
}


def numbers(column: pa.ChunkedArray) -> np.ndarray:
    return np.array([math.nan if value is None else float(value) for value in column.to_pylist()])


def is_unchanged(before: pa.ChunkedArray, after: pa.ChunkedArray) -> bool:
    # repr, because NaN equals nothing.
    return before.type == after.type and (
        before.equals(after) or repr(before.to_pylist()) == repr(after.to_pylist())
    )


def is_scaled_right(raw: pa.ChunkedArray, scaled: pa.ChunkedArray) -> bool:
    values = numbers(raw)
    finite = values[np.isfinite(values)]
    is_constant = finite.min() == finite.max()
    with np.errstate(invalid="ignore"):
        expected = (
            (values - finite[0]) if is_constant else (values - finite.mean()) / finite.std(ddof=1)
        )
    tolerance = 1e-6 if scaled.type == pa.float32() else 1e-11
    same_nulls = raw.is_null().equals(scaled.is_null())
    return same_nulls and np.allclose(
        numbers(scaled), expected, tolerance, tolerance, equal_nan=True
    )


def convert(path: Path, out: Path) -> list[str]:
    """Gives the names of the columns that were scaled."""
    try:
        scaler = streamscale.fit(path)
    except streamscale.StreamscaleError as error:
        if not any(
            cause in str(error) for cause in ("no numeric column", "no usable value", "no rows")
        ):
            raise
        with pa.OSFile(str(path)) as source, out.open("wb") as file:
            footer = read_footer(partial(read_at, source), source.size(), path)
            groups = [
                OpenGroup(source, footer, n, footer.group(n)) for n in range(len(footer.groups))
            ]
            leaves = range(footer.outline.leaf_count)
            Rewriter({}, None, {}).rewrite(footer.outline, map(InputGroup, groups), [file], leaves)
        return []
    streamscale.transform(path, scaler, out)
    schema = pq.read_schema(path)  # a boolean is a feature, but is written as it was
    return [name for name in scaler.columns if schema.field(name).type != pa.bool_()]


def attempt(reader: Callable[[Path], pa.Table], path: Path) -> Any:
    try:
        return reader(path)
    except (Exception, pl.exceptions.PanicException) as error:
        return error


def rows_equal_to(path: Path, name: str, value: Any) -> dict[str, Any]:
    """How many rows each reader's filter finds. They skip row groups by their statistics."""
    query = f'FROM read_parquet($1) WHERE "{name}" = $2'
    filters: dict[str, Callable[[Path], Any]] = {
        "pyarrow": lambda at: pq.read_table(at, columns=[name], filters=[(name, "=", value)]),
        "polars": lambda at: (
            pl.scan_parquet(at).filter(pl.col(name) == value).select(name).collect()
        ),
        "duckdb": lambda at: duckdb.sql(query, params=[str(at), value]).to_arrow_table(),
    }
    found = {reader: attempt(read, path) for reader, read in filters.items()}
    return {name: None if isinstance(n, BaseException) else len(n) for name, n in found.items()}


def filter_faults(path: Path, side: Path, readers: list[str]) -> list[str]:
    """A filter for a side's extremes must find their rows, wherever it works on the input."""
    faults, table = [], READERS["pyarrow"](side)
    for name, column in list(zip(table.column_names, table.columns, strict=True))[:FILTERED]:
        with suppress(pa.ArrowException, ValueError, OverflowError):  # the type has no extremes
            for end in filter(lambda end: end.is_valid and end == end, pc.min_max(column).values()):
                wanted = pc.sum(pc.equal(column, end)).as_py()
                for reader, found in rows_equal_to(side, name, end.as_py()).items():
                    is_wrong = found != wanted and reader in readers and wanted
                    if is_wrong and rows_equal_to(path, name, end.as_py())[reader]:
                        faults.append(f"{reader} filters {name!r} of a side of a split wrong")
    return faults


def split_faults(path: Path, out: Path, rows: int, readers: list[str]) -> list[str]:
    """Every other row, or so, goes to each side. A file of one row has no two."""
    if rows < 2:
        return []
    is_test = np.random.default_rng(0).random(rows) < 0.5
    is_test[:2] = False, True
    rule, faults, before = Listed(is_test), [], {name: READERS[name](path) for name in readers}
    for route, page_rows in (("pages", 1), ("encoded", 1 << 40)):
        target = Target.folder(out / route)
        with (
            tuned(page_rows=page_rows),
            Job([Source(path)], CsvOptions(), RunOptions(), target) as job,
        ):
            snapshot = job.open(job.sources[0], Needs())
            whole = divide(snapshot, rule, job.scratch(), job.executor).whole  # type: ignore[arg-type]
            write_rewritten(whole, (), Mark(), WriteOptions(), job)
            job.finish()
        for side, kept in (("train", ~is_test), ("test", is_test)):
            parts = sorted((out / route / side).glob("*.parquet"))
            for name in readers:
                after = attempt(lambda _: pa.concat_tables(map(READERS[name], parts)), out)  # noqa: B023
                if not isinstance(after, pa.Table):
                    faults.append(f"{name} cannot read a side of a split ({route}): {after}")
                elif not all(
                    map(is_unchanged, selected(before[name], kept).columns, after.columns)
                ):
                    faults.append(f"{name} reads a side of a split ({route}) wrong")
        if route == "pages" and not faults:
            faults += filter_faults(path, parts[0], readers)
    return faults


def check(path: Path, out: Path) -> tuple[str, list[str]]:
    """What was checked, and the faults found."""
    scaled, raw, faults, used = convert(path, out), READERS["pyarrow"](path), [], []
    for name, reader in READERS.items():
        before = attempt(reader, path)
        if not isinstance(before, pa.Table) or len(before) != len(raw):
            continue  # it cannot read the input, or finds only some of its rows
        used.append(name)
        after = attempt(reader, out)
        if not isinstance(after, pa.Table):
            faults.append(f"{name} cannot read the output: {after}")
        elif after.column_names != before.column_names:
            faults.append(f"{name} sees other columns")
        else:
            for column, old, new in zip(
                raw.column_names, before.columns, after.columns, strict=True
            ):
                if not (
                    is_scaled_right(raw[column], new)
                    if column in scaled
                    else is_unchanged(old, new)
                ):
                    faults.append(f"{name} reads {column!r} wrong")
    faults += split_faults(path, out.with_suffix(""), len(raw), used)
    return f"{len(scaled)} scaled; {', '.join(used)}", faults


def main(folder: str) -> int:
    paths, failed = sorted(Path(folder).rglob("*.parquet")), 0
    warnings.simplefilter("ignore", streamscale.StreamscaleWarning)
    with tempfile.TemporaryDirectory() as scratch:
        for number, path in enumerate(path for path in paths if path.is_file()):
            try:
                checked, faults = check(path, Path(scratch, f"{number}.parquet"))
            except streamscale.StreamscaleError as error:
                checked, faults = "refused", [str(error)]
            failed += bool(faults)
            print(f"{'FAIL' if faults else 'ok  '} {path.name} ({checked})", *faults, sep="\n     ")
    print(f"conformance: {len(paths) - failed} passed, {failed} failed")
    return 1 if failed or not paths else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
