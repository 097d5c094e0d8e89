#!/bin/bash
# A runner's pre-job hook that fails every job a fork could have a hand in. See docs/self-hosted-runners.md.
set -euo pipefail

python3 -I - <<'PYTHON'
import json, os, sys

name = os.environ["GITHUB_EVENT_NAME"]
with open(os.environ["GITHUB_EVENT_PATH"], encoding="utf-8") as file:
    event = json.load(file)
if name == "pull_request":
    source = event["pull_request"]["head"]["repo"] or {}  # null, once a fork is deleted
    trusted = source.get("full_name") == os.environ["GITHUB_REPOSITORY"]
else:
    trusted = name in ("push", "merge_group", "schedule", "workflow_dispatch")
sys.exit(0 if trusted else f"This runner takes only the repository's own code, so it refuses this {name}.")
PYTHON
