"""Every row of the benchmark: what streamscale runs, and what its peers run."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks import numbers
from benchmarks.measuring import SCRIPTS, checksums, split_checksums
from benchmarks.workloads import generate

Command = list[Any]
STREAMSCALE = [sys.executable, "-m", "streamscale"]
CODECS = {"foreign": "zstd", "gzip": "gzip"}
SHAPES = [
    "v1-pages",
    "gzip",
    "delta",
    "half-null",
    "long-text",
    "10k-columns",
    "tiny-groups",
    "1k-rows",
    "giant-group",
    "5gb-file",
]


def python(*arguments: Any, module: str = "contestants") -> Command:
    return [sys.executable, "-m", f"benchmarks.{module}", *arguments]


def gram_of(folder: Path, target: str) -> np.ndarray:
    """Of the scaled features, a column of ones and the target, from which any J follows."""
    gram: Any = 0
    for path in folder.glob("*.parquet"):
        for batch in pq.ParquetFile(path).iter_batches(1 << 14):
            features = batch.drop_columns([target]).to_tensor().to_numpy()
            matrix = np.column_stack([features, np.ones(len(batch)), batch[target]])
            gram += matrix.T @ matrix
    return gram


def excess_loss(gram: np.ndarray, theta: list[float]) -> float:
    ours = np.append(theta, -1)
    best = np.append(np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]), -1)
    return float(ours @ gram @ ours / (best @ gram @ best))


@dataclass
class Case:
    ours: Command
    peers: dict[str, Command] = field(default_factory=dict)
    floor: Command | None = None
    values: Callable[[dict[str, Any]], Any] | None = None  # of our answer, if not its "values"
    tolerance: float = 1e-6
    check: Callable[[Path], Any] = checksums  # of the table written
    loss: Callable[[list[float]], float] | None = None  # of a θ, over the least possible


class Cases(ExitStack):
    """Each case is made when it is asked for, and its input with it."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root, self.out = root, root / "result"

    def data(self, name: str) -> Path:
        return generate(self.root, name)

    def prepared(self, name: str, *options: str) -> Path:
        """The output of `run` on a workload: its scaler, its scaled data, perhaps a model."""
        command = [*STREAMSCALE, "run", self.data(name), *options, "-q", "-o"]
        return generate(
            self.root, f"{name}-run", lambda to: subprocess.run([*command, to], check=True)
        )

    def all(self) -> Iterator[tuple[str, str, Callable[[], Case]]]:
        """(section, name, maker)"""
        for name in (
            "business",
            "flights",
            "dense",
            "wide",
            "foreign",
            "mid-sized",
            "small",
            "csv",
        ):
            yield "main", name, partial(self.normalize, name, name in ("business", "dense"))
        for name in ("business", "flights", "dense", "wide", "foreign"):
            yield "main", f"{name}, with a split", partial(self.split, name, "run")
        for name, target in (("flights", "arr_delay"), ("clicks", "click")):
            yield "categories", f"encode {name}", partial(self.encode, name, target)
        yield "categories", "logistic on clicks", self.train_clicks
        yield "categories", "logistic on clicks, one epoch", self.clicks_epoch
        yield from numbers.rows(self)
        for name in SHAPES:
            yield "shapes", name, lambda name=name: self.normalize(name)
        for name in ("business", "dense"):
            yield "cluster", f"{name} on Dask", lambda name=name: self.on_cluster(name)
        yield "training", "train on dense", self.train_dense
        yield "training", "train on wide", lambda: self.train("wide", "x0")
        yield "training", "run with training, 1 GB row group", self.giant_run
        for name in (
            "fit",
            "robust fit",
            "transform",
            "transform to one file",
            "transform to CSV",
            "inverse",
            "minmax",
            "quantile",
            "power",
            "split",
            "drift",
            "predict",
            "evaluate",
            "batches",
            "run from Python",
        ):
            yield "features", name, getattr(self, name.lower().replace(" ", "_"))
        for method in ("quantile", "power"):
            yield "features", f"{method}, continuous", partial(getattr(self, method), "dense-1m")
        for name in ("business", "small"):
            yield (
                "features",
                f"{name} from a notebook",
                partial(self.run_from_python, name, "notebook"),
            )
        for kind, peer in {
            "numpy": "scikit-learn",
            "pandas": "scikit-learn",
            "polars": "polars",
            "arrow": "polars",
        }.items():
            for rows, label in (("all", "2M rows"), ("1", "one row")):
                yield (
                    "memory",
                    f"{kind}, {label}",
                    lambda kind=kind, peer=peer, rows=rows: self.in_memory(kind, peer, rows),
                )

    def normalize(self, name: str, everyone: bool = False) -> Case:
        data, out = self.data(name), self.out
        codec = CODECS.get(name, "snappy")
        peers = {"Polars": "polars_run"} | (
            {} if name in ("10k-columns", "5gb-file") else {"DuckDB": "duckdb_run"}
        )
        if everyone:
            peers |= {"dask-ml": "dask_ml_run", "scikit-learn": "sklearn_run"}
        commands = {peer: python(function, data, out, codec) for peer, function in peers.items()}
        if name == "csv":
            commands["Polars, parsing once"] = python("polars_run", data, out, codec, "read once")
        # dask-ml and scikit-learn divide by n, and peers sum float32 as float32.
        tolerance = 1e-4 if name in ("wide", "10k-columns") else 1e-6
        return Case(
            [*STREAMSCALE, "run", data, "-o", out],
            commands,
            ["cp", "-r", data, out],
            tolerance=tolerance,
        )

    def start_cluster(self) -> str:
        from distributed import LocalCluster

        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=50,
        )
        return self.enter_context(cluster).scheduler_address

    def on_cluster(self, name: str) -> Case:
        data, scheduler = self.data(name), self.start_cluster()
        ours = [*STREAMSCALE, "run", data, "-o", self.out, "--scheduler", scheduler]
        return Case(ours, {"dask-ml": python("dask_ml_run", data, self.out, "snappy", scheduler)})

    @cached_property
    def dense(self) -> tuple[Path, Path, Path]:
        """The data, a scaler and a model."""
        run = self.prepared("dense", "--target", "y")
        return self.data("dense"), run / "scaler.json", run / "model.json"

    def train(self, name: str, target: str) -> Case:
        """With no options but a scaler, against one epoch of scikit-learn."""
        data, run = self.data(name), self.prepared(name, "--target", target)
        scaler = run / "scaler.json"
        ours = [*STREAMSCALE, "train", data, "--target", target, "--scaler", scaler]
        peers = {"scikit-learn": python("sklearn_train", data, scaler, target)}
        loss = partial(excess_loss, gram_of(run / "train", target))
        return Case([*ours, "-o", f"{self.out}.json"], peers, loss=loss)

    def train_dense(self) -> Case:
        (data, scaler, _), case = self.dense, self.train("dense", "y")
        make = python("vowpal_cache", data, scaler)
        cache = generate(
            self.root,
            "dense-vw",
            lambda to: subprocess.run([*make, to / "cache"], check=True, cwd=SCRIPTS),
        )
        case.peers["Vowpal Wabbit"] = python("vowpal_train", cache / "cache", 19)
        case.peers["dask-ml"] = python("dask_ml_train", data, scaler)
        return case

    def giant_run(self) -> Case:
        return Case(
            [*STREAMSCALE, "run", self.data("giant-group"), "--target", "y", "-o", self.out]
        )

    def fit(self) -> Case:
        data = self.data("business")
        ours = [*STREAMSCALE, "fit", data, "--json", "-o", f"{self.out}.json"]
        return Case(
            ours,
            {"Polars": python("polars_fit", data)},
            python("floor_decode", data),
            _of_columns("mean", "std", "min", "max"),
        )

    def robust_fit(self) -> Case:
        import streamscale

        data, path = self.data("business"), f"{self.out}.json"
        peers = {
            "Polars": python("polars_quantiles", data),
            "DuckDB": python("duckdb_quantiles", data),
        }

        def quartiles(answer: dict[str, Any]) -> Any:
            return [
                [own[q] for q in (0.25, 0.5, 0.75)]
                for own in streamscale.describe(path).quantiles.values()
            ]

        return Case(
            [*STREAMSCALE, "fit", data, "--method", "robust", "-o", path],
            peers,
            python("floor_decode", data),
            quartiles,
            0.005,
        )

    def transform(self, suffix: str = "", name: str = "business") -> Case:
        data, scaler = self.data(name), self.prepared(name) / "scaler.json"
        ours = [*STREAMSCALE, "transform", data, "--scaler", scaler, "-o", f"{self.out}{suffix}"]
        return Case(
            ours,
            {"Polars": python("polars_transform", data, scaler, self.out, suffix[1:])},
            ["cp", "-r", data, self.out],
        )

    def transform_to_one_file(self) -> Case:
        return self.transform(".parquet")

    def transform_to_csv(self) -> Case:
        return self.transform(".csv", "business-6m")

    def inverse(self) -> Case:
        scaled, scaler = (
            self.prepared("business") / "train",
            self.prepared("business") / "scaler.json",
        )
        ours = [*STREAMSCALE, "transform", scaled, "--scaler", scaler, "--inverse", "-o", self.out]
        return Case(ours, {"Polars": python("polars_inverse", scaled, scaler, self.out)})

    def method(self, name: str, data: str, peer: str, function: str, tolerance: float) -> Case:
        ours = [*STREAMSCALE, "run", self.data(data), "--method", name, "-o", self.out]
        return Case(
            ours,
            {peer: python(function, self.data(data), self.out, "snappy", name)},
            tolerance=tolerance,
        )

    def minmax(self) -> Case:
        return self.method("minmax", "business", "Polars", "polars_run", 1e-6)

    def quantile(self, name: str = "business-1m") -> Case:
        # scikit-learn takes its quantiles from 10,000 rows.
        return self.method("quantile", name, "scikit-learn", "sklearn_run", 5e-3)

    def power(self, name: str = "business-1m") -> Case:
        return self.method("power", name, "scikit-learn", "sklearn_run", 1e-4)

    def split(self, name: str = "business", command: str = "split") -> Case:
        data, scales = self.data(name), command == "run"
        peer = python("polars_split", data, self.out, CODECS.get(name, "snappy"), "scale" * scales)
        return Case(
            [*STREAMSCALE, command, data, "--test-fraction", 0.2, "-o", self.out],
            {"Polars": peer},
            tolerance=1e-4 if name == "wide" else 1e-6,
            check=partial(split_checksums, is_scaled=scales),
        )

    def encode(self, name: str, target: str) -> Case:
        data = self.data(name)
        ours = [*STREAMSCALE, "run", data, "--encode", "ordinal", "--exclude", target]
        peer = python("polars_encode", data, self.out, target, module="categories")
        return Case([*ours, "-o", self.out], {"Polars": peer})

    @cached_property
    def clicks(self) -> Path:
        """Encoded, with a fifth held out."""
        options = "--encode", "ordinal", "--exclude", "click", "--test-fraction", "0.2"
        return self.prepared("clicks", *options)

    def train_clicks(self) -> Case:
        """With no options. Both minimize one J, with a ridge of 1/m, and give what they reach."""
        peer = partial(python, module="categories")
        peers = {"scikit-learn": peer("sklearn_optimum", self.clicks)}
        return Case(peer("streamscale_optimum", self.clicks), peers)

    def clicks_epoch(self) -> Case:
        """To the test loss of Vowpal Wabbit's one pass. Each gives its own test loss."""
        run = self.clicks
        peer = partial(python, module="categories")
        caches = generate(
            self.root,
            "clicks-vw",
            lambda to: subprocess.run(peer("vowpal_caches", run, to), check=True, cwd=SCRIPTS),
        )
        peers = {
            "Vowpal Wabbit": peer("vowpal_epoch", caches, self.out),
            "scikit-learn": peer("sklearn_epoch", run),
        }
        return Case(peer("streamscale_epoch", run), peers)

    def drift(self) -> Case:
        data, scaler = self.data("business"), self.prepared("business-6m") / "scaler.json"
        ours = [*STREAMSCALE, "drift", data, "--scaler", scaler, "--json"]
        return Case(
            ours,
            {"Polars": python("polars_drift", data, scaler)},
            values=_of_columns("shift", "spread", "outside"),
        )

    def predict(self) -> Case:
        data, _, model = self.dense
        ours = [*STREAMSCALE, "predict", data, "--model", model, "-o", self.out]
        return Case(
            ours,
            {"Polars": python("polars_predict", data, model, self.out)},
            python("floor_decode", data),
        )

    def evaluate(self) -> Case:
        data, _, model = self.dense
        ours, peers = (
            [*STREAMSCALE, "evaluate", data, "--model", model, "--json"],
            {"Polars": python("polars_evaluate", data, model)},
        )
        return Case(
            ours,
            peers,
            python("floor_decode", data),
            lambda answer: [answer[name] for name in ("mse", "mae", "r2")],
        )

    def batches(self) -> Case:
        data, scaler, _ = self.dense
        return Case(
            python("streamscale_batches", data, scaler),
            {"pyarrow and NumPy": python("pyarrow_batches", data, scaler)},
            tolerance=1e-4,
        )

    def run_from_python(self, name: str = "business", host: str = "script") -> Case:
        data = self.data(name)
        shell = [*STREAMSCALE, "run", data, "-o", self.out]
        return Case(python("streamscale_run", data, self.out, host), {"the command": shell})

    def in_memory(self, kind: str, peer: str, rows: str) -> Case:
        ours, theirs = (
            python("in_memory", library, kind, self.data("dense"), rows)
            for library in ("streamscale", peer)
        )
        return Case(ours, {peer.replace("polars", "Polars"): theirs}, tolerance=1e-5)


def _of_columns(*keys: str) -> Callable[[dict[str, Any]], Any]:
    return lambda answer: [[column[key] for key in keys] for column in answer["columns"].values()]
