"""The statistics of a table or a scaler, as `describe` gives them."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from streamscale.core.display import Table, Tabular, shortened
from streamscale.statistics.summary import Summary

FRACTIONS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)


@dataclass(frozen=True)
class ColumnStatistics:
    """`count` is of the finite values, which alone enter the statistics. None is undefined."""

    count: int
    nulls: int
    nans: int
    infs: int
    mean: float | None
    std: float | None
    min: float | None
    max: float | None

    @classmethod
    def of(cls, summary: Summary, rows: int, ddof: int) -> "ColumnStatistics":
        moments, nans, infs = summary[:3]
        counts = moments.count, rows - moments.count - nans - infs, nans, infs
        if not moments.count:
            return cls(*counts, None, None, None, None)
        return cls(*counts, moments.mean, moments.std(ddof), moments.min, moments.max)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class LevelSummary:
    """An encoded column in training. None is what its method does not count."""

    missing: int
    codes: int | None = None
    levels: int | None = None  # that were kept
    rare: int | None = None  # the rows of the other levels
    top: dict[str, int] = field(default_factory=dict)  # the commonest levels, with their rows


@dataclass(frozen=True, repr=False)
class Description(Tabular):
    rows: int
    summaries: dict[str, Summary]
    ddof: int = 1
    left: dict[str, str] = field(default_factory=dict)  # other columns, each with the reason
    methods: dict[str, str] = field(default_factory=dict)
    with_quantiles: bool = False
    categories: dict[str, LevelSummary] = field(default_factory=dict)

    @cached_property
    def columns(self) -> dict[str, ColumnStatistics]:
        return {n: ColumnStatistics.of(s, self.rows, self.ddof) for n, s in self.summaries.items()}

    @cached_property
    def quantiles(self) -> dict[str, dict[float, float]]:
        return {
            name: dict(zip(FRACTIONS, summary.quantiles(*FRACTIONS), strict=True))
            for name, summary in self.summaries.items()
            if summary.sketch and summary.sketch.rows
        }

    def to_dict(self) -> dict[str, Any]:
        columns = {name: statistics.to_dict() for name, statistics in self.columns.items()}
        for name, levels in self.categories.items():
            columns[name] = {"count": self.rows - levels.missing} | asdict(levels)
        for name, method in self.methods.items():
            columns.setdefault(name, {})["method"] = method
        for name, quantiles in self.quantiles.items() if self.with_quantiles else ():
            columns[name]["quantiles"] = {str(at): value for at, value in quantiles.items()}
        return {"rows": self.rows, "ddof": self.ddof, "columns": columns, "left": self.left}

    def quantile_table(self) -> Table:
        heads = ["column", *(f"{at:.0%}" for at in FRACTIONS)]
        return Table(heads, [[name, *values.values()] for name, values in self.quantiles.items()])

    def level_table(self) -> Table:
        """The encoded columns, each with its commonest levels."""
        rows = [
            [name, self.methods[name], found.codes, found.rare, self.top_levels(name, 2, 12)]
            for name, found in self.categories.items()
        ]
        return Table(["column", "encoding", "codes", "rare rows", "commonest levels"], rows)

    def top_levels(self, name: str, most: int, width: int) -> str | None:
        top = list(self.categories[name].top.items())[:most]
        shares = (f"{shortened(level[:200], width)} {rows / self.rows:.0%}" for level, rows in top)
        return ", ".join(shares) or None

    def table(self) -> Table:
        rows: list[list[Any]] = [
            [name, s.count, self.rows - s.count, s.mean, s.std, s.min, s.max]
            for name, s in self.columns.items()
        ]
        for name, levels in self.categories.items():
            rows.append([name, self.rows - levels.missing, levels.missing, *[None] * 4])
        shown = self.columns.keys() | self.categories.keys()
        rows += [[name, *[None] * 6] for name in self.methods if name not in shown]
        heads = ["column", "count", "missing", "mean", "std", "min", "max"]
        if len(set(self.methods.values())) > 1:
            return Table([*heads, "method"], [[*row, self.methods.get(row[0])] for row in rows])
        return Table(heads, rows)
