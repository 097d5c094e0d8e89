"""A program written against the release. It runs under that release's code, and under today's.

`python release_probe.py make` stores a history. `python release_probe.py describe` prints what that
history holds.
"""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

import perfwatch
from perfwatch.cli.main import cli

SOURCE = Path(perfwatch.__file__).parent.parent


def run(line, code=0):
    done = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
    assert done.exit_code == code, f"{line} exited {done.exit_code}: {done.output}"
    return json.loads(done.stdout) if "json" in line.split() else None


def git(line):
    subprocess.run(["git", *line.split()], check=True, capture_output=True)


def make():
    git("add perfwatch.toml")
    git("commit -m fast")
    run("ingest ../fast --model old --gpu A100")
    wrong = run("ingest ../slow --model old --gpu A100 --format json")["run_id"]
    run(f"void {wrong} --reason fan")
    run("alias old net")
    git("checkout -b slower")
    git("commit --allow-empty -m slow")
    run("ingest ../slow --model net --gpu A100")
    run("compare main", code=1)
    run("accept --reason intended")
    git("add *.toml")
    git("commit -m accepted")
    run("ingest ../slow --model net --gpu A100")
    run("push ../remote")
    run("push origin")


def rows(db):
    def select(query):
        done = CliRunner().invoke(cli, ["sql", query, "--db", db, "--format", "json"], catch_exceptions=False)
        return json.loads(done.stdout)

    return {
        "runs": select("FROM runs ORDER BY run_id"),
        "layers": select("FROM layers ORDER BY run_id, position"),
    }


def describe():
    run("pull ../remote --all --db ../folder.duckdb")
    run("pull origin --all --db ../branch.duckdb")
    stored = {"database": rows(".perfwatch/history.duckdb")}
    stored |= {remote: rows(f"../{remote}.duckdb") for remote in ("folder", "branch")}
    print(json.dumps({"source": str(SOURCE), "stored": stored}))


if __name__ == "__main__":
    {"make": make, "describe": describe}[sys.argv[1]]()
