"""The `perfwatch` command: finds a subcommand, and turns errors into exit codes."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import NoReturn

import click

from perfwatch import __version__
from perfwatch.errors import InputError, explained

BAD_INPUT = 2
UNJUDGED = 3
INTERRUPTED = 130
CLOSED_PIPE = 141

# Each lives in `perfwatch.cli.<name>` as `command`. The lines are here so that --help imports none.
COMMANDS = {
    "Measure": {
        "run": "Build, profile and store models.",
        "ingest": "Store a run from trtexec's files.",
        "try": "Build variants of a model, and advise the quickest that is right.",
        "process": "Build, profile and draw an ONNX model into a folder.",
    },
    "Judge": {
        "compare": "Compare a commit with its baseline; fail on a regression.",
        "diff": "Compare two sets of trtexec's files, with no git.",
        "bisect": "Find the commit that caused a regression.",
        "accept": "Record that a slowdown is intended.",
        "backtest": "Show what the latency rule would have failed.",
    },
    "Look": {
        "summary": "Show an engine's totals and layers.",
        "lint": "Find what is wasteful in an engine.",
        "draw": "Draw an engine's graph.",
        "history": "List runs by commit.",
        "trend": "Plot a total or a layer by commit.",
        "report": "Write the history as a static site.",
        "sql": "Query the stored runs with SQL.",
    },
    "Share and correct": {
        "push": "Send runs to a remote.",
        "pull": "Fetch runs from a remote.",
        "export": "Write the history as Parquet.",
        "void": "Retract a bad run.",
        "alias": "Carry a history over to a new name.",
    },
    "Set up": {
        "init": "Write settings and a GitHub workflow.",
        "doctor": "Check the settings and this machine.",
        "demo": "Watch perfwatch catch a regression, with no GPU.",
    },
}
_HIDDEN_COMMANDS = ("action",)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in (*self.list_commands(ctx), *_HIDDEN_COMMANDS):
            command: click.Command = import_module(f"perfwatch.cli.{cmd_name}").command
            # These may stand after the subcommand's name too. The action's steps take theirs as inputs.
            own = {option.name for option in command.params}
            shared = [option for option in self.params if option.callback is _remember and not command.hidden]
            command.params += [option for option in shared if option.name not in own]
            return command
        if ctx.resilient_parsing:
            return None
        from difflib import get_close_matches

        nearest = get_close_matches(cmd_name, self.list_commands(ctx), n=1)
        advice = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise click.UsageError(f"No such command {cmd_name!r}.{advice}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), line) for name, line in section.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exit_codes(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _exit_codes(ctx):
            return super().invoke(ctx)


@contextmanager
def _exit_codes(ctx: click.Context) -> Iterator[None]:
    """Left to itself, click exits 1 for all of these, and 1 means a regression."""
    try:
        yield
        sys.stdout.flush()
    except click.exceptions.Exit:
        raise
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(CLOSED_PIPE)
    except (KeyboardInterrupt, click.Abort):
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)
    except Exception as error:
        _fail(error, debug=bool(ctx.meta.get("debug")))


def _fail(error: Exception, debug: bool) -> NoReturn:
    from perfwatch.views.text import log_lines

    if debug:
        import traceback

        traceback.print_exception(error)
    click.echo(f"Error: {log_lines(explained(error).for_log)}", err=True)
    sys.exit(BAD_INPUT if isinstance(error, InputError) else UNJUDGED)


def _remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
    """Keep an option's value in the context, for whatever needs it."""
    if value:
        ctx.meta[str(option.name)] = value


kept_option = partial(click.option, expose_value=False, callback=_remember)
_FILE = click.Path(dir_okay=False)
debug_option = kept_option("--debug", is_flag=True, help="Show tracebacks.")
db_option = kept_option(
    "--db", type=_FILE, help="The database of runs. Default: PERFWATCH_DB, else .perfwatch/history.duckdb."
)
config_option = kept_option(
    "--config", type=_FILE, help="The settings. Default: perfwatch.toml at the repository's root."
)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-v", "--version", prog_name="perfwatch")
@db_option
@config_option
@debug_option
def cli() -> None:
    """The performance gate for TensorRT.

    Exits 0 on a pass, 1 on a regression, 2 on bad input, and 3 when it cannot judge.

    \b
    Example:
      perfwatch run model.onnx
      perfwatch compare HEAD~1
    """


def main() -> None:
    # A large engine is millions of objects without cycles, which frequent collections would walk in vain.
    gc.set_threshold(1_000_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    atexit.register(gc.freeze)  # or Python walks every object again as it shuts down
    cli(prog_name="perfwatch", color=False if os.environ.get("NO_COLOR") else None)
