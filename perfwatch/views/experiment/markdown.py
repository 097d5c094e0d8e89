"""What `try` found, as Markdown."""

import sys
from collections.abc import Iterator

from perfwatch.gate.experiment.findings import Experiment, Findings
from perfwatch.views.experiment import wording
from perfwatch.views.text.markdown import code, fenced, paragraph, prose, row

_CUT = "*The rest did not fit.*"


def render_experiment_markdown(experiment: Experiment, limit: int = sys.maxsize) -> str:
    """Within `limit` bytes of UTF-8."""
    kept, room = list[str](), limit - len(_CUT)
    for block in ("## perfwatch try", *(block for found in experiment.results for block in _blocks(found))):
        if (room := room - len(block.encode()) - 2) < 0:
            return "\n\n".join((*kept, _CUT))
        kept.append(block)
    return "\n\n".join(kept)


def _blocks(found: Findings) -> Iterator[str]:
    yield f"### {code(str(found.label), 200)}"
    if headline := wording.headline(found):
        yield prose(headline)
    if found.variants[0].status == "measured":
        yield _table(wording.variants_table(found))
    if adoption := found.adoption:
        yield f"In `perfwatch.toml`:\n\n{fenced(adoption.toml, 'toml')}"
        if commands := "\n".join(adoption.commands):
            yield f"With trtexec:\n\n{fenced(commands, 'sh')}"
        yield "In the program that runs it: " + prose(" ".join(adoption.caller) or "nothing changes.")
    for name, why in wording.reasons(found):
        yield f"{code(name)}: {paragraph(why)}"
    if builds := found.builds:
        yield from map(prose, wording.builds_words(builds, found.backend_name))
        if builds.other_tactics:
            yield _table(wording.tactics_table(builds, found.backend_name))
    for note in wording.notes_of(found):
        yield f"**Note:** {prose(note)}"


def _table(table: wording.Table) -> str:
    alignments = ["--:" if at in table.numeric else "---" for at in range(len(table.header))]
    rows = [
        row(code(name), *(cell if at in table.numeric else prose(cell) for at, cell in enumerate(cells, 1)))
        for name, *cells in table.rows
    ]
    return "\n".join((row(*table.header), row(*alignments), *rows)).replace("| <0.001%", "| &lt;0.001%")
