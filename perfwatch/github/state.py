"""What the action's steps tell one another, in a folder of the job's."""

from pathlib import Path

import msgspec

from perfwatch.gate.bisection import Bisection
from perfwatch.gate.experiment.findings import Experiment
from perfwatch.gate.verdict import Verdict
from perfwatch.github.credentials import redacted
from perfwatch.github.event import WorkflowEvent, WorkflowJob
from perfwatch.github.inputs import Inputs
from perfwatch.github.legs import Problem
from perfwatch.runs.run import digest

_FILE = "state.json"


class ActionState(msgspec.Struct, kw_only=True):
    folder: str
    inputs: Inputs
    event: WorkflowEvent
    job: WorkflowJob
    problems: list[Problem] = []
    model_files: dict[str, str] = {}  # from the repository's root
    verdict: Verdict | None = None
    bisection: Bisection | None = None
    experiment: Experiment | None = None

    @classmethod
    def load(cls, folder: Path) -> "ActionState":
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=cls)

    def save(self) -> None:
        Path(self.folder, _FILE).write_text(redacted(msgspec.json.encode(self).decode()), encoding="utf-8")

    @property
    def key(self) -> str:
        """Names this use of the action, the same in every run of its workflow. Legs can share it."""
        job, inputs = self.job, self.inputs
        used = (inputs.config, inputs.model, inputs.gpu)  # not `ingest`, which may name the commit
        # `try` may follow a gate in its job.
        tried = [(inputs.vary, inputs.builds)] if inputs.mode == "try" else []
        return digest((job.workflow, job.name, job.index, used, *tried))[:12]

    @property
    def was_cancelled(self) -> bool:
        """A step or a job under `if: always()` outlives the cancelling of those before it."""
        return self.job.cancelled or "cancelled" in self.inputs.needs.values()

    @property
    def legs_prefix(self) -> str:
        """Of the artifacts' names. Legs belong to the gathering job that has their settings."""
        return f"perfwatch-leg-{digest(Path(self.inputs.config or 'perfwatch.toml').as_posix())[:6]}"

    @property
    def legs_folder(self) -> Path:
        return Path(self.folder, "legs")

    @property
    def report_folder(self) -> Path:
        return Path(self.folder, "report")
