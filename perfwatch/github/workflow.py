"""The workflow that `init` writes, and the action's address in it."""

import json
import re
from importlib import metadata, resources

from perfwatch.errors import InputError

PLACEHOLDER = "OWNER/REPO@" + "0" * 40
_ADDRESS = re.compile(r"[\w.-]+/[\w.-]+(/[\w.-]+)*@[\w./+-]+", re.ASCII)
_OWNER_AND_NAME = re.compile(r"(?:https?|ssh|git)://[^/]+/([\w.-]+/[\w.-]+?)(?:\.git)?/?", re.ASCII)
_FILTER_SYNTAX = re.compile(r"[+!]")  # git forbids the rest in a branch's name


def render_workflow(action: str, branch: str, lfs: bool, config: str | None = None) -> str:
    if not _ADDRESS.fullmatch(action):
        raise InputError(
            f"{action!r} is no action's address. Write OWNER/REPO@REF, best with a full commit id."
        )
    step = action + (" # TODO: perfwatch's repository and commit" if action == PLACEHOLDER else "")
    if config:
        step += f"\n        with:\n          config: {json.dumps(config, ensure_ascii=False)}"
    values = {
        "ACTION": step,
        "BRANCH": json.dumps(_FILTER_SYNTAX.sub(r"\\\g<0>", branch), ensure_ascii=False),
        "LFS": json.dumps(lfs),
    }
    template = resources.files(__package__).joinpath("workflow.yml.in").read_text(encoding="utf-8")
    return re.sub(r"__([A-Z]+)__", lambda found: values[found[1]], template)


def installed_address() -> str | None:
    """The repository and commit that this perfwatch was installed from, as the installer recorded them."""
    try:
        origin = json.loads(metadata.distribution("perfwatch").read_text("direct_url.json") or "{}")
        found, vcs = _OWNER_AND_NAME.fullmatch(origin["url"]), origin["vcs_info"]
    except (metadata.PackageNotFoundError, KeyError, ValueError):
        return None
    if not found or vcs.get("vcs") != "git":
        return None
    return "/".join(filter(None, (found[1], origin.get("subdirectory")))) + f"@{vcs['commit_id']}"
