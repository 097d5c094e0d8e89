"""`perfwatch-accepted.toml`: slowdowns that are intended."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from perfwatch.metrics import MOST_DIFFERENCES, RULES
from perfwatch.settings.toml import toml_lines

ACCEPTED_FILE = "perfwatch-accepted.toml"
FILE_HEADER = """\
# Slowdowns that are intended, written by `perfwatch accept`. Review them with the code.
# An entry allows ceiling / base, and only for the change that it comes with or the commit that it names.
"""

if TYPE_CHECKING:
    RuleName = str
else:
    RuleName = Literal[tuple(RULES)]
Amount = Annotated[float, Meta(ge=-1e300, le=1e300)]


class Allowance(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """In the rule's own unit. Where higher is better, `ceiling` is the lowest value that passes."""

    base: Amount
    ceiling: Amount
    measure: str | None = None  # where the rule had to use another than its own: `layer_sum_ms`, `non_finite`
    outputs: dict[str, Amount] = {}  # for the rules on outputs, the ceiling of each that is off
    rms: dict[str, Amount] = {}  # of each of those, by its name and its inputs' hash
    tensors: str | None = None  # finds the accepted outputs in the runner's cache

    def ceiling_of(self, output: str) -> float:
        """An entry lists only the largest errors, and one from before 0.3 lists none."""
        is_complete = 0 < len(self.outputs) < MOST_DIFFERENCES
        return self.outputs.get(
            output, 0 if is_complete else min(self.outputs.values(), default=self.ceiling)
        )


class Acceptance(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    model: str
    gpu: str
    backend: str | None = None
    shapes: str | None = None
    reason: str
    by: str | None = None
    commit: str | None = None  # needed only where the entry does not come with its change
    committed_at: Annotated[datetime, Meta(tz=True)] | None = None
    rules: dict[RuleName, Allowance]

    def as_toml(self) -> str:
        allowances = {
            rule: asdict(allowed) | {"outputs": allowed.outputs or None, "rms": allowed.rms or None}
            for rule, allowed in self.rules.items()
        }
        lines = toml_lines(asdict(self) | {"rules": None}) + toml_lines(allowances, under=["rules"])
        return "\n".join(["[[accepted]]", *lines]) + "\n"


class AcceptedFile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    accepted: list[Acceptance] = []
