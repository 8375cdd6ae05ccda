"""The `streamscale` command, and how it ends: with a line or two and an exit status."""

import gc
import io
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import click

from streamscale.cli.commands import COMMANDS
from streamscale.cli.console import alert
from streamscale.core.errors import StreamscaleError, UsageError
from streamscale.core.version import __version__

_INTERRUPTED = 130


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, args: Sequence[str] | None = None, *rest: Any, **settings: Any) -> NoReturn:
        settings["standalone_mode"] = False  # click then leaves its errors to us
        try:
            sys.exit(super().main(args, *rest, **settings))
        except click.ClickException as error:
            error.show(shown := io.StringIO())
            click.echo(_without_credentials(shown.getvalue(), args or sys.argv), err=True, nl=False)
            sys.exit(error.exit_code)
        except StreamscaleError as error:
            _fail(error.args[0], 2 if isinstance(error, UsageError) else 1)
        except MemoryError:
            _fail("Out of memory. Give --memory or fewer --workers.")
        except (click.Abort, KeyboardInterrupt):
            _fail("Interrupted.", _INTERRUPTED)
        except UnicodeEncodeError:
            _fail("A path or a name is not valid UTF-8. Rename it.")
        except OSError as error:  # a job reports its files itself, so this is standard output
            _fail(f"A read or write failed: {error.strerror or error}.")


def _fail(message: str, status: int = 1) -> NoReturn:
    with suppress(OSError):  # after a hang-up there is no terminal
        alert("Error:", "red", message)
    sys.exit(status)


def _without_credentials(text: str, args: Sequence[str]) -> str:
    """Hide each argument that could hold a login or a signed query: click's errors quote them."""
    values = [re.sub(r"^--[\w-]+=|^-o", "", arg) for arg in args if re.search(r"@|:/.*\?", arg)]
    for value in sorted(filter(None, values), key=len, reverse=True):
        text = text.replace(repr(value)[1:-1], "***").replace(value, "***")
    return text


@click.group(
    "streamscale",
    cls=_Program,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="streamscale")
def cli() -> None:
    """Normalize tables too large for memory, and train linear models on them.

    \b
    Example:
      streamscale run train/ --test test/ --target price --report -o out
    """


def _catch_signals() -> None:
    """The first signal unwinds the job, which cleans up. A later one ends it at once."""
    parent, times = os.getpid(), []

    def interrupt(*_: object) -> None:
        if os.getpid() != parent:  # a forked worker leaves the clean-up to its parent
            os._exit(_INTERRUPTED)
        times.append(time.monotonic())
        if len(times) == 1:
            raise KeyboardInterrupt
        # Shells and `timeout` send a signal twice, which is no reason to skip the clean-up.
        if times[-1] - times[0] > 1:
            os.write(2, b"Error: Interrupted again. Temporary files may remain.\n")
            os._exit(_INTERRUPTED)

    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(number := getattr(signal, name)) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)


def main() -> None:
    """The entry point."""
    _catch_signals()
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a σ
        sys.stdout.reconfigure(errors="backslashreplace")
    # Our tasks fill the cores. OpenBLAS would spin a thread on each while the imports run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's usual allocator holds more, and is no quicker. Not every build has this one.
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    gc.set_threshold(250_000)  # looking for cycles among the imports' objects finds none
    try:
        cli(prog_name="streamscale")
    except SystemExit as ending:
        try:
            sys.stdout.flush()
        except OSError:  # reported already; Python would try again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if ending.code == _INTERRUPTED:
            # A normal exit would wait for a store's open requests, or die of a second signal.
            sys.stderr.flush()
            os._exit(_INTERRUPTED)
        # All is closed by now, and taking the interpreter apart outlasts a small job.
        if not ending.code and "distributed" not in sys.modules and threading.active_count() == 1:
            sys.stderr.flush()
            os._exit(0)
        raise
