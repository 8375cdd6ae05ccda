"""Signals jobs at seeded random moments, and checks what each leaves behind.

    python scripts/chaos.py [--trials 200] [--seed 0]

A job must end, leave no process, publish all or nothing, and resume to the bytes of an unbroken
run with no temporary file left. Only the jobs that this script starts, and their workers, are
signalled. It needs POSIX signals.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

PATIENCE_SECONDS = 60
COMMANDS = {
    "run": "run ../in --test-fraction 0.2 --target y -o out",
    "fit": "fit ../in --method robust -o out.json",
    "train": "train ../in --target y --loss huber -o out.json",
    "overwrite": "transform ../in --scaler ../old/scaler.json -o out --overwrite",
    "one file": "transform ../in --scaler ../old/scaler.json -o out.parquet",
    "from CSV": "transform ../in.csv --scaler ../old/scaler.json -o out --scratch tmp",
    "predict": "predict ../in --model ../old/model.json -o out.csv",
    "split": "split ../in --test-fraction 0.3 -o out",
    "encode": "run ../in --encode b=onehot --test-fraction 0.2 --target y -o out",
    "groups": "run ../in --by b --flag-missing a -o out",
}
# Code that makes a small job choose this executor, its options, and its weight in the draw.
EXECUTORS = {
    "threads": ("job._FORKED_INPUT = (1e18, 1e18)", "", 5),
    "forked": ("job._FORKED_INPUT = (0, 0)", "", 8),
    "spawned": ("job._SPAWNED_INPUT = (0, 0); del os.fork", "", 5),
    "dask": ("import distributed", "--scheduler local", 2),
}
SIGNALS = (signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The clock starts after the imports, which would otherwise take most of the signals.
LAUNCH = """
import os, streamscale.pipeline.jobs.run
from streamscale.cli.main import main
from streamscale.pipeline import job
{}
print(flush=True)
main()
"""

Files = dict[str, bytes]


class Trial(NamedTuple):
    command: str
    executor: str
    victim: str
    sent: signal.Signals
    twice: bool
    moment: float  # as a fraction of an unbroken run


def make_inputs(root: Path) -> None:
    rng = np.random.default_rng(0)
    (root / "in").mkdir()
    for number in range(12):
        a, b = rng.normal(size=20_000), rng.integers(0, 99, 20_000)
        table = pa.table({"a": a, "b": b, "y": a + b + rng.normal(size=len(a))})
        pq.write_table(table, root / f"in/{number}.parquet")
    pyarrow.csv.write_csv(table, root / "in.csv")
    command = [sys.executable, "-m", "streamscale", "run", "in/0.parquet", "--target", "y"]
    subprocess.run([*command, "-o", "old", "-q"], cwd=root, check=True, capture_output=True)


def new_folder(root: Path, command: str) -> Path:
    folder = root / "trial"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "tmp").mkdir(parents=True)
    if command == "overwrite":
        shutil.copytree(root / "old/train", folder / "out")
    return folder


def output_in(folder: Path) -> Files:
    found = [*folder.glob("out*"), *folder.glob("out/**/*")]
    return {str(path.relative_to(folder)): path.read_bytes() for path in found if path.is_file()}


def start(folder: Path, command: str, executor: str, *more: str) -> subprocess.Popen[bytes]:
    setup, options, _ = EXECUTORS[executor]
    arguments = [*COMMANDS[command].split(), *options.split(), "--workers", "2", "-q", *more]
    job = subprocess.Popen(
        [sys.executable, "-c", LAUNCH.format(setup), *arguments],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    job.stdout.readline()
    return job


def workers_of(job: subprocess.Popen[bytes]) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(job.pid).children(recursive=True)
    return []


def strike(job: subprocess.Popen[bytes], trial: Trial, workers: list[psutil.Process]) -> bool:
    """Whether there was still someone to signal."""
    if job.poll() is not None or (trial.victim == "worker" and not workers):
        return False
    with suppress(ProcessLookupError, psutil.NoSuchProcess):
        if trial.victim == "worker":
            workers[int(trial.moment * 1000) % len(workers)].send_signal(trial.sent)
        else:  # the job is not yet reaped, so the id is still that of its process and group
            (os.killpg if trial.victim == "group" else os.kill)(job.pid, trial.sent)
        return True
    return False


def finish(job: subprocess.Popen[bytes], workers: list[psutil.Process]) -> tuple[str | None, str]:
    """The fault, if any, and standard error. That stays open while any worker lives."""
    try:
        return None, job.communicate(timeout=PATIENCE_SECONDS)[1].decode()
    except subprocess.TimeoutExpired:
        fault = "hung" if job.poll() is None else "left a process"
        for worker in workers + (workers_of(job) if job.poll() is None else []):
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        job.kill()
        job.wait()
        return fault, ""


def attempt(root: Path, trial: Trial, seconds: float, expected: Files) -> tuple[str, list[str]]:
    """How the job ended, and its faults."""
    folder = new_folder(root, trial.command)
    before = output_in(folder)
    job = start(folder, trial.command, trial.executor)
    time.sleep(trial.moment * seconds)
    workers = workers_of(job)
    was_struck = strike(job, trial, workers)
    if trial.twice:
        time.sleep(0.03)
        strike(job, trial, workers)
    fault, errors = finish(job, workers)
    found = output_in(folder)
    resumed = start(folder, trial.command, "threads", "--resume")
    later_fault, later_errors = finish(resumed, [])
    left = [*folder.glob(".*"), *folder.glob("tmp/streamscale*")]
    faults = {
        fault or later_fault: fault or later_fault,
        "printed a traceback": "Traceback" in errors,
        "published a partial result": found != expected and (found != before or not job.returncode),
        "resumed wrongly": resumed.returncode or output_in(folder) != expected,
        "left files": left,
    }
    names = [name for name, happened in faults.items() if happened]
    if names:
        print(trial, names, left, errors, later_errors, sep="\n  ", flush=True)
    return f"status {job.returncode}" if was_struck else "no one to signal", names


def draw(rng: random.Random) -> Trial:
    [executor] = rng.choices(list(EXECUTORS), [weight for *_, weight in EXECUTORS.values()])
    victim = rng.choice(["parent", "group", "worker"][: 2 if executor == "threads" else 3])
    sent = rng.choice(SIGNALS if victim != "worker" else (signal.SIGKILL, signal.SIGTERM))
    return Trial(
        rng.choice(list(COMMANDS)), executor, victim, sent, rng.random() < 0.3, rng.random()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, endings, faults, kinds = random.Random(options.seed), Counter(), Counter(), Counter()
    seconds: dict[tuple[str, str], float] = {}
    expected: dict[str, Files] = {}
    with tempfile.TemporaryDirectory() as name:
        make_inputs(root := Path(name))
        while kinds.total() < 3 * options.trials:
            trial = draw(rng)
            if (case := (trial.command, trial.executor)) not in seconds:
                folder = new_folder(root, trial.command)
                job, began = start(folder, *case), time.monotonic()
                result, seconds[case] = finish(job, []), time.monotonic() - began
                output = output_in(folder)
                if job.returncode or output != expected.setdefault(trial.command, output):
                    sys.exit(f"An unbroken {case} failed, or gave other bytes: {result}")
            ending, names = attempt(root, trial, seconds[case], expected[trial.command])
            endings[ending] += 1
            faults.update(names)
            if ending != "no one to signal":  # such a trial is drawn again
                kinds.update([trial.executor, trial.victim, trial.sent.name])
    for title, counts in (("Signalled", kinds), ("Endings", endings), ("Faults", faults)):
        print(f"{title}:", ", ".join(f"{k} {n}" for k, n in sorted(counts.items())) or "none")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
