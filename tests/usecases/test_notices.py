"""`compare` lists what a change alters in the settings and acceptances."""

import pytest

from perfwatch.settings.accepted import Acceptance, Allowance
from perfwatch.settings.project import Settings
from perfwatch.settings.toml import parse_toml
from perfwatch.usecases.judge.notices import acceptance_changes, settings_changes
from tests.runs import land, store


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("", 'rules.latency.level = "off"', ['`rules.latency.level` from the default to "off"']),
        ("max_latency_ms = 2", "", ["`max_latency_ms` from 2.0 to the default"]),
        (
            "",
            'on.L4.rules.drift.threshold = "50%"',
            ["adds the table `on.L4`", "`on.L4.rules.drift.threshold`"],
        ),
        ('gpus = ["a", "b"]', 'gpus = ["a"]', ['`gpus` from ["a", "b"] to ["a"]']),
        ("[models.m]", "models.m.gpus = []", ["`models.m.gpus` from the default to []"]),
        ("", 'remote = "git:empty"', ["`remote`"]),
        ("models.m.max_latency_ms = 2", "", ["removes the table `models.m`"]),
        ("", 'models.m.onnx = "m.onnx"', ["adds the table `models.m`", "`models.m.onnx`."]),
        (
            'models.m.shapes.level = "1x3"',
            'models.m.shapes.level = "2x3"',
            ['{"level": "1x3"} to {"level": "2x3"}'],
        ),
        ('models.m.precision = "fp16"', 'models.m.precision = "int8"', ['from "fp16" to "int8"']),
        ("", 'models.m.command = "true"', ["adds the table `models.m`", "`models.m.command`."]),
        ("", "runner.duration_s = 0.1", ["`runner.duration_s` from 2.0 to 0.1"]),
        ("gpus = []", "# only a comment", []),
    ],
)
def test_changes_to_the_gate_are_noticed(before, after, said):
    notices = settings_changes(*(parse_toml(text, Settings, "test") for text in (before, after)))
    assert len(notices) == len(said)
    assert all(part in notice for part, notice in zip(said, notices, strict=True))


def test_unreadable_earlier_settings_are_noticed():
    assert "could not be read" in settings_changes(None, Settings())[0]


def test_a_raised_ceiling_is_noticed():
    old, new = (
        Acceptance(model="m", gpu="g", reason="Why", rules={"latency": Allowance(base=1, ceiling=ceiling)})
        for ceiling in (2, 9)
    )
    assert acceptance_changes([old], [old]) == []
    assert "latency from 1.0000 ms up to 9.0000 ms" in acceptance_changes([old], [new])[0]


def test_every_format_names_each_setting_and_quotes_no_command(repo):
    land(repo, files={"perfwatch.toml": "[models.net]"})
    texts = ("prepare", "evaluate", "onnx", "input_data", "reference", "timing_cache")
    lines = ['remote = "https://me:s3cr3t@example.invalid"', 'runner.trtexec = "s3cr3t"', "[models.net]"]
    lines += [f'{key} = "s3cr3t"' for key in texts] + ['trtexec_args = ["--s3cr3t"]', 'shapes.x = "1x3"']
    land(repo, files={"perfwatch.toml": "\n".join(lines)})
    repo.commit(files={"perfwatch.toml": "[models.net]"})  # the head's own settings are listed, not today's
    forms = ("table", "json", "markdown", "junit")
    shown = [
        repo.perfwatch("compare", "HEAD~2", "HEAD~1", "--format", form, "--html", "v.html").out
        for form in forms
    ]
    names = ["remote", "runner.trtexec", *(f"models.net.{key}" for key in (*texts, "trtexec_args", "shapes"))]
    for text in (*shown, (repo.path / "v.html").read_text()):
        assert ([name for name in names if name not in text], "s3cr3t" in text) == ([], False)


def test_an_edit_is_listed_and_settings_outside_git_are_not(repo):
    land(repo)
    land(repo)
    (repo.path / "perfwatch.toml").write_text("max_latency_ms = 9")
    assert repo.perfwatch("compare", "--format", "json").json["notices"] == []
    land(repo, files={"perfwatch.toml": "max_latency_ms = 9"})
    land(repo)
    (repo.path / "perfwatch.toml").write_text("max_latency_ms = 10")
    store(repo, dirty=True)
    [notice] = repo.perfwatch("compare", "--format", "json").json["notices"]
    assert notice == "This changes `max_latency_ms` from 9.0 to 10.0."
