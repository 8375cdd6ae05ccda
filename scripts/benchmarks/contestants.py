"""What is timed, apart from streamscale's command line: the peers, the floors and Python calls.

    python -m benchmarks.contestants FUNCTION ARGUMENT...

Each imports only what it needs, and may print a JSON object. Its "values" are checked against
streamscale's, and its "seconds", if given, count in place of the whole process's time.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from glob import glob
from typing import Any

Answer = dict[str, Any] | None
QUARTILES = [0.25, 0.5, 0.75]


def files(folder: str) -> list[str]:
    return sorted(glob(f"{folder}/*.parquet") + glob(f"{folder}/*.csv"))


def stored(path: str) -> Any:
    with open(path) as file:
        return json.load(file)


def maps_of(scaler: dict[str, Any]) -> dict[str, tuple[float, float]]:
    return {n: (c["map"]["centre"], c["map"]["divisor"]) for n, c in scaler["columns"].items()}


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median time. Each result is freed first, so that the next can reuse its memory."""
    result, times = work(), []
    for _ in range(repeats):
        del result
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2], result


# Polars


def scan(folder: str) -> tuple[Any, Any, list[str]]:
    import polars as pl

    paths = files(folder)
    frame = pl.scan_csv(paths) if paths[0].endswith("csv") else pl.scan_parquet(paths)
    return pl, frame, [name for name, kind in frame.collect_schema().items() if kind.is_numeric()]


def polars_statistics(frame: Any, columns: Any, *statistics: str) -> list[tuple[float, ...]]:
    """For each column, these statistics."""
    selected = [getattr(columns, name)().name.prefix(name) for name in statistics]
    row = frame.select(selected).collect(engine="streaming").row(0)
    width = len(row) // len(statistics)
    return [row[index::width] for index in range(width)]


def codec_options(codec: str) -> dict[str, Any]:
    """The level is the one that streamscale uses."""
    return {"compression": codec, "compression_level": {"zstd": 1, "gzip": 3}.get(codec)}


def polars_run(folder: str, out: str, codec: str = "snappy", method: str = "standard") -> None:
    pl, frame, names = scan(folder)
    if method == "read once":
        frame = frame.collect(engine="streaming").lazy()
    if method == "minmax":
        maps = [
            (low, high - low) for low, high in polars_statistics(frame, pl.col(names), "min", "max")
        ]
    else:
        maps = polars_statistics(frame, pl.col(names), "mean", "std")
    scaled = [
        (pl.col(name) - centre) / divisor
        for name, (centre, divisor) in zip(names, maps, strict=True)
    ]
    frame.with_columns(scaled).sink_parquet(f"{out}.parquet", **codec_options(codec))


def polars_fit(folder: str) -> Answer:
    pl, frame, names = scan(folder)
    return {"values": polars_statistics(frame, pl.col(names), "mean", "std", "min", "max")}


def polars_quantiles(folder: str) -> Answer:
    pl, frame, names = scan(folder)
    return {
        "values": frame.select(pl.col(names).quantile(QUARTILES, "linear"))
        .collect(engine="streaming")
        .row(0)
    }


def polars_transform(folder: str, scaler: str, out: str, suffix: str = "parquet") -> None:
    pl, frame, _ = scan(folder)
    frame = frame.with_columns((pl.col(n) - c) / d for n, (c, d) in maps_of(stored(scaler)).items())
    frame.sink_csv(f"{out}.csv") if suffix == "csv" else frame.sink_parquet(
        f"{out}.parquet", compression="snappy"
    )


def polars_inverse(folder: str, scaler: str, out: str) -> None:
    pl, frame, _ = scan(folder)
    kinds = {name: column["raw_type"] for name, column in stored(scaler)["columns"].items()}
    raw = {n: pl.col(n) * d + c for n, (c, d) in maps_of(stored(scaler)).items()}
    typed = [
        x.round().cast(getattr(pl, kinds[n].title())) if "int" in kinds[n] else x
        for n, x in raw.items()
    ]
    frame.with_columns(typed).sink_parquet(f"{out}.parquet", compression="snappy")


def polars_split(folder: str, out: str, codec: str = "snappy", scale: str = "") -> None:
    pl, frame, names = scan(folder)
    frame = frame.with_row_index("row")
    is_test = pl.col("row").hash() % 5 == 0
    if scale:
        maps = polars_statistics(frame.filter(~is_test), pl.col(names), "mean", "std")
        frame = frame.with_columns(
            (pl.col(name) - mean) / std for name, (mean, std) in zip(names, maps, strict=True)
        )
    sinks = [
        frame.filter(rows)
        .drop("row")
        .sink_parquet(f"{out}/{side}/0.parquet", **codec_options(codec), mkdir=True, lazy=True)
        for side, rows in (("train", ~is_test), ("test", is_test))
    ]
    pl.collect_all(sinks, engine="streaming")


def polars_drift(folder: str, scaler: str) -> Answer:
    pl, frame, _ = scan(folder)
    measures = []
    for name, column in stored(scaler)["columns"].items():
        x, (centre, std), old = pl.col(name), maps_of(stored(scaler))[name], column["moments"]
        measures += [
            (x.mean() - centre) / std,
            x.std() / std,
            (~x.is_between(old["min"], old["max"])).mean(),
            x.null_count(),
        ]
    row = (
        frame.select(m.alias(str(i)) for i, m in enumerate(measures))
        .collect(engine="streaming")
        .row(0)
    )
    return {"values": [row[start : start + 3] for start in range(0, len(row), 4)]}


def polars_prediction(pl: Any, path: str) -> Any:
    model = stored(path)
    means = maps_of(model["scaler"])
    return (
        pl.sum_horizontal(
            pl.col(n).fill_null(means[n][0]) * w for n, w in model["coefficients"].items()
        )
        + model["intercept"]
    )


def polars_predict(folder: str, model: str, out: str) -> None:
    pl, frame, _ = scan(folder)
    frame.select(prediction=polars_prediction(pl, model)).sink_parquet(
        f"{out}.parquet", compression="snappy"
    )


def polars_evaluate(folder: str, model: str) -> Answer:
    pl, frame, _ = scan(folder)
    errors = frame.select("y", error=polars_prediction(pl, model) - pl.col("y"))
    mse, error = (pl.col("error") ** 2).mean(), pl.col("error")
    metrics = errors.select(mse=mse, mae=error.abs().mean(), r2=1 - mse / pl.col("y").var(ddof=0))
    return {"values": metrics.collect(engine="streaming").row(0)}


# DuckDB


def duckdb_source(folder: str) -> tuple[Any, str, list[str]]:
    import duckdb

    connection = duckdb.connect()
    source = f"'{folder}/*.parquet'"
    if files(folder)[0].endswith("csv"):
        source = f"read_csv('{folder}/*.csv', types={{'time': 'VARCHAR'}})"
    described = connection.sql(f"DESCRIBE FROM {source}").fetchall()
    return (
        connection,
        source,
        [n for n, kind, *_ in described if kind in ("BIGINT", "INTEGER", "DOUBLE", "FLOAT")],
    )


def duckdb_run(folder: str, out: str, codec: str = "snappy") -> None:
    connection, source, names = duckdb_source(folder)
    row = connection.sql(
        f"SELECT {', '.join(f'avg({n}), stddev({n})' for n in names)} FROM {source}"
    ).fetchall()[0]
    scaled = [
        f"({n} - {row[2 * i]:.17e}) / {row[2 * i + 1]:.17e} AS {n}" for i, n in enumerate(names)
    ]
    connection.sql(
        f"COPY (SELECT * REPLACE ({', '.join(scaled)}) FROM {source}) TO '{out}.parquet' "
        f"(COMPRESSION {codec}{', COMPRESSION_LEVEL 1' * (codec == 'zstd')})"
    )


def duckdb_quantiles(folder: str) -> Answer:
    connection, source, names = duckdb_source(folder)
    return {
        "values": connection.sql(
            f"SELECT {', '.join(f'quantile_cont({n}, {QUARTILES})' for n in names)} FROM {source}"
        ).fetchall()[0]
    }


# dask-ml


def dask_ml_run(folder: str, out: str, codec: str = "snappy", scheduler: str | None = None) -> None:
    import dask.dataframe as dd
    from dask_ml.preprocessing import StandardScaler

    if scheduler:
        from distributed import Client

        Client(scheduler)
    frame = dd.read_parquet(folder, split_row_groups=True)
    names = list(frame.select_dtypes("number").columns)
    frame[names] = StandardScaler().fit_transform(frame[names])
    frame.to_parquet(out, compression=codec, write_index=False)


def dask_ml_train(folder: str, scaler: str) -> Answer:
    import dask.dataframe as dd
    import numpy as np
    from dask_ml.linear_model import LinearRegression

    maps, frame = maps_of(stored(scaler)), dd.read_parquet(folder, split_row_groups=True)
    centres, divisors = np.array(list(maps.values())).T
    table = frame.to_dask_array(lengths=True).persist()
    model = LinearRegression(solver="lbfgs", C=1e9, tol=1e-3).fit(
        (table[:, :-1] - centres) / divisors, table[:, -1]
    )
    return {"theta": [*model.coef_, model.intercept_]}


# scikit-learn, over pyarrow


def record_batches(folder: str, names: list[str] | None = None) -> Iterator[Any]:
    import pyarrow.parquet as pq

    for path in files(folder):
        yield from pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20).iter_batches(
            1 << 16, columns=names
        )


def numeric_names(batch: Any) -> list[str]:
    return [
        field.name
        for field in batch.schema
        if str(field.type).startswith(("int", "float", "double"))
    ]


def as_matrix(batch: Any, names: list[str]) -> Any:
    return batch.select(names).to_tensor(null_to_nan=True, row_major=False).to_numpy()


def sklearn_run(folder: str, out: str, codec: str = "snappy", method: str = "standard") -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from sklearn import preprocessing

    names = numeric_names(next(record_batches(folder)))
    if method == "standard":
        scaler = preprocessing.StandardScaler()
        for batch in record_batches(folder, names):
            scaler.partial_fit(as_matrix(batch, names))
    else:  # these have no partial_fit
        whole = np.concatenate([as_matrix(batch, names) for batch in record_batches(folder, names)])
        scaler = (
            preprocessing.PowerTransformer()
            if method == "power"
            else preprocessing.QuantileTransformer(random_state=0)
        )
        scaler.fit(whole)
    writer = None
    for batch in record_batches(folder):
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns |= {
            n: pa.array(x, from_pandas=True)
            for n, x in zip(names, scaler.transform(as_matrix(batch, names)).T, strict=True)
        }
        table = pa.table(columns)
        writer = writer or pq.ParquetWriter(
            f"{out}.parquet", table.schema, compression=codec, use_dictionary="city" in columns
        )
        writer.write_table(table)
    writer.close()


def scaled_batches(folder: str, scaler: str, target: str = "y") -> Iterator[tuple[Any, Any]]:
    import numpy as np

    maps = maps_of(stored(scaler))
    centres, divisors = np.array(list(maps.values())).T
    for batch in record_batches(folder):
        features = batch.select(list(maps)).to_tensor().to_numpy()
        kind = features.dtype  # float32 stays float32
        yield (features - centres.astype(kind)) / divisors.astype(kind), batch[target].to_numpy()


def sklearn_train(folder: str, scaler: str, target: str) -> Answer:
    from sklearn.linear_model import SGDRegressor

    model = SGDRegressor(penalty=None, shuffle=False)
    for features, values in scaled_batches(folder, scaler, target):
        model.partial_fit(features, values)
    return {"theta": [*model.coef_.tolist(), *model.intercept_.tolist()]}


def vowpal_train(cache: str, width: str) -> Answer:
    """From its own binary cache of the scaled rows, the making of which is not timed."""
    from vowpalwabbit import Workspace

    model = Workspace(f"--cache_file {cache} --quiet --min_prediction -1e9 --max_prediction 1e9")
    model.run_parser()
    return {
        "theta": [
            *(model.get_weight_from_name(str(i)) for i in range(int(width))),
            model.get_weight(116060),
        ]
    }


def vowpal_cache(folder: str, scaler: str, cache: str) -> None:
    import os

    from vowpalwabbit import Workspace

    pl, frame, _ = scan(folder)
    terms = [
        pl.format(f"{i}:{{}}", ((pl.col(n) - c) / d).cast(pl.Float32))
        for i, (n, (c, d)) in enumerate(maps_of(stored(scaler)).items())
    ]
    lines = frame.select(
        pl.concat_str([pl.col("y").cast(pl.Float32), pl.lit("|"), *terms], separator=" ")
    )
    lines.sink_csv(f"{cache}.txt", include_header=False, quote_style="never")
    Workspace(f"-d {cache}.txt --cache_file {cache} --quiet").finish()
    os.remove(f"{cache}.txt")


def pyarrow_batches(folder: str, scaler: str) -> Answer:
    import numpy as np

    rng, total = np.random.default_rng(0), 0.0
    for features, target in scaled_batches(folder, scaler):
        order = rng.permutation(len(target))
        features, target = features.astype("f4")[order], target.astype("f4")[order]
        total += sum(float(target[at : at + 1024].sum()) for at in range(0, len(features), 1024))
    return {"values": [total]}


# Floors


def floor_decode(folder: str) -> None:
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow.parquet as pq

    def decode(group: int) -> None:
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
        for name in names:
            for _ in file.iter_batches(1 << 16, [group], [name], use_threads=False):
                pass

    [path] = files(folder)
    names = numeric_names(next(pq.ParquetFile(path).iter_batches(1)))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(decode, range(pq.read_metadata(path).num_row_groups)))


# In memory: only the call itself is timed


def in_memory(library: str, kind: str, folder: str, rows: str) -> Answer:
    """Fit and transform; or, for one row, transform alone."""
    import numpy as np
    import pyarrow.parquet as pq

    table = pq.ParquetFile(files(folder)[0]).read_row_groups([0, 1])
    if kind == "polars":
        import polars as pl

        data = pl.DataFrame(table).rechunk()
    else:
        data = (
            table.to_pandas()
            if kind == "pandas"
            else np.ascontiguousarray(table.to_pandas())
            if kind == "numpy"
            else table
        )
    if library == "streamscale":
        import streamscale

        def fit(data: Any) -> Callable[[Any], Any]:
            return streamscale.fit(data).transform
    elif library == "polars":

        def fit(data: Any) -> Callable[[Any], Any]:
            import polars as pl

            frame = pl.DataFrame(data, schema=table.column_names if kind == "numpy" else None)
            maps = zip(
                frame.columns, polars_statistics(frame.lazy(), pl.all(), "mean", "std"), strict=True
            )
            scaled = [(pl.col(name) - centre) / divisor for name, (centre, divisor) in maps]
            back = {"arrow": pl.DataFrame.to_arrow, "polars": lambda own: own}[kind]
            return lambda own: back(pl.DataFrame(own).select(scaled))
    else:
        from sklearn.preprocessing import StandardScaler

        def fit(data: Any) -> Callable[[Any], Any]:
            return (
                StandardScaler()
                .set_output(transform="pandas" if kind == "pandas" else "default")
                .fit(data)
                .transform
            )

    if rows == "1":
        transform, row = fit(data), data[:1]
        seconds, result = timed(lambda: transform(row), 200)
    else:
        seconds, result = timed(lambda: fit(data)(data), 7)
    return {"seconds": seconds, "values": np.asarray(result[:1]).astype(float).ravel().tolist()}


def streamscale_batches(folder: str, scaler: str) -> Answer:
    import streamscale

    batches = streamscale.batches(folder, scaler, target="y", shuffle=True)
    return {"values": [sum(float(target.sum()) for _, target in batches)]}


def streamscale_run(folder: str, out: str, host: str) -> None:
    """Through the Python function. A notebook has other threads, so it cannot safely fork."""
    import os
    import threading

    import streamscale

    if host == "notebook":
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    streamscale.run(folder, out)
    if host == "notebook":  # whose interpreter is not taken apart after a job; nor is the command's
        os._exit(0)


def streamscale_partitions(folder: str, out: str, scheduler: str) -> Answer:
    """Each small file is made a task of its own, as a large one would be."""
    import streamscale
    from streamscale.core.tuning import tuned

    with tuned(piece_values=1, part_bytes=(1, 1)):
        streamscale.run(folder, out, scheduler=scheduler)
    return {"client": time.process_time()}


if __name__ == "__main__":
    if answer := globals()[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps(answer))
