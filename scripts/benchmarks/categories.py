"""The peers of encoding and of training on categories.

python -m benchmarks.categories FUNCTION ARGUMENT...
"""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.contestants import Answer, files, polars_statistics, record_batches, scan, stored

MOST_LEVELS = 100_000


def polars_encode(folder: str, out: str, target: str) -> None:
    """Scale, count, keep the top levels, and cast to Enum."""
    pl, frame, numbers = scan(folder)
    numbers.remove(target)
    texts = [name for name, kind in frame.collect_schema().items() if kind == pl.String]
    maps = polars_statistics(frame, pl.col(numbers), "mean", "std")
    counted = (frame.drop_nulls(name).group_by(name).len() for name in texts)
    tops = pl.collect_all(
        [
            counts.sort(["len", name], descending=[True, False]).head(MOST_LEVELS)
            for name, counts in zip(texts, counted, strict=True)
        ],
        engine="streaming",
    )

    def code(name: str, levels: Any) -> Any:
        known = pl.col(name).cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Int32) + 2
        return known.fill_null(pl.col(name).is_not_null().cast(pl.Int32))

    frame.with_columns(
        *((pl.col(name) - mean) / std for name, (mean, std) in zip(numbers, maps, strict=True)),
        *(code(name, top[name]) for name, top in zip(texts, tops, strict=True)),
    ).sink_parquet(f"{out}.parquet", compression="snappy")


def _encoded(folder: str) -> tuple[Any, Any, Any]:
    """The dense features, the codes and the labels of encoded clicks."""
    import polars as pl

    frame = pl.read_parquet(files(folder))
    features = frame.drop("click")
    dense = features.select(pl.selectors.float()).fill_null(0)
    return dense, features.select(pl.selectors.integer()), frame["click"]


def _widths(run: str) -> dict[str, int]:
    """The weights of each column: the numbers first, and then the encoded ones."""
    transforms = stored(f"{run}/scaler.json")["transforms"]
    numbers = {one: 1 for one in transforms if isinstance(one, str)}
    return numbers | {
        one["name"]: len(one["counts"]) for one in transforms if isinstance(one, dict)
    }


def _sparse(folder: str, widths: dict[str, int], dtype: str) -> Iterator[tuple[Any, Any]]:
    """One-hot rows as sparse matrices with their labels, in parts that stay in the cache."""
    import numpy as np
    from scipy import sparse

    names, dense = list(widths), list(widths.values()).count(1)
    edges = np.cumsum([0, *widths.values()], dtype=np.int32)
    for batch in record_batches(folder):
        values = np.ones((len(batch), len(names)), dtype)
        values[:, :dense] = batch.select(names[:dense]).to_tensor().to_numpy()
        indices = np.tile(edges[:-1], (len(batch), 1))
        indices[:, dense:] += batch.select(names[dense:]).to_tensor().to_numpy()
        ends = np.arange(len(batch) + 1, dtype=np.int32) * len(names)
        matrix = sparse.csr_array((values.ravel(), indices.ravel(), ends), (len(batch), edges[-1]))
        yield matrix, batch["click"].to_numpy()


def _log_loss(model: Any, parts: Iterable[tuple[Any, Any]]) -> float:
    import numpy as np

    margins = [model.decision_function(matrix) * (2 * labels - 1) for matrix, labels in parts]
    return float(np.logaddexp(0, -np.concatenate(margins)).mean(dtype=float))


def sklearn_optimum(run: str) -> Answer:
    """Our J, to about 0.5%, by the solver that nears it soonest. The default takes far longer."""
    import numpy as np
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    matrices, labels = zip(*_sparse(f"{run}/train", _widths(run), "f8"), strict=True)
    matrices, labels = sparse.vstack(matrices), np.concatenate(labels)
    model = LogisticRegression(solver="liblinear", dual=True, max_iter=16, random_state=0)
    penalty = np.square(model.fit(matrices, labels).coef_).sum() / 2 / len(labels)
    return {"loss": _log_loss(model, [(matrices, labels)]) + penalty}


def sklearn_epoch(run: str) -> Answer:
    """Averaged descent, with a rate and a penalty that were tuned on the test loss."""
    from sklearn import config_context
    from sklearn.linear_model import SGDClassifier

    model = SGDClassifier(
        "log_loss", alpha=1e-6, learning_rate="constant", eta0=0.02, average=True, shuffle=False
    )
    widths = _widths(run)
    with config_context(assume_finite=True):
        for matrix, labels in _sparse(f"{run}/train", widths, "f4"):
            model.partial_fit(matrix, labels, [0, 1])
        return {"loss": _log_loss(model, _sparse(f"{run}/test", widths, "f4"))}


def vowpal_caches(run: str, folder: str) -> None:
    import os

    import polars as pl
    from vowpalwabbit import Workspace

    for side in ("train", "test"):
        dense, codes, labels = _encoded(f"{run}/{side}")
        terms = [
            *(pl.format(f"{name}:{{}}", pl.col(name).cast(pl.Float32)) for name in dense.columns),
            *(pl.format(f"{name}={{}}", name) for name in codes.columns),
        ]
        line = pl.concat_str([2 * pl.col("click") - 1, pl.lit("|"), *terms], separator=" ")
        text = f"{folder}/{side}.txt"
        rows = dense.hstack(codes).with_columns(labels).lazy().select(line)
        rows.sink_csv(text, include_header=False, quote_style="never")
        Workspace(f"-d {text} --cache_file {folder}/{side} -b 22 --noop --quiet").finish()
        os.remove(text)


def vowpal_epoch(folder: str, out: str) -> Answer:
    """One pass over its own cache, the making of which is not timed."""
    from vowpalwabbit import Workspace

    common = "-b 22 --loss_function logistic --quiet"
    model = Workspace(f"--cache_file {folder}/train {common} -f {out}.vw")
    model.run_parser()
    model.finish()
    model = Workspace(f"--cache_file {folder}/test {common} -t -i {out}.vw")
    model.run_parser()
    return {"loss": model.get_sum_loss() / model.get_weighted_examples()}


def _trained(run: str, **options: Any) -> Any:
    import streamscale

    scaler = f"{run}/scaler.json"
    return streamscale.train(
        f"{run}/train", target="click", loss="logistic", scaler=scaler, **options
    )


def streamscale_optimum(run: str) -> Answer:
    return {"loss": _trained(run).record.cost}


def streamscale_epoch(run: str) -> Answer:
    import streamscale

    return {"loss": streamscale.evaluate(f"{run}/test", _trained(run, epochs=1)).log_loss}


if __name__ == "__main__":
    if answer := globals()[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps(answer))
