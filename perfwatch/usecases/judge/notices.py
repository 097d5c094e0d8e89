"""What a change alters in the settings and acceptances that it is judged by."""

import json
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import asdict

from perfwatch.settings.accepted import ACCEPTED_FILE, Acceptance
from perfwatch.settings.model import ModelSettings
from perfwatch.settings.project import Settings
from perfwatch.settings.toml import read_toml
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.verdict.wording import describe_allowance, label_of

# Any other text, such as a command, an address or an option, may hold a secret. It is only named.
_SHOWN_TEXTS = frozenset(
    {
        *("threshold", "level", "gpu", "gpus", "main_branch", "tolerate", "backend", "providers", "arrivals"),
        *("shapes", "min_shapes", "opt_shapes", "max_shapes"),
        *("precision", "input_formats", "output_formats", "graph_optimization_level"),
    }
)


def notices_between(workspace: Workspace, base: str | None, head: str) -> list[str]:
    """For the commit that is checked out, its files are taken as they are in the work tree."""
    repository, path = workspace.repository, workspace.settings_path
    if repository is None or base is None:
        return []
    if not repository.find_commit(base):
        return [f"This clone lacks {base[:7]}, so changes to the settings are not listed."]
    is_checked_out = workspace.commit().sha == head
    accepted = workspace.accepted if is_checked_out else workspace.accepted_at(head)
    notices = acceptance_changes(workspace.accepted_at(base), accepted or [])
    if repository.read_file(base, path) is None and repository.read_file(head, path) is None:
        return notices  # git does not hold them, so they are no part of the change
    if is_checked_out:  # not `workspace.settings`, which a caller may have added to
        settings: Settings | None = read_toml(path, Settings) if path.exists() else Settings()
    else:
        settings = workspace.settings_at(head)
    return notices + settings_changes(workspace.settings_at(base), settings)


def settings_changes(before: Settings | None, after: Settings | None) -> list[str]:
    if before is None or after is None:
        return ["One side's settings could not be read, so check what this changes in them."]
    return list(_table_changes(before, after, ()))


def acceptance_changes(before: Sequence[Acceptance] | None, after: Sequence[Acceptance]) -> list[str]:
    """An edited entry counts as a new one."""
    notices = []
    for entry in after:
        if entry not in (before or ()):
            ceilings = ", ".join(describe_allowance(*allowed) for allowed in entry.rules.items())
            notices.append(f"This accepts, for {label_of(entry)}, {ceilings}: {entry.reason}")
    if removed := sum(entry not in after for entry in before or ()):
        notices.append(f"This removes or edits {removed} of the entries in {ACCEPTED_FILE}.")
    return notices


def _table_changes(before: Struct, after: Struct, path: tuple[str, ...]) -> Iterator[str]:
    """Every field is walked, so a setting that is added later cannot be missed."""
    for (key, old), new in zip(asdict(before).items(), asdict(after).values(), strict=True):
        if old == new:
            continue
        name = ".".join((*path, key))
        if isinstance(old, Struct):
            yield from _table_changes(old, new, (*path, key))
        elif _holds_tables(old) or _holds_tables(new):
            yield from _named_table_changes(old, new, (*path, key))
        elif key in _SHOWN_TEXTS or (_is_figure(old) and _is_figure(new)):
            yield f"This changes `{name}` from {_shown(old)} to {_shown(new)}."
        else:
            yield f"This changes `{name}`."


def _named_table_changes(
    before: Mapping[str, Struct], after: Mapping[str, Struct], path: tuple[str, ...]
) -> Iterator[str]:
    for name in before:
        if name not in after:
            yield f"This removes the table `{'.'.join((*path, name))}`."
    for name, table in after.items():
        if name not in before:
            yield f"This adds the table `{'.'.join((*path, name))}`."
        yield from _table_changes(before.get(name, _untouched(table)), table, (*path, name))


def _untouched(table: Struct) -> Struct:
    """The defaults of a new table. A program's backend follows from its command, and is no change."""
    if isinstance(table, ModelSettings) and table.is_program:
        return ModelSettings(backend=table.backend)
    return type(table)()


def _holds_tables(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(inner, Struct) for inner in value.values())


def _is_figure(value: object) -> bool:
    return value is None or isinstance(value, int | float)


def _shown(value: object) -> str:
    return "the default" if value is None or value == {} else json.dumps(value, ensure_ascii=False)
