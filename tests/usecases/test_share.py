"""`push` and `pull`, with a folder, a git branch and S3."""

import gzip
import os
import re
import subprocess

import pytest

from perfwatch.history.git import Repository
from perfwatch.history.remotes import branch
from perfwatch.history.remotes.base import open_remote
from perfwatch.usecases.judge import ancestors
from perfwatch.usecases.share import transfer as share
from tests.history.s3_server import aws_environment, free_ports, serving
from tests.runs import count_runs, land, store, verdict
from tests.support import PERFWATCH, Repo

BRANCH = "git:perfwatch-data"
EVERYTHING = "FROM runs JOIN layers USING (run_id) ORDER BY ALL"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("s3"), "history") as env:
        yield env


@pytest.fixture
def origin(repo, tmp_path):
    repo.git("init", "-q", "--bare", "-b", "main", tmp_path / "origin.git")
    repo.git("remote", "add", "origin", "../origin.git")
    return Repo(tmp_path / "origin.git", init=False)


@pytest.fixture
def clone(repo, origin, tmp_path):
    def fresh(*options):
        repo.git("push", "-q", "origin", "HEAD")
        path = tmp_path / f"clone-{len(list(tmp_path.glob('clone-*')))}"
        repo.git("clone", "-q", *options, origin.path.as_uri(), path)
        return Repo(path, init=False)

    return fresh


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "remote"


@pytest.fixture(params=["folder", "branch", "s3"])
def remote(request, folder, origin, monkeypatch):
    if request.param != "s3":
        return folder if request.param == "folder" else BRANCH
    for name, value in request.getfixturevalue("s3").items():
        monkeypatch.setenv(name, value)
    return f"s3://history/{os.urandom(4).hex()}"


def moved(repo, *command, env=None):
    if command[0] == "push" and repo.git("remote"):
        repo.git("push", "-q", "origin", "HEAD")
    done = repo.perfwatch(*command, "--format", "json", env=env)
    assert done.code == 0, done.err
    return done.json["runs"]


def land_monthly(repo, monkeypatch, months, **run):
    for month in range(months):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{2020 + month // 12}-{month % 12 + 1:02}-15T12:00:00Z")
        land(repo, 1 + month / 1000, **run)


def test_the_records_rebuild_the_database(repo, remote, clone):
    land(repo, 1.0, model="../<b>$(x)\n")
    land(repo, 1.1, gpu="..", event="pull_request")
    repo.perfwatch("void", store(repo, 9.0), "--reason", "a fault")
    repo.perfwatch("alias", "net", "renamed")
    assert (moved(repo, "push", remote), moved(repo, "push", remote)) == (3, 0)
    fresh = clone()
    assert (moved(fresh, "pull", remote, "--all"), moved(fresh, "pull", remote, "--all")) == (3, 0)
    rebuilt, original = (side.perfwatch("sql", EVERYTHING, "--format", "json").json for side in (fresh, repo))
    assert len(original) == 4
    assert rebuilt == original


def test_a_fresh_runner_fetches_a_window_and_gives_the_same_verdict(repo, remote, clone, monkeypatch):
    monkeypatch.setattr(share, "WINDOW", 3)
    monkeypatch.setattr(ancestors, "WINDOW", 3)
    land_monthly(repo, monkeypatch, 8)
    moved(repo, "push", remote)
    land(repo, 1.2)
    fresh = clone("--depth=1")
    assert moved(fresh, "pull", remote) == 3
    store(fresh, 1.2)
    assert verdict(fresh)[0] == 1
    assert verdict(fresh)[1]["checks"] == verdict(repo)[1]["checks"]


def test_paths_hold_no_names(repo, folder):
    land(repo, model="../../x", gpu="/etc/y")
    moved(repo, "push", folder)
    assert [file.name for file in folder.parent.iterdir() if file.name not in ("repo", "remote")] == []
    assert all(re.fullmatch(r"[\w-]+(\.json\.gz)?", file.name) for file in folder.rglob("*"))


def test_a_rarely_measured_or_renamed_series_is_found_far_back(repo, folder, clone, monkeypatch):
    monkeypatch.setattr(share, "WINDOW", 2)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2015-01-01T12:00:00Z")
    rare = land(repo, 1.0, model="rare")
    land_monthly(repo, monkeypatch, 5)
    repo.perfwatch("alias", "rare", "renamed")
    moved(repo, "push", folder)
    repo.commit()
    fresh = clone()
    assert moved(fresh, "pull", folder) == 3
    store(fresh, 2.0, model="renamed")
    assert verdict(fresh, "--model", "renamed")[1]["base"]["commit"] == rare


def test_a_baseline_beyond_a_shallow_clone_is_not_new(repo, folder, clone):
    land(repo, 1.0)
    moved(repo, "push", folder)
    repo.commit("skipped by a path filter")
    repo.commit("slow")
    fresh = clone("--depth=1")
    assert "fetch-depth" in fresh.perfwatch("pull", folder).err
    store(fresh, 2.0)
    assert verdict(fresh)[0] == 3
    fresh.git("fetch", "-q", "--deepen=5")
    assert verdict(fresh)[0] == 1


@pytest.mark.parametrize("has_origin", [True, False])
def test_work_that_was_never_shared_stays_here(repo, folder, request, has_origin):
    land(repo)
    if has_origin:
        request.getfixturevalue("origin")
        repo.git("push", "-q", "origin", "HEAD")
    store(repo, 2.0, model="secret-edit", dirty=True)
    repo.git("checkout", "-q", "-b", "secret-branch")
    store(repo, 3.0)  # of a commit that is shared
    repo.commit("A secret subject")
    repo.perfwatch("void", store(repo, 4.0), "--reason", "a secret reason")
    done = repo.perfwatch("push", folder)
    assert "Pushed 2 run(s) and 0 amendment(s). Left out 2 run(s)" in done.out
    sent = b"".join(gzip.decompress(path.read_bytes()) for path in folder.rglob("*.gz"))
    assert (b"net" in sent, b"secret" in sent) == (True, False)
    assert moved(repo, "push", folder, "--private") == 2


def test_origins_data_branch_gets_nothing_of_a_branch_that_only_another_remote_has(repo, origin, tmp_path):
    land(repo)
    repo.git("push", "-q", "origin", "HEAD")
    repo.git("init", "-q", "--bare", tmp_path / "internal.git")
    repo.git("remote", "add", "internal", tmp_path / "internal.git")
    repo.git("switch", "-qc", "secret")
    land(repo)
    repo.git("push", "-q", "internal", "HEAD")
    pushed = repo.perfwatch("push", BRANCH, "--format", "json").json
    assert (pushed["runs"], pushed["left_out"]) == (1, 1)


def test_ci_pushes_a_commit_that_no_branch_holds_and_a_laptop_a_detached_one(repo, origin, folder):
    repo.commit()
    repo.git("push", "-q", "origin", "HEAD")
    repo.git("checkout", "-q", "--detach")
    store(repo)
    repo.commit("A trial merge")
    store(repo, event="pull_request")
    store(repo, 2.0, event="push", dirty=True)  # its build wrote into the checkout
    assert repo.perfwatch("push", folder, "--format", "json").json == {
        "runs": 3,
        "amendments": 0,
        "left_out": 0,
    }


def test_in_ci_pulled_runs_of_somebodys_own_machine_do_not_count(repo, folder, clone):
    from_ci = land(repo, 1.0, event="push")
    from_laptop = land(repo, 5.0)
    moved(repo, "push", folder)
    repo.commit()
    fresh = clone()
    moved(fresh, "pull", folder, "--all")
    store(fresh, 2.0, event="push")
    assert verdict(fresh, env={"CI": "true"})[1]["base"]["commit"] == from_ci
    assert verdict(fresh)[1]["base"]["commit"] == from_laptop


@pytest.mark.parametrize("kind", ["folder", "branch", "s3 down", "s3 bucket", "s3 keys"])
def test_a_remote_that_cannot_be_reached_never_makes_a_series_new(repo, folder, kind, request):
    land(repo)
    repo.git("remote", "add", "origin", "../gone.git")
    address, env = (
        {"folder": folder, "branch": BRANCH}.get(kind, "s3://history/x"),
        aws_environment(*free_ports(1)),
    )
    if kind == "s3 bucket":
        address, env = "s3://absent/x", request.getfixturevalue("s3")
    elif kind == "s3 keys":
        env = request.getfixturevalue("s3") | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    done = repo.perfwatch("pull", address, env=env)
    assert done.code == 3
    assert f"The remote {address}" in done.err
    assert verdict(repo)[0] == 3


def test_a_remote_that_is_back_and_empty_makes_it_new(repo, folder):
    land(repo, files={"perfwatch.toml": 'remote = "../remote"'})
    assert repo.perfwatch("pull").code == 3
    folder.mkdir()
    assert (moved(repo, "pull"), verdict(repo)[1]["verdict"]) == (0, "new")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:40] + b"xx" + data[42:],
        lambda data: gzip.compress(b"[]"),
    ],
)
@pytest.mark.parametrize(("position", "code"), [(0, 0), (1, 3)], ids=["older", "the baseline"])
def test_a_damaged_record_is_named_and_skipped(repo, folder, clone, damage, position, code):
    commits = [land(repo, 1.0), land(repo, 1.01)]
    moved(repo, "push", folder)
    (record,) = folder.glob(f"runs-*/{commits[position]}_*")
    record.write_bytes(damage(sound := record.read_bytes()))
    repo.commit()
    fresh = clone()
    done = fresh.perfwatch("pull", folder)
    assert (done.code, count_runs(fresh)) == (0, 1)
    assert record.name in done.err
    store(fresh, 1.0)
    assert verdict(fresh)[0] == code
    record.write_bytes(sound)
    assert (moved(fresh, "pull", folder), verdict(fresh)[0]) == (1, 0)


def test_push_replaces_damaged_records_and_no_others(repo, remote):
    for latency_ms in (1.0, 2.0, 3.0):
        land(repo, latency_ms)
    [run] = repo.perfwatch("sql", "SELECT min(run_id) AS id FROM runs", "--format", "json").json
    assert repo.perfwatch("void", run["id"], "--reason", "a bad fan").code == 0
    moved(repo, "push", remote)

    def contents(rewrite=None):
        with open_remote(str(remote), Repository(repo.path)) as opened:
            paths = sorted(opened.files([name for name in opened.folders() if name != "series"]))
            found = opened.read(paths)
            if rewrite:
                opened.write(zip(paths, rewrite, strict=True))
        return found

    void, first, _, third = contents()
    newer = gzip.compress(b'{"format_version": 9999}')
    contents([void[:-9], first[: len(first) // 2], newer, third])
    sent = repo.perfwatch("push", remote, "--format", "json").json
    assert (sent["runs"], sent["amendments"]) == (1, 1)
    assert contents() == [void, first, newer, third]
    assert moved(repo, "push", remote) == 0


def test_a_damaged_baseline_is_not_new_until_it_is_voided(repo, folder, clone):
    land(repo, 1.0)
    moved(repo, "push", folder)
    next(folder.glob("runs-*/*")).write_bytes(b"")
    repo.commit()
    fresh = clone()
    moved(fresh, "pull", folder)
    store(fresh, 1.0)
    code, result = verdict(fresh)
    assert code == 3
    assert (
        fresh.perfwatch("void", re.search(r"void (\w+)", result["notes"][0])[1], "--reason", "lost").code == 0
    )
    assert verdict(fresh)[1]["verdict"] == "new"


def test_a_record_of_a_newer_format_is_refused(repo, folder, clone):
    land(repo, 1.0)
    moved(repo, "push", folder)
    next(folder.glob("runs-*/*")).write_bytes(gzip.compress(b'{"format_version": 9999, "shape": "unknown"}'))
    done = clone().perfwatch("pull", folder)
    assert done.code == 3
    assert "Upgrade perfwatch" in done.err


def test_the_branch_never_touches_the_checkout(repo, origin):
    land(repo, files={"a": "1"})
    repo.git("push", "-q", "origin", "HEAD")
    (repo.path / "a").write_text("2")
    repo.git("add", "a")
    before = {
        file: file.read_bytes()
        for file in repo.path.rglob("*")
        if file.is_file() and ".perfwatch" not in file.parts
    }
    moved(repo, "push", BRANCH)
    moved(repo, "pull", BRANCH)
    assert {
        file: file.read_bytes()
        for file in repo.path.rglob("*")
        if file.is_file() and ".perfwatch" not in file.parts
    } == before
    assert origin.git("branch", "--format=%(refname:short)") == "main\nperfwatch-data"
    origin.git("fsck", "--strict")


def test_a_branch_of_code_is_refused(repo, origin):
    tip = land(repo, files={"model.py": ""})
    repo.git("push", "-q", "origin", "main")
    assert (repo.perfwatch("push", "git:main").code, origin.git("rev-parse", "main")) == (2, tip)


def test_only_the_objects_that_are_needed_leave_the_branch(repo, origin, clone, monkeypatch, tmp_path):
    monkeypatch.setattr(share, "WINDOW", 2)
    land_monthly(repo, monkeypatch, 14)
    moved(repo, "push", BRANCH)
    repo.commit()
    fresh, packs = clone(), tmp_path / "packs"
    store(fresh, 1.0)
    for command in ("pull", "push"):
        moved(fresh, command, BRANCH, env={"GIT_TRACE_PACKFILE": str(packs)})
        # A pack starts with its signature, its version and the number of its objects.
        objects = sum(
            int.from_bytes(number, "big")
            for number in re.findall(rb"(?s)PACK\0\0\0\x02(....)", packs.read_bytes())
        )
        assert 0 < objects < 14
        packs.unlink()


def test_a_refused_push_keeps_the_runs_and_shows_no_token(repo, origin, monkeypatch):
    monkeypatch.setattr(branch.time, "sleep", lambda seconds: None)
    land(repo)
    repo.git("push", "-q", "origin", "HEAD")
    hook = origin.path / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho 'denied for https://x:s3cret@forge.invalid/a' >&2; exit 1\n")
    hook.chmod(0o755)
    done = repo.perfwatch("push", BRANCH, "--private")
    assert done.code == 3
    assert "denied" in done.err
    assert "s3cret" not in done.err
    hook.unlink()
    assert moved(repo, "push", BRANCH) == 1


@pytest.mark.parametrize("command", ["init", "fetch", "fast-import", "push"])
def test_a_kill_between_gits_steps_leaves_the_next_push_working(repo, origin, clone, command):
    land(repo, 1.0)
    moved(repo, "push", BRANCH)
    land(repo, 2.0)
    dies_after = (
        "import os, perfwatch.history.remotes.branch as b, perfwatch.cli.main as m; real = b.run_git; "
        f"b.run_git = lambda a, *r: (real(a, *r), a[0] == {command!r} and os.kill(os.getpid(), 9))[0]; "
        "m.main()"
    )
    env = os.environ | {"TMPDIR": str(repo.path.parent)}
    assert (
        subprocess.run(
            [PERFWATCH[0], "-c", dies_after, "push", BRANCH, "--private"], cwd=repo.path, env=env
        ).returncode
        == -9
    )
    assert moved(repo, "push", BRANCH) == (command != "push")
    assert moved(clone(), "pull", BRANCH, "--all") == 2


def test_eight_clones_that_push_at_once_lose_no_run(repo, remote, clone):
    repo.commit()
    clones = [clone("--depth=1") for _ in range(8)]
    for number, one in enumerate(clones):
        store(one, 1 + number, gpu=f"GPU {number % 3}")
    started = [
        subprocess.Popen(
            [*PERFWATCH, "push", remote, "--private"],
            cwd=clone.path,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        for clone in clones
    ]
    errors = [process.communicate()[1] for process in started]
    assert [process.returncode for process in started] == [0] * 8, errors
    assert moved(repo, "pull", remote) == 8


def pulled_with_damage(repo, folder, clone, pattern):
    moved(repo, "push", folder)
    (record,) = folder.glob(pattern)
    record.write_bytes(b"")
    fresh = clone()
    moved(fresh, "pull", folder, "--all")
    return fresh


@pytest.mark.parametrize(("event", "env"), [("pull_request", {}), ("local", {"CI": "true"})])
def test_a_damaged_run_that_would_not_count_is_not_missed(repo, folder, clone, event, env):
    land(repo, 1.0, event="push")
    damaged = store(repo, 5.0, event=event)
    land(repo, 1.0, event="push")
    assert verdict(pulled_with_damage(repo, folder, clone, f"runs-*/*{damaged}*"), env=env)[0] == 0


def test_a_damaged_run_of_the_head_concerns_only_its_own_model(repo, folder, clone):
    land(repo)
    land(repo)
    fresh = pulled_with_damage(repo, folder, clone, f"runs-*/*{store(repo, model='other')}*")
    assert (verdict(fresh)[0], verdict(fresh, "--model", "net")[0]) == (3, 0)
    assert "could not be read" in verdict(fresh, "--model", "other")[1]["notes"][0]


def test_a_run_whose_retraction_is_damaged_does_not_pass(repo, folder, clone):
    land(repo, 1.0)
    repo.commit()
    repo.perfwatch("void", store(repo, 0.5), "--reason", "wrong clocks")
    assert verdict(pulled_with_damage(repo, folder, clone, "amendments/*"))[0] == 3


def test_a_damaged_alias_is_forgotten_once_it_is_removed(repo, folder, clone):
    land(repo)
    repo.perfwatch("alias", "net", "renamed")
    fresh = pulled_with_damage(repo, folder, clone, "amendments/*")
    assert verdict(fresh)[0] == 3
    next(folder.glob("amendments/*")).unlink()
    moved(fresh, "pull", folder)
    assert verdict(fresh)[0] == 0


def test_after_a_failed_pull_no_ancestor_stands_in(repo, folder):
    land(repo, 2.0)
    repo.commit("measured elsewhere")
    land(repo, 2.0)
    assert repo.perfwatch("pull", folder).code == 3
    assert (verdict(repo)[0], verdict(repo, "HEAD~2")[0]) == (3, 0)


@pytest.mark.parametrize(("settings", "code"), [("", 0), ('remote = "../absent"', 3)])
def test_a_pull_makes_up_for_a_mistyped_address_but_not_for_the_settings_remote(repo, folder, settings, code):
    land(repo, files={"perfwatch.toml": settings})
    assert repo.perfwatch("pull", *["../absent"] * (not settings)).code == 3
    folder.mkdir()
    moved(repo, "pull", folder)
    assert verdict(repo)[0] == code
