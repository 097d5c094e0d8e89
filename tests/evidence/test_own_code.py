"""An old commit is built from its own code, and today's model never stands in for it."""

import json
import shutil
import sys

import pytest

from tests.evidence import made_up
from tests.evidence.project import Project
from tests.runs import check

EXPORT = """
import os, sys
import mynet
from tests.evidence import made_up
seed = int.from_bytes(os.urandom(4), "big") if mynet.IS_RANDOM else 0
with open(sys.argv[1], "wb") as file:
    file.write(made_up.model(mynet.ACTIVATION, mynet.COST, seed, comment=os.getcwd()))
"""
# As setuptools writes one for an editable install of a flat layout.
FINDER = """
import sys
from importlib.util import spec_from_file_location
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {!r}) if name == "mynet" else None
sys.meta_path.append(Finder)
"""


def code(activation="Relu", cost=1.0, is_random=False):
    return f"ACTIVATION, COST, IS_RANDOM = {activation!r}, {cost}, {is_random}\n"


@pytest.fixture
def exported(repo, machine, tmp_path, monkeypatch):
    """A project whose `prepare` imports `mynet` from src/, however that is installed."""
    site = tmp_path / f"user/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    site.mkdir(parents=True)
    (site / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(site)!r})")
    monkeypatch.setenv("PYTHONPATH", f"{site}:{made_up.__file__.rpartition('/tests/')[0]}")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def make(install="path", onnx="built.onnx", flags="", **settings):
        if install == "path":
            (site / "mynet.pth").write_text(str(repo.path / "src"))
        elif install == "finder":
            (site / "mynet_finder.py").write_text(FINDER.format(str(repo.path / "src/mynet/__init__.py")))
            (site / "mynet.pth").write_text("import mynet_finder")
        else:
            (site / "mynet-1.dist-info").mkdir()
            (site / "mynet-1.dist-info/direct_url.json").write_text(json.dumps({"url": repo.path.as_uri()}))
        project = Project(
            repo, machine, onnx=onnx, prepare=f"{flags} {sys.executable} export.py {onnx}", **settings
        )
        project.files |= {"export.py": EXPORT, ".gitignore": "built.onnx"}

        def land(*how, measure=True, **more):
            project.files["src/mynet/__init__.py"] = code(*how, **more)
            sha = project.commit()
            if install == "copy":
                shutil.copytree(repo.path / "src/mynet", site / "mynet", dirs_exist_ok=True)
            if measure:
                project.run()
            return sha

        project.land_code = land
        return project

    make.site = site
    return make


def assert_paired_and_slower(project):
    status, result = project.verdict()
    latency = check(result, "latency")
    assert (status, latency["measure"]) == (1, "paired_ms")
    assert latency["head"] / latency["base"] == pytest.approx(made_up.SLOWER, rel=1e-3)


@pytest.mark.parametrize("install", ["path", "finder", "copy"])
def test_the_baseline_imports_its_own_code(exported, machine, tmp_path, install):
    project = exported(install)
    project.land_code()
    shutil.rmtree(tmp_path / "cache")
    machine.speed = 0.75
    project.land_code("Sigmoid")
    assert_paired_and_slower(project)


def test_a_model_at_an_absolute_path_is_the_baselines_own_and_todays_is_put_back(exported, machine, tmp_path):
    project = exported(onnx=str(tmp_path / "outside.onnx"))
    project.land_code()
    shutil.rmtree(tmp_path / "cache")
    machine.speed = 0.75
    project.land_code("Sigmoid")
    assert_paired_and_slower(project)
    assert b"Sigmoid" in (tmp_path / "outside.onnx").read_bytes()


def test_weights_that_prepare_draws_at_random_may_differ(exported, tmp_path):
    project = exported()
    project.land_code(is_random=True)
    shutil.rmtree(tmp_path / "cache")
    project.land_code("Sigmoid", is_random=True)
    assert_paired_and_slower(project)


def test_random_weights_are_drawn_anew_though_todays_are_kept_for_the_same_sources(
    exported, machine, tmp_path
):
    project = exported(sources=["export.py", "src"])
    project.land_code(is_random=True)
    shutil.rmtree(tmp_path / "cache")
    machine.speed = 1.25
    project.land_code(is_random=True)
    status, result = project.verdict()
    assert (status, check(result, "latency")["measure"]) == (0, "paired_ms")


@pytest.mark.parametrize("change", [{"activation": "Sigmoid"}, {"cost": made_up.SLOWER}])
def test_a_rebuild_that_gives_todays_model_is_refused_and_stores_nothing(exported, tmp_path, change):
    project = exported(flags="PERFWATCH_OLD_TREE=")  # as for a command that runs in a container
    good = project.land_code()
    shutil.rmtree(tmp_path / "cache")
    project.land_code(**change)
    status, result = project.verdict()
    assert (status, "not paired" in check(result, "latency")["note"]) == (1, True)

    done = project.perfwatch("bisect", good)
    assert (done.code, "another model" in done.err, project.verdict()) == (3, True, (status, result))


def test_bisect_finds_the_true_commit_through_an_editable_install(exported, tmp_path):
    project = exported()
    good = project.land_code()
    project.land_code(cost=1.001, measure=False)
    culprit = project.land_code("Sigmoid", measure=False)
    project.land_code("Sigmoid", 1.001)
    shutil.rmtree(tmp_path / "cache")
    assert project.perfwatch("bisect", good, "--format", "json").json["first_bad"] == culprit
    [series] = project.perfwatch("history", "--format", "json").json["series"]
    assert [step["commit"] for step in series["steps"]] == [culprit]


def test_an_outside_model_that_nothing_prepares_is_not_stored_as_an_old_commits(repo, machine, tmp_path):
    (outside := tmp_path / "outside.onnx").write_bytes(made_up.model())
    project = Project(repo, machine, onnx=str(outside))
    project.land()
    between = project.commit()
    outside.write_bytes(made_up.model("Sigmoid"))
    project.land()
    done = project.perfwatch("run", "--commits", f"{between}~..{between}")
    assert (done.code, "may be today's model" in done.err, project.verdict()[0]) == (3, True, 1)


@pytest.fixture
def pinned(exported, repo):
    """A project whose model depends on a package that each job installs, and a way to change that."""
    project = exported()
    project.settings["sources"] = ["export.py", "requirements.txt"]

    def pin(activation):
        (exported.site / "mynet.py").write_text(code(activation))
        project.files["requirements.txt"] = activation

    pin("Relu")
    project.base = project.land()
    return project, pin


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_baseline_is_never_made_with_todays_variable(exported, tmp_path, monkeypatch, is_cached):
    project = exported()
    project.settings["sources"] = ["export.py"]
    project.files["export.py"] = EXPORT.replace("mynet.ACTIVATION", "os.environ['ACTIVATION']")
    monkeypatch.setenv("ACTIVATION", "Relu")
    project.land_code()
    if not is_cached:
        shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("ACTIVATION", "Sigmoid")
    project.land_code()
    status, result = project.verdict()
    assert (status, check(result, "latency")["measure"] == "paired_ms") == (1, is_cached)


def test_a_rejected_rebuild_is_not_kept_for_its_sources(pinned, repo, tmp_path):
    project, pin = pinned
    shutil.rmtree(tmp_path / "cache")
    repo.git("switch", "-qc", "bump")
    pin("Sigmoid")
    project.commit()
    project.run("pull_request")
    repo.git("switch", "-q", "main")
    pin("Relu")
    project.land()
    assert project.verdict()[0] == 0


def test_todays_package_is_not_stored_as_the_model_of_an_unmeasured_commit(pinned, repo, tmp_path):
    project, pin = pinned
    project.commit()
    shutil.rmtree(tmp_path / "cache")
    repo.git("switch", "-qc", "bump")
    pin("Sigmoid")
    project.commit()
    project.run("pull_request")
    status, result = project.verdict("pull_request")
    assert (status, result["base"]["commit"]) == (1, project.base)
