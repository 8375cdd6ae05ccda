"""The local executor ends cleanly, whatever dies and whenever."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from services import ending, script, wait_until
from support import leftovers, mixed_table, write

import streamscale
from streamscale import StreamscaleError
from streamscale.executors.local import LocalExecutor
from streamscale.executors.processes import SpawnedWorker
from streamscale.pipeline import job as jobs

FORKED = "import streamscale.pipeline.job as j; j._FORKED_INPUT = (0, 0)"
SPAWNED = "import streamscale.pipeline.job as j; j._SPAWNED_INPUT = (0, 0); del os.fork"
ENDLESS = "train in.parquet --target y --batch-size 1 --workers 2 -o model.json"


@pytest.fixture(autouse=True)
def data(in_own_folder):
    write("in.parquet", mixed_table(100_000))


def at_work(setup):
    job = script(setup, *ENDLESS.split())
    wait_until(lambda: list(Path().glob(".*/job.json")))
    return job


@pytest.mark.parametrize("setup", [FORKED, SPAWNED], ids=["forked", "spawned"])
def test_two_interrupts(setup):
    job = at_work(setup)
    for _ in range(2):
        os.killpg(job.pid, signal.SIGINT)
        time.sleep(0.03)
    assert ending(job) == (130, "Error: Interrupted.\n")
    assert not os.path.exists("model.json") and not leftovers()


@pytest.mark.parametrize("setup", [FORKED, SPAWNED], ids=["forked", "spawned"])
def test_workers_end_with_a_job_that_is_killed(setup):
    job = at_work(setup)
    assert psutil.Process(job.pid).children()
    job.kill()
    assert ending(job) == (-signal.SIGKILL, "")


def test_a_worker_killed_while_it_sends_its_result():
    dying = f"""
        {FORKED}
        from streamscale.executors import processes
        send, parent = processes._send, os.getpid()
        def half(pipe, message):
            if os.getpid() != parent:
                pipe.write(len(message).to_bytes(8) + message[:5])
                pipe.flush()
                os.kill(os.getpid(), signal.SIGKILL)
            send(pipe, message)
        processes._send = half
    """
    status, errors = ending(script(dying, *ENDLESS.split()))
    assert status == 1 and errors.startswith("Error: A worker process was killed")
    assert errors.count("\n") == 1 and not leftovers()


def test_too_few_file_descriptors_for_the_workers():
    job = script(
        FORKED,
        *["run", "in.parquet", "-o", "out", "--workers", 32, "--memory", "9GB"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    message = "Error: Cannot start 32 workers: Too many open files. Give fewer --workers.\n"
    assert ending(job) == (1, message) and not leftovers()


def test_a_spawned_worker_gives_results_and_errors_and_may_print():
    worker = SpawnedWorker()
    try:
        assert worker.call(eval, "print('noise', flush=True) or bytes(10**6)") == bytes(10**6)
        with pytest.raises(ValueError, match="invalid literal"):
            worker.call(int, "x")
        with pytest.raises(Exception, match="pickle"):
            worker.call(eval, "lambda: 0")
        with pytest.raises(StreamscaleError, match="was killed"):
            worker.call(os._exit, 1)
    finally:
        worker.kill()
        worker.wait()
        worker.close_pipes()


def test_a_large_job_beside_other_threads_uses_processes(monkeypatch):
    monkeypatch.setattr(jobs, "_SPAWNED_INPUT", (0, 0))
    finish, seen, done = jobs.Job.finish, [], threading.Event()

    def after_a_task_elsewhere(job):
        where = ["__import__('time').sleep(0.01) or __import__('os').getpid()"] * 4
        seen.extend(wait_until(lambda: set(job.executor.map(eval, where, "")) - {os.getpid()}))
        finish(job)

    monkeypatch.setattr(jobs.Job, "finish", after_a_task_elsewhere)
    threading.Thread(target=done.wait).start()
    try:
        streamscale.run("in.parquet", "out", workers=2)
    finally:
        done.set()
    assert seen and not any(map(psutil.pid_exists, seen))


@pytest.mark.parametrize("least_bytes", [0, 10**9], ids=["used", "unused"])
def test_a_first_job_spawns_one_worker_early_and_leaves_none(least_bytes):
    program = f"""
import os, sys, psutil, streamscale
from streamscale.executors import processes
del os.fork
start, early = processes.SpawnedWorker.__init__, []
def noted(worker):
    early.append("pyarrow" not in sys.modules)
    start(worker)
    from streamscale.pipeline import job
    job._SPAWNED_INPUT, job.resources.available_cores = ({least_bytes}, 256), lambda: 2
processes.SpawnedWorker.__init__ = noted
print(streamscale.fit("in.parquet").rows, early, psutil.Process().children())
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"100000 [True] []\n"


def test_tasks_run_here_if_no_interpreter_starts(monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    with closing(LocalExecutor(3, processes=True, may_fork=False)) as executor:
        assert list(executor.map(int, "123456", "")) == [1, 2, 3, 4, 5, 6]


def test_an_executor_that_is_dropped_leaves_no_thread():
    before = set(threading.enumerate())
    assert LocalExecutor(2, processes=False).call(int, "7", "") == 7
    wait_until(lambda: set(threading.enumerate()) <= before)
