"""Write down that a commit's slowdown is intended."""

import getpass
import os

from perfwatch.errors import InputError, UnavailableError
from perfwatch.runs.label import Label
from perfwatch.settings.accepted import FILE_HEADER, Acceptance, AcceptedFile
from perfwatch.settings.toml import parse_toml
from perfwatch.textfile import read_text
from perfwatch.usecases.judge.compare import CompareRequest, compare
from perfwatch.usecases.workspace import Workspace


def accept(workspace: Workspace, request: CompareRequest, reason: str) -> list[tuple[Label, Acceptance]]:
    """Append an entry for each series that fails or drifts at the request's head."""
    if not reason.strip():
        raise InputError("The reason is empty. Say why the slowdown is intended, for the reviewer.")
    judgement, commit = compare(workspace, request), workspace.commit(request.head)
    verdict, entries = judgement.verdict, []
    for comparison in judgement.comparisons:
        result = comparison.result
        if comparison.allowances and result.model and result.gpu:
            entry = Acceptance(
                model=result.model,
                gpu=result.gpu,
                backend=result.backend,
                shapes=result.shapes,
                reason=reason,
                by=_who(workspace),
                commit=None if comparison.is_edit else commit.sha,
                committed_at=commit.committed_at,
                rules=dict(comparison.allowances),
            )
            entries.append((result.label, entry))
    if entries:
        _append(workspace, [entry for _, entry in entries])
        return entries
    if verdict.verdict == "unjudged":
        why = verdict.results[0].reason if verdict.results else " ".join(verdict.notes)
        raise UnavailableError(
            f"There is no verdict to accept. {why} If CI measured it, `perfwatch pull` first."
        )
    if verdict.verdict == "fail":
        raise InputError("Only a budget (`max_…`) fails, which cannot be accepted. Raise it in the settings.")
    raise InputError(
        f"Nothing fails at {commit.sha[:7]}, so there is nothing to accept. "
        "If you gave `compare` a BASE, --threshold or --level, give the same here, with --base for BASE. "
        "For a regression that has landed, name its commit: perfwatch accept REV --reason TEXT"
    )


def _append(workspace: Workspace, entries: list[Acceptance]) -> None:
    path = workspace.accepted_path
    before = read_text(path).rstrip("\n") + "\n" if path.exists() else FILE_HEADER
    text = "\n".join([before, *(entry.as_toml() for entry in entries)])
    parse_toml(text, AcceptedFile, f"{path}, with the new entry,")
    draft = workspace.state_dir / f"accepted-{os.getpid()}.toml"
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def _who(workspace: Workspace) -> str | None:
    name = workspace.repository and workspace.repository.ask("config", "user.name")
    try:
        return name or os.getenv("GIT_AUTHOR_NAME") or os.getenv("GITHUB_ACTOR") or getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return None
