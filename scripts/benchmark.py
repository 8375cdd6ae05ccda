"""Run streamscale and its peers in turn, as whole processes, and print Markdown tables.

python scripts/benchmark.py                 everything
python scripts/benchmark.py main fit        these sections or rows
"""

import argparse
import compileall
import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from benchmarks.cases import Case, Cases
from benchmarks.growth import growth_tables
from benchmarks.measuring import SCRIPTS, Run, clear, run, table_files

OURS = "streamscale"
_LONG_SECONDS = 30
PACKAGES = "streamscale numpy pyarrow polars duckdb dask dask-ml scikit-learn vowpalwabbit"
HEAD = (
    "| Job | streamscale | Fastest peer | Ratio | Other peers | Floor |\n|---|---|---|---|---|---|"
)


def result_of(case: Case, who: str, done: Run, out: Path) -> Any:
    """What must agree between contestants; for training, the loss over the optimum."""
    if "loss" in done.answer:
        return done.answer["loss"]
    if case.loss and who == OURS:
        model = json.loads(out.with_suffix(".json").read_text())
        return case.loss([*model["weights"].values(), model["bias"]])
    if case.loss:
        return case.loss(done.answer["theta"])
    if case.values and who == OURS:
        return case.values(done.answer)
    return done.answer.get("values") or case.check(out)


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs" if seconds < 0.01 else f"{seconds:.2f} s"


def row(name: str, case: Case, out: Path, runs: int, with_peers: bool) -> str:
    commands = {OURS: case.ours} | (case.peers if with_peers else {})
    first, results, notes = {}, {}, {}
    for who, command in commands.items():  # warms the cache, and gives memory and results
        first[who] = done = run(command, out, watch_memory=True)
        has_loss = case.loss or "loss" in done.answer
        results[who] = result_of(case, who, done, out) if len(commands) > 1 or has_loss else 0
        size = sum(path.stat().st_size for path in table_files(out))
        notes[who] = [] if "seconds" in done.answer else [f"{done.peak_bytes / 1e6:,.0f} MB"]
        notes[who] += [f"wrote {size / 1e6:,.0f} MB"] * (size > 1e6)
        if has_loss:
            notes[who].append(f"J {results[who]:.5f}")
            if results[OURS] > 1.005 * (1 if case.loss else results[who]):
                notes[OURS].append(f"worse than {'the optimum' if case.loss else who}")
        elif who != OURS:
            tolerance, where = case.tolerance, f"{name}: {who}"
            np.testing.assert_allclose(
                results[who], results[OURS], tolerance, tolerance, True, where
            )
    peers = [who for who in commands if who != OURS]
    quickest = min((first[who].seconds for who in peers), default=0)
    # A peer that is far behind the others, or takes very long, is not worth timing again.
    timed = {
        who: command
        for who, command in commands.items()
        if who == OURS or first[who].seconds < min(1.5 * quickest, _LONG_SECONDS)
    }
    timed |= {"floor": case.floor} if case.floor else {}
    rounds = [{who: run(line, out).seconds for who, line in timed.items()} for _ in range(runs)]
    seconds = {who: done.seconds for who, done in first.items()} | {
        who: median(r[who] for r in rounds) for who in timed
    }
    clear(out)

    def cell(who: str) -> str:
        return ", ".join([duration(seconds[who]), *notes[who]])

    best, *others = sorted(peers, key=seconds.__getitem__) or [None]
    versus = (
        [f"{best} {cell(best)}", f"**{seconds[best] / seconds[OURS]:.1f}×**"] if best else ["", ""]
    )
    rest = "; ".join(
        f"{who} {duration(seconds[who])}" + "".join(f", {n}" for n in notes[who] if n[0] == "J")
        for who in others
    )
    return (
        "| "
        + " | ".join(
            [name, cell(OURS), *versus, rest, duration(seconds["floor"]) if case.floor else ""]
        )
        + " |"
    )


def machine() -> str:
    models = [
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line
    ]
    processor = models[0].partition(": ")[2] if models else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    memory = psutil.virtual_memory().total / 2**30
    hardware = f"{os.cpu_count()} cores ({processor}), {memory:.0f} GiB, {platform.system()}"
    return f"{hardware}; Python {platform.python_version()}, {versions}."


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="*", help="sections or rows")
    parser.add_argument(
        "--data", type=Path, default=Path("benchmark-data"), help="where inputs are kept"
    )
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each contestant")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    # An installed package has its bytecode, as the peers do; a checkout may not.
    compileall.compile_dir(SCRIPTS.parent / "streamscale", quiet=1)
    print(machine(), flush=True)
    with Cases(options.data.resolve()) as cases:
        shown, failures = None, []
        for section, name, make in cases.all():
            if options.only and not {section, name} & set(options.only):
                continue
            if section != shown:
                print(f"\n## {(shown := section)}\n\n{HEAD}")
            try:
                print(row(name, make(), cases.out, options.runs, not options.no_peers), flush=True)
            except (RuntimeError, AssertionError) as error:  # the other rows are still of use
                failures.append(f"{name}: {error}")
                print(f"| {name} | failed | | | | |", flush=True)
            cases.close()  # an idle cluster still takes processor time
        for table in growth_tables(cases, options.only, options.runs):
            print(table, flush=True)
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
