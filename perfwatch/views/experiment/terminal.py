"""What `try` found, for a terminal."""

import click

from perfwatch.gate.experiment.findings import Adoption, Experiment, Findings
from perfwatch.views import text
from perfwatch.views.experiment import wording
from perfwatch.views.text.wrapping import wrap


def render_experiment(experiment: Experiment, width: int) -> str:
    """A model that could not be measured is left to the command's error."""
    measured = (found for found in experiment.results if found.variants[0].status == "measured")
    return "\n\n".join(_render(found, width) for found in measured)


def _render(found: Findings, width: int) -> str:
    table, remarks = wording.variants_table(found), wording.reasons(found)
    if max(map(text.columns, _table(table, None)[0].splitlines())) > width:  # the causes go below it
        remarks = [(name, f"Main cause: {cause}.") for name, *_, cause in table.rows if cause] + remarks
        table = table._replace(header=table.header[:-1], rows=[row[:-1] for row in table.rows])
    below = [line for name, why in remarks for line in _remark(name, why, width)]
    blocks = [_bold(str(found.label), width) + _table(table, width), below]
    if builds := found.builds:
        blocks += [
            [
                line
                for sentence in wording.builds_words(builds, found.backend_name)
                for line in wrap(sentence, width)
            ]
        ]
        if builds.other_tactics:
            blocks.append(_table(wording.tactics_table(builds, found.backend_name), width))
    blocks += [_bold(wording.headline(found), width) + _adoption(found.adoption, width)]
    blocks += [[line for note in wording.notes_of(found) for line in wrap(note, width, "Note    ", " " * 8)]]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _bold(line: str, width: int) -> list[str]:
    return [click.style(part, bold=True) for part in wrap(line, width)]


def _table(table: wording.Table, width: int | None) -> list[str]:
    return [text.table(table.header, table.rows, table.numeric, width)]


def _remark(name: str, why: str, width: int) -> list[str]:
    first, *quoted = why.splitlines()
    return wrap(f"{name}: {first}", width, "", "  ") + [f"  | {text.printable(line)}" for line in quoted]


def _adoption(adoption: Adoption | None, width: int) -> list[str]:
    """Lines that are to be pasted are never wrapped."""
    if adoption is None:
        return []
    sections = {
        "In perfwatch.toml:": [f"    {text.printable(line)}".rstrip() for line in adoption.toml.split("\n")],
        "With trtexec:": [f"    {text.printable(line)}" for line in adoption.commands],
        "In the program that runs it:": [
            line
            for sentence in adoption.caller or ("Nothing changes.",)
            for line in wrap(sentence, width, "    ")
        ],
    }
    return [line for title, lines in sections.items() if lines for line in (f"  {title}", *lines)]
