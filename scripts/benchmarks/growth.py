"""How streamscale's time and memory grow with the input and with the workers."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import pyarrow as pa

import streamscale
from benchmarks import workloads as w
from benchmarks.cases import STREAMSCALE, Cases, python
from benchmarks.measuring import Run, clear, run

DIMENSIONS: dict[str, tuple[int, Callable[[Path, int], None]]] = {
    "rows": (6 * w.M, lambda to, count: w.write(to, w.groups(w.business_rows, count))),
    "files of 3,000 rows": (300, lambda to, count: w.write_files(to, count, 3000)),
    "row groups of 1,000 rows": (
        1000,
        lambda to, count: w.write(to, w.groups(w.business_rows, 1000 * count), 1000),
    ),
    "columns of 20,000 rows": (1000, lambda to, count: w.write(to, [w.wide_rows(20_000, count)])),
}


def cell(seconds: float, watched: Run) -> str:
    return f"{seconds:.2f} s, {watched.peak_bytes / 1e6:,.0f} MB"


def measured(command: list[Any], out: Path, runs: int) -> tuple[float, str]:
    watched = run(command, out, watch_memory=True)
    seconds = median(run(command, out).seconds for _ in range(runs))
    clear(out)
    return seconds, cell(seconds, watched)


def tenfold(cases: Cases, runs: int) -> Iterator[str]:
    yield "| Growing | Count | Once | Ten times |\n|---|---|---|---|"
    for name, (count, make) in DIMENSIONS.items():
        cells = []
        for size in (count, 10 * count):
            data = w.generate(
                cases.root,
                f"{size}-{name[:4].strip()}",
                lambda to, size=size, make=make: make(to, size),
            )
            cells.append(measured([*STREAMSCALE, "run", data, "-o", cases.out], cases.out, runs)[1])
        yield f"| {name} | {count:,} | {' | '.join(cells)} |"


def many_levels(cases: Cases, runs: int) -> Iterator[str]:
    """Memory for ten copies of clicks, each job run once; and the load of a long vocabulary."""
    yield "| Job on clicks | Once | Ten times the rows |\n|---|---|---|"
    training = ["--target", "click", "--loss", "logistic", "--epochs", 2, "--scaler"]
    for name, folder, command in (
        ("encode", cases.data("clicks"), ["run", "--encode", "ordinal", "--exclude", "click"]),
        ("two epochs", cases.clicks / "train", ["train", *training, cases.clicks / "scaler.json"]),
    ):
        cells, out = [], f"{cases.out}.json" if "train" in command else cases.out
        for count in (1, 10):
            with copies(folder, count, cases.root) as data:
                done = run([*STREAMSCALE, *command, data, "-q", "-o", out], cases.out, True)
            cells.append(cell(done.seconds, done))
        yield f"| {name} | {' | '.join(cells)} |"
    names = pa.table({"name": [f"customer {number}" for number in range(w.M)]})
    scaler = cases.root / "million-levels.json"
    streamscale.fit(names, encode="name=ordinal", max_categories=w.M).save(scaler)
    load = [sys.executable, "-c", f"import streamscale; streamscale.Scaler.load({str(scaler)!r})"]
    yield f"\nA process that loads a million levels: {measured(load, cases.out, runs)[1]}."
    scaler.unlink()


@contextmanager
def copies(folder: Path, count: int, root: Path) -> Iterator[Path]:
    """A temporary folder with each of the folder's Parquet files so many times."""
    with TemporaryDirectory(dir=root) as to:
        for number, path in enumerate(sorted(folder.glob("*.parquet")) * count):
            shutil.copy(path, f"{to}/{number}.parquet")
        yield Path(to)


def partitions(cases: Cases, runs: int) -> Iterator[str]:
    yield "| Partitions on Dask | Time, client's memory | Client's CPU time |\n|---|---|---|"
    scheduler = cases.start_cluster()
    for count in (1000, 10_000):
        data = w.generate(
            cases.root, f"{count}-parts", lambda to, count=count: w.write_files(to, count, 100)
        )
        command = python("streamscale_partitions", data, cases.out, scheduler)
        done = run(command, cases.out, watch_memory=True)
        yield f"| {count:,} | {cell(done.seconds, done)} | {done.answer['client']:.2f} s |"
    clear(cases.out)
    cases.close()


def workers(cases: Cases, runs: int) -> Iterator[str]:
    yield "| Workload | One worker | Two | Speed-up | Without start-up |\n|---|---|---|---|---|"
    start = measured(
        [*STREAMSCALE, "run", cases.data("1k-rows"), "-o", cases.out], cases.out, runs
    )[0]
    for name in ("business", "dense", "wide", "foreign", "small", "csv"):
        command = [*STREAMSCALE, "run", cases.data(name), "-o", cases.out, "--workers"]
        (one, first), (two, second) = (
            measured([*command, count], cases.out, runs) for count in (1, 2)
        )
        net = (one - start) / (two - start)
        yield f"| {name} | {first} | {second} | {one / two:.2f}× | {net:.2f}× |"


def gil(cases: Cases, runs: int) -> Iterator[str]:
    """py-spy's samples that hold the GIL, over all that are running, with one worker."""
    yield "| Workload | Share of time that holds the GIL |\n|---|---|"
    spy, record = Path(sys.executable).with_name("py-spy"), cases.root / "samples.txt"

    def samples(name: str, *options: str) -> int:
        ours = [*STREAMSCALE, "run", cases.data(name), "-o", cases.out, "--workers", 1, "-q"]
        with suppress(RuntimeError):  # py-spy may miss its child's exit, and say so by its status
            run(
                [spy, "record", "-r", 250, "-f", "raw", "-o", record, *options, "--", *ours],
                cases.out,
            )
        lines = [line for line in record.read_text().splitlines() if "_find_and_load" not in line]
        record.unlink()
        return sum(int(line.rpartition(" ")[2]) for line in lines)

    for name in ("business", "dense", "small", "csv"):
        yield f"| {name} | {samples(name, '--gil') / samples(name):.0%} |"
    clear(cases.out)


def start_up(cases: Cases, runs: int) -> Iterator[str]:
    yield "| Command | Time and memory |\n|---|---|"
    for name, command in {
        "`import pyarrow.parquet`": [sys.executable, "-c", "import pyarrow.parquet"],
        "`--help`": [*STREAMSCALE, "--help"],
        "`run` on 1,000 rows": [*STREAMSCALE, "run", cases.data("1k-rows"), "-o", cases.out],
        "the same with `--target`": [
            *STREAMSCALE,
            "run",
            cases.data("1k-rows"),
            "--target",
            "total",
            "-o",
            cases.out,
        ],
    }.items():
        yield f"| {name} | {measured(command, cases.out, 3 * runs)[1]} |"


def beyond_memory(cases: Cases, runs: int) -> Iterator[str]:
    """Copies of dense, a tenth more than the memory holds. They are deleted afterwards."""
    [source] = cases.data("dense").glob("*.parquet")
    count = int(1.1 * psutil.virtual_memory().total / source.stat().st_size) + 1
    size = count * source.stat().st_size
    if shutil.disk_usage(cases.root).free < 2.1 * size:
        yield f"Skipped: it needs {2.1 * size / 1e9:.0f} GB of free disk."
        return
    with copies(source.parent, count, cases.root) as data:
        done = run([*STREAMSCALE, "run", data, "-o", cases.out, "--json"], cases.out, True)
    clear(cases.out)
    yield f"{size / 1e9:.1f} GB, {done.answer['rows']:,} rows: {cell(done.seconds, done)}."


def growth_tables(cases: Cases, only: list[str], runs: int) -> Iterator[str]:
    for table in (start_up, workers, gil, tenfold, many_levels, partitions, beyond_memory):
        name = table.__name__.replace("_", "-")
        if not only or name in only:
            yield f"\n## {name}\n"
            yield from table(cases, runs)
