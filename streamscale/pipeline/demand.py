"""Estimates the memory that a job takes beyond the usual, from its options and its input's shape.

The factors are rounded up from the peaks that scripts/benchmarks/budgets.py measures.
"""

from collections.abc import Sequence

from streamscale.core.limits import MB
from streamscale.executors.resources import Demand
from streamscale.options import DescentOptions, FitOptions, SplitOptions
from streamscale.pipeline.numbers import needs_quantiles
from streamscale.publish.target import Target
from streamscale.sources.needs import Needs
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.quantiles import EXACT_VALUES

_KB = 1 << 10
_USUAL_COLUMNS = 512  # past these, a batch grows with the width


def _beyond(size: int, usual: int) -> int:
    """What an ordinary task's allowance does not cover."""
    return max(0, size - usual)


def _of_rows(columns: int, bytes_each: int) -> Demand:
    return Demand(task=bytes_each * _beyond(columns, _USUAL_COLUMNS))


def of_training(block_width: int, weights: int) -> Demand:
    """The memory for the curvature and θ. Each task sums them; the job factors the total."""
    from streamscale.training.curvature import KEPT_VALUES

    size = 8 * (min(block_width**2, KEPT_VALUES) + 4 * weights)
    return Demand(6 * size, 3 * size) if size > 2 * MB else Demand()


def of_sketches(columns: int, rows: int) -> Demand:
    """The memory for quantile sketches, which peaks while the scaler is written as JSON."""
    values = columns * min(rows, EXACT_VALUES)
    return Demand(_beyond(330 * values, 40 * MB), _beyond(72 * values, 20 * MB))


def of_documents(size: int) -> Demand:
    """The memory for scalers and models whose files have `size` bytes."""
    return Demand(_beyond(7 * size, 20 * MB), _beyond(2 * size, 10 * MB))


def _of_files(snapshot: Snapshot, needs: Needs, target: Target | None) -> Demand:
    stored = [groups for piece in snapshot.pieces if (groups := piece.row_groups)]
    footers = sorted({groups.file: groups.footer_bytes for groups in stored}.values())
    # A task parses one footer and builds another, while the last few stay cached.
    task = 4 * sum(footers[-1:]) + 2 * sum(footers[-4:])
    is_joined = target is not None and target.kind == "parquet"
    pages = [0]
    for large in filter(None, (groups.large_pages for groups in stored)):
        if needs.only_statistics:  # which read one column at a time
            pages += [size for name, size in large.items() if needs.role(name) != "free"]
        else:
            pages.append(sum(large.values()))
    return Demand(
        _beyond(4 * sum(footers) * is_joined, 8 * MB), _beyond(task, 8 * MB) + 3 * max(pages) // 2
    )


def of_input(
    snapshot: Snapshot, needs: Needs, target: Target | None, options: Sequence[object], trains: bool
) -> Demand:
    """The memory for all of a job's passes, so that a refusal names enough for them all."""
    names, demand = snapshot.schema.names, _of_files(snapshot, needs, target)
    demand += Demand(*[4 * _KB * _beyond(len(names), _USUAL_COLUMNS)] * 2)
    required, wanted = set(needs.numbers), needs.wanted_columns is not None
    used = [name for name in names if name in required or (wanted and needs.role(name) != "free")]
    rows = _of_rows(len(used) * trains, 40 * _KB)
    if len(snapshot.shapes) != 1:  # columns cannot be copied one at a time
        rows = _of_rows(len(used if needs.only_statistics else names), 40 * _KB)
    for group in options:
        if isinstance(group, FitOptions) and wanted:
            sketched = sum(needs_quantiles(name, group.method_of(name), group) for name in used)
            demand += of_sketches(sketched, snapshot.rows or EXACT_VALUES)
        elif isinstance(group, SplitOptions) and group.wanted:
            rows = _of_rows(len(names), 40 * _KB)
        elif isinstance(group, DescentOptions) and trains:
            demand += of_training(len(used) + 1, len(used) + 1)
    if target is not None and target.kind == "csv":
        rows = _of_rows(len(used if trains else names), 80 * _KB)
    return demand + rows
