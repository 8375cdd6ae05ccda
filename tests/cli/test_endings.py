"""However a command ends, it says so in a line or two, with the right exit status."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import COMMAND, leftovers, process, write

# A job that waits to be interrupted once its output is staged, and whose clean-up takes a while.
WAITING = """
import sys, time
from streamscale.cli.main import main
from streamscale.pipeline.job import Job

def finish(job, seconds=float(sys.argv.pop())):
    try:
        print("staged", flush=True)
        for _ in range(600):  # as a job waits: a signal may fail to end a single long sleep
            time.sleep(0.1)
    finally:
        time.sleep(seconds)

Job.finish = finish
main()
"""


def interrupted(name, pause, cleaning):
    command = [sys.executable, "-c", WAITING, "fit", write("in.parquet", {"x": [1, 2]})]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def take_signal():  # the tests may run in the background, or under nohup
        signal.signal(getattr(signal, name), signal.SIG_DFL)

    command += ["-o", "s.json", str(cleaning)]
    with subprocess.Popen(command, preexec_fn=take_signal, **pipes) as job:
        job.stdout.readline()
        job.send_signal(getattr(signal, name))
        time.sleep(pause)
        job.send_signal(getattr(signal, name))
        said = job.communicate(timeout=30)[1].strip()
    assert job.returncode == 130 and not Path("s.json").exists()
    return said


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_that_comes_twice_lets_the_job_clean_up(name):
    assert interrupted(name, pause=0.05, cleaning=0.2).endswith("Error: Interrupted.")
    assert leftovers() == []


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_a_later_ctrl_c_ends_a_clean_up_that_hangs():
    said = interrupted("SIGINT", pause=1.5, cleaning=60)
    assert said == "Error: Interrupted again. Temporary files may remain."


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "command", ["--help", "describe in.parquet", "transform in.parquet --scaler s.json -o -"]
)
def test_a_full_standard_output(cli, command):
    cli("fit", write("in.parquet", {"x": [1, 2]}), "-o", "s.json")
    with open("/dev/full", "w") as full:
        result = subprocess.run([*COMMAND, *command.split()], stdout=full, stderr=subprocess.PIPE)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and b"No space left" in line


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode names")
def test_a_path_that_is_not_utf_8():
    name = os.fsdecode(b"caf\xe9.parquet")
    result = process("describe", name)
    assert (result.returncode, result.stderr) == (1, "Error: caf\\xe9.parquet does not exist.\n")
    os.rename(write("in.parquet", {"x": [1, 2]}), name)
    result = process("describe", name)  # pyarrow may refuse the name
    assert (result.returncode, len(result.stderr.splitlines())) in [(0, 0), (1, 1)]


def test_standard_output_in_an_encoding_that_lacks_a_character(cli):
    cli("fit", write("in.parquet", {"σ": [1, 2]}), "-o", "s.json")
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "\\u03c3" in process("describe", "s.json", env=env).stdout
    assert '"σ"' in process("export", "s.json", "--table", "t", env=env, encoding="utf-8").stdout
