"""What `compare` and `diff` share: rule flags, output formats and the exit code."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from perfwatch.cli.common import F, current_workspace, format_option, note, print_json
from perfwatch.cli.main import kept_option

if TYPE_CHECKING:
    from perfwatch.gate.policy import Overrides
    from perfwatch.gate.verdict import Judgement

EXIT_CODES = {"pass": 0, "new": 0, "fail": 1, "unjudged": 3}

threshold_option = kept_option(
    "--threshold",
    multiple=True,
    metavar="[RULE=]N%",
    help="The growth to allow: 3% for latency, or reformat_time=50% for another rule. Repeatable.",
)
level_option = kept_option(
    "--level",
    multiple=True,
    metavar="RULE=LEVEL",
    help="Set a rule to off, warn or fail, as in drift=fail. Repeatable.",
)


def judging_options(function: F) -> F:
    html = click.option(
        "--html",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Also write the comparison as an HTML page.",
    )
    return threshold_option(level_option(format_option("markdown", "junit")(html(function))))


def rule_overrides() -> "Overrides":
    """What --threshold and --level say."""
    import msgspec

    from perfwatch.metrics import RULES
    from perfwatch.settings.rules import RuleSetting

    given: dict[str, dict[str, str]] = {}
    for field, flag in (("threshold", "--threshold"), ("level", "--level")):
        for text in click.get_current_context().meta.get(field, ()):
            rule, _, value = text.rpartition("=")
            if (rule := rule or "latency") not in RULES:
                raise click.BadParameter(
                    f"{rule!r} is no rule. Use one of: {', '.join(RULES)}.", param_hint=flag
                )
            if field == "level" and value not in ("off", "warn", "fail"):
                raise click.BadParameter(f"{value!r} is no level. Use off, warn or fail.", param_hint=flag)
            given.setdefault(rule, {})[field] = value
    try:
        return {rule: msgspec.convert(fields, RuleSetting) for rule, fields in given.items()}
    except msgspec.ValidationError as error:
        raise click.BadParameter(f"{error}.", param_hint="--threshold") from error


def show_and_exit(
    judgement: "Judgement", output_format: str, html: Path | None, exports: tuple[Path, Path] | None = None
) -> NoReturn:
    verdict = judgement.verdict
    if html:
        from perfwatch.views.html.comparison import Exports, comparison_page

        html.parent.mkdir(parents=True, exist_ok=True)
        html.write_text(comparison_page(judgement, exports and Exports(*exports)), encoding="utf-8")
        note(f"Wrote {html}")
    if output_format == "json":
        print_json(verdict)
    elif output_format == "markdown":
        from perfwatch.views.verdict.markdown import render_markdown

        click.echo(render_markdown(verdict))
    elif output_format == "junit":
        from perfwatch.views.verdict.junit import render_junit

        click.echo(render_junit(verdict))
    else:
        from perfwatch.views.text import printable, terminal_width
        from perfwatch.views.verdict.terminal import render_verdict

        click.echo(render_verdict(verdict, terminal_width()))
        if any(
            check.fails_or_warns and check.outputs for result in verdict.results for check in result.checks
        ):
            from perfwatch.usecases.judge.own_values import own_values
            from perfwatch.views.text.wrapping import wrap

            for line in own_values(current_workspace(), judgement):
                click.echo("\n".join(wrap(printable(line), terminal_width(), "Values  ", " " * 8)))
    sys.exit(EXIT_CODES[verdict.verdict])
