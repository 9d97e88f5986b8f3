"""The `jaxopts` command: argument parsing and printing.

Each command imports its own libraries, so that `--help` needs none.
"""

import gc
import importlib.util
import io
import os
import signal
import sys
import threading
import warnings

import platformdirs
import typer

from jaxopts._version import __version__
from jaxopts.cli import discover, problems, sweeps
from jaxopts.cli.printing import INTERRUPTED
from jaxopts.sweeps.errors import SweepError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(sweeps.run)
app.command()(sweeps.report)
app.command()(sweeps.reproduce)
app.command()(problems.solve)
app.command()(problems.info)
app.command()(discover.discover)
app.command()(sweeps.credentials)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", help="Print the version."),
) -> None:
    """Tabular reinforcement learning with options, batched in JAX."""
    if version:
        print(f"jaxopts {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def main() -> None:
    """Runs the command. Bad input ends in one line on the standard error, and the status 1."""
    gc.set_threshold(100_000)  # imports and tracing make many objects, and little garbage
    warnings.formatwarning = _one_line
    for stream in (sys.stdout, sys.stderr):  # a terminal may lack γ, and a name be no text at all
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    sys.unraisablehook = _heed_interrupt
    try:
        if sys.argv[1:] and not {"-h", "--help", "--version"} & set(sys.argv):
            _configure_jax()
        app()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
    except (ValueError, SweepError) as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()  # or Python would take a second to look through JAX's objects as it ends


def _configure_jax() -> None:
    """Sets JAX up through the environment, so that workers can start before JAX is imported."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # the user's own cache keeps its rules
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(platformdirs.user_cache_path("jaxopts"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if importlib.util.find_spec("jax_plugins"):
        import jax

        jax.config.update("jax_platforms", "cpu")  # only workers use GPUs
    # A cache that can't be used costs only time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _heed_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a callback, such as JAX's for garbage collection."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(unraisable)


def _one_line(message: Warning | str, *_: object, **__: object) -> str:
    return f"warning: {message}\n"
