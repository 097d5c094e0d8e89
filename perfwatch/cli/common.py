"""Options and output that commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from perfwatch.backends import BACKENDS
from perfwatch.views.text import log_lines, printable

if TYPE_CHECKING:
    from perfwatch.usecases.workspace import Workspace

F = TypeVar("F", bound=Callable[..., Any])


def format_option(*extra: str) -> Callable[[F], F]:
    """--format, passed as `output_format`."""
    choices = click.Choice(["table", "json", *extra])
    return click.option("--format", "output_format", type=choices, default="table", help="How to print.")


def output_option(default: str, help: str, folder: bool = False) -> Callable[[F], F]:
    path = click.Path(file_okay=not folder, dir_okay=folder, path_type=Path)
    return click.option("-o", "--output", type=path, default=default, show_default=True, help=help)


def backend_option(help: str) -> Callable[[F], F]:
    return click.option("--backend", type=click.Choice(list(BACKENDS)), help=help)


def series_options(function: F) -> F:
    return name_option("--model", "Only this model.")(name_option("--gpu", "Only this GPU.")(function))


def name_option(flag: str, help: str) -> Callable[[F], F]:
    """Left to click, a second one would silently replace the first, whose model would go unjudged."""

    def only(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> str | None:
        if len(set(names)) > 1:
            raise click.BadParameter("it takes one name. Run the command once for each, or leave it out.")
        return next(iter(names), None)

    return click.option(flag, metavar="NAME", multiple=True, callback=only, help=help)


def current_workspace() -> "Workspace":
    from perfwatch.usecases.workspace import Workspace

    given = click.get_current_context().meta
    return Workspace.discover(db=given.get("db"), config=given.get("config"))


def print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def print_result(output_format: str, value: object, sentence: str) -> None:
    """For a result that is one line as text."""
    if output_format == "json":
        print_json(value)
    else:
        click.echo(printable(sentence))


def note(message: str) -> None:
    """Progress or a warning, on standard error."""
    click.echo(log_lines(message), err=True)
