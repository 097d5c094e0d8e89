"""Pairing every change costs time on the GPU, so nothing else may be done twice."""

import sys

import pytest

from tests.evidence.project import PREPARE, Project
from tests.runs import count_runs


@pytest.fixture
def counted(repo, machine, tmp_path):
    """A prepared project, and how often its `prepare` has run."""
    log = tmp_path / "prepared"
    project = Project(repo, machine, is_prepared=True, prepare=f"echo >> {log}; {PREPARE}")
    return project, lambda: len(log.read_text())


def test_metadata_costs_no_build_and_no_pair(repo, machine):
    project = Project(repo, machine)
    project.land()
    project.set_model(comment='File "model.py", line 12')
    project.commit()
    assert ("pairing" in project.run(), machine.builds) == (False, 1)
    assert project.verdict()[1]["input_changes"] == []


def test_models_with_one_prepare_run_it_once(repo, counted):
    project, prepared = counted
    project.commit()
    settings = (repo.path / "perfwatch.toml").read_text()
    repo.commit(
        files={"perfwatch.toml": settings + "\n[models.twin]" + settings.partition("[models.net]")[2]}
    )
    project.run()
    assert (count_runs(repo), prepared()) == (2, 1)


def test_a_commit_that_touches_no_source_runs_no_prepare(repo, machine, counted):
    project, prepared = counted
    project.settings["sources"] = ["sources/"]
    project.land()
    repo.git("clean", "-qfX", "lib", "model.onnx")  # as CI does
    project.files["README"] = "words"
    project.land()
    assert (prepared(), machine.builds, count_runs(repo), project.verdict()[0]) == (1, 1, 2, 0)

    project.set_library("libkernels.so", "slow")
    project.land()
    assert (prepared(), project.verdict()[0]) == (2, 1)


@pytest.mark.parametrize("changed", ["helper.py", "config.yaml", "package"])
def test_what_prepare_uses_counts_though_its_sources_lack_it(repo, machine, tmp_path, changed):
    log, site = tmp_path / "prepared", tmp_path / "site-packages"
    (site / "codec-1.dist-info").mkdir(parents=True)
    (site / "codec-1.dist-info/RECORD").write_text("codec.py,one,\n")
    (site / "codec.py").touch()
    prepare = f"echo >> {log}; {sys.executable} -B export.py; {PREPARE}"
    project = Project(repo, machine, is_prepared=True, prepare=prepare)
    project.settings["sources"] = ["sources/"]
    export = f"import sys; sys.path.append({str(site)!r}); import codec, helper; open('config.yaml')"
    project.files |= {"export.py": export, "helper.py": "", "config.yaml": ""}
    project.land()
    project.files["README"] = "words"
    project.land()
    assert len(log.read_text()) == 1
    if changed == "package":
        (site / "codec-1.dist-info/RECORD").write_text("codec.py,two,\n")
    else:
        project.files[changed] = "# changed"
    project.land()
    project.land()
    assert len(log.read_text()) == 2


@pytest.mark.parametrize("python", ["PYTHONPATH=. {} -B", "{} -B -E"])
def test_a_python_that_cannot_tell_what_it_uses_counts_all_code(repo, machine, tmp_path, python):
    log = tmp_path / "prepared"
    prepare = f"echo >> {log}; {python.format(sys.executable)} export.py; {PREPARE}"
    project = Project(repo, machine, is_prepared=True, prepare=prepare, sources=["sources/"])
    counts = []
    for files in (
        {"export.py": "import helper", "helper.py": ""},
        {"README.md": "words"},
        {"helper.py": "# new"},
    ):
        project.files |= files
        project.land()
        counts.append(len(log.read_text()))
    assert counts == [1, 1, 2]


def test_a_link_that_leads_elsewhere_counts(repo, machine, tmp_path):
    (repo.path / "current").symlink_to("conf/a.txt")
    project, prepared = exporting(
        repo, machine, tmp_path, "", "open('cur' + 'rent')", {"conf/b.txt": "wider"}
    )
    (repo.path / "current").unlink()
    (repo.path / "current").symlink_to("conf/b.txt")
    project.land()
    assert prepared() == 2


def exporting(repo, machine, tmp_path, arguments, export, files=None):
    """A measured project whose `prepare` runs this code, and how often it has."""
    log = tmp_path / "prepared"
    prepare = f"echo >> {log}; {PREPARE}; {sys.executable} -B export.py {arguments}"
    project = Project(repo, machine, is_prepared=True, prepare=prepare, sources=["sources/"])
    project.files |= {"export.py": f"import glob, os, pathlib\n{export}", "conf/a.txt": "", "helper.py": ""}
    project.files |= files or {}
    project.land()
    return project, lambda: len(log.read_text())


@pytest.mark.parametrize(
    ("arguments", "export", "name", "runs"),
    [
        ("$MODEL_VERSION", "", "MODEL_VERSION", 2),
        ("", "os.getenv('width')", "width", 2),
        ("", "[os.getenv(f'NET_{option}') for option in 'AB']", "NET_A", 2),
        ("$HUB_TOKEN", "", "HUB_TOKEN", 1),
        ("", "", "MODEL_VERSION", 1),
    ],
)
def test_a_variable_that_prepare_reads_counts(
    repo, machine, tmp_path, monkeypatch, arguments, export, name, runs
):
    project, prepared = exporting(repo, machine, tmp_path, arguments, export)
    monkeypatch.setenv(name, "team/wider")
    project.land()
    project.land()
    kept = [file.read_text() for file in (tmp_path / "cache").rglob("*ingredients.json")]
    assert (prepared(), ["team/wider" in text for text in kept]) == (runs, [False])


@pytest.mark.parametrize(
    ("arguments", "export"),
    [
        ("", "glob.glob('conf/*.txt'), os.listdir('lib')"),
        ("", "list(pathlib.Path('conf').iterdir())"),
        ("conf/*.txt", ""),
    ],
)
def test_a_folder_that_prepare_lists_counts_unless_it_is_for_imports(
    repo, machine, tmp_path, arguments, export
):
    imports = "import helper, importlib.metadata\nlist(importlib.metadata.distributions())\n"
    project, prepared = exporting(repo, machine, tmp_path, arguments, imports + export)
    repo.git("clean", "-qfX", "lib", "model.onnx")
    project.files["README"] = "words"
    project.land()
    assert prepared() == 1
    project.files["conf/b.txt"] = ""
    project.land()
    assert prepared() == 2


@pytest.mark.parametrize(
    ("arguments", "export", "changed"),
    [
        ("; sh scripts/outer.sh", "", "scripts/inner.sh"),
        ("; sh scripts/outer.sh", "", "conf/a.txt"),
        ("", "'model.onnx', 'tables/vocab.spm'", "tables/vocab.spm"),
        ("", "open('conf/b.yaml')", "tables/vocab.spm"),
        ("", "'model.onnx', 'ignored.safetensors'", "ignored.safetensors"),
        ("", "'model.onnx'", "weights/unnamed.onnx"),
    ],
)
def test_a_file_that_no_python_opens_counts(repo, machine, tmp_path, arguments, export, changed):
    files = {
        ".gitignore": "/lib\n/model.onnx\n/ignored.*\n",
        "scripts/outer.sh": 'sh "$(dirname "$0")/inner.sh"',
        "scripts/inner.sh": "true --config=conf/a.txt",
        "conf/b.yaml": "vocabulary: tables/vocab.spm",
    }
    files.setdefault(changed, "")
    project, prepared = exporting(repo, machine, tmp_path, arguments, export, files)
    repo.git("clean", "-qfX", "lib", "model.onnx")
    project.files["README"] = "words"
    project.land()
    assert prepared() == 1
    project.files[changed] += " # changed"
    project.land()
    assert prepared() == 2


def test_a_source_that_names_no_file_is_refused(counted):
    project, _ = counted
    project.settings["sources"] = ["sources/", "sorces/"]
    project.commit()
    done = project.perfwatch("run")
    assert (done.code, "'sorces/'" in done.err) == (2, True)


def test_bisect_builds_neither_good_nor_bad_when_both_are_cached(machine, counted):
    project, prepared = counted
    good = project.land()
    project.set_model(activation="Sigmoid")
    bad = project.land()
    found = project.perfwatch("bisect", good, "--format", "json").json
    assert (found["first_bad"], machine.builds, prepared()) == (bad, 2, 2)


def test_an_ignored_file_among_the_sources_counts(repo, counted):
    project, prepared = counted
    project.settings["sources"] = ["sources/"]
    project.files[".gitignore"] += "*.ckpt\n"
    for checkpoint in ("first", "first", "second"):
        project.files["sources/weights.ckpt"] = checkpoint
        project.land()
    assert prepared() == 2
