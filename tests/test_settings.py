import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfwatch.errors import InputError
from perfwatch.settings.accepted import AcceptedFile
from perfwatch.settings.project import Settings
from perfwatch.settings.toml import parse_toml, read_toml, toml_lines
from perfwatch.usecases.workspace import Workspace
from tests.runs import land

TEXT = '[models.resnet]\nonnx = "modèles/resnet.onnx"\nrules.latency = { threshold = "3%" }\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_mean_the_same(tmp_path, encoding):
    (tmp_path / "p.toml").write_text(TEXT, encoding=encoding, newline="\r\n")
    model = read_toml(tmp_path / "p.toml", Settings).models["resnet"]
    assert (model.onnx, model.rules.latency.threshold) == ("modèles/resnet.onnx", "3%")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("remtoe = 'x'", "Did you mean `remote`?"),
        ("[rules]\nlatancy = {}", "`rules.latancy`. Did you mean `latency`?"),
        ("[models.a.on.T4.rules.drift]\ntreshold = '1%'", "Did you mean `threshold`?"),
        ("[model.a]", "Did you mean `models`?"),
        ("[rules]\nmax_latency_ms = 2", "belongs"),
        ("rules.latency.threshold = 5", '"5%"'),
        ("rules.latency.threshold = '5'", '"5%"'),
        ("rules.latency.threshold = '-5%'", '"5%"'),
        ("rules.latency.threshold = 'nan%'", '"5%"'),
        ("rules.latency.level = 'fial'", "Did you mean `fail`?"),
        ("models.a.backend = 'onnx'", "models.a.backend"),
        ("max_latency_ms = nan", "max_latency_ms"),
        ("models.a.max_latency_ms = inf", "max_latency_ms"),
        ("remote = \u201cx\u201d", "straight quotes"),
        ("remote =\u00a0'x'", "plain spaces"),
        ("[rules", "line 1"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(tmp_path, text, said):
    (tmp_path / "p.toml").write_text(text + "\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"p\.toml") as refusal:
        read_toml(tmp_path / "p.toml", Settings)
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("onx = 'x'", ".onx`. Did you mean `onnx`?"),
        ("onnx = 3", ".onnx` must be text in quotes, not 3."),
        ("threads = 0", ".threads` must be a whole number > 0 and <= 1024, not 0."),
        ("precision = ['fp16', 'in8']", ".precision[2]` cannot be 'in8'"),
        ("shapes = { x = [1, 2] }", ".shapes.x` must be a whole number or text in quotes, not [1, 2]. Write"),
        ("shapes = [{ x = 1 }, { y = 1.5 }]", ".shapes[2].y` must be"),
        ("rules.latency = '5%'", ".rules.latency` must be a table"),
        ("rules.drift.threshold = '5'", ".rules.drift`: '5' is not a threshold"),
        ("on.T4 = {}\non.'NVIDIA L4'.max_latency_ms = -1", '.on."NVIDIA L4".max_latency_ms` must be'),
        ("on.T4.rules.p99.level = 1", ".on.T4.rules.p99.level` must be"),
        ("prepare = ['curl', 'a token']", ".prepare` must be text in quotes, not a list."),
        ("command = ''", '.command` must be text in quotes (not empty), not "".'),
        ("onnx = a.onnx", "]. Correct that line"),
    ],
)
def test_a_mistake_names_its_model(text, said):
    before, after = "[models.first]\nthreads = 2\n", "\n[models.last]\nthreads = 2\n"
    with pytest.raises(InputError) as refusal:
        parse_toml(f'{before}[models."bert.v2"]\n{text}{after}', Settings, "p.toml")
    assert f'models."bert.v2"{said}' in str(refusal.value)


@pytest.mark.parametrize("rules", ["", "rules.latncy = {}", "rules.latency = { base = '1', ceiling = 2 }"])
def test_a_mistake_in_an_acceptance_names_its_model(rules):
    entry = '[[accepted]]\nmodel = "{}"\ngpu = "T4"\nreason = "larger"\n'
    with pytest.raises(InputError, match=r"the entry for second, `accepted\[2\]"):
        parse_toml(f"{entry.format('first')}rules = {{}}\n{entry.format('second')}{rules}", AcceptedFile, "p")


def test_a_config_that_is_named_must_exist(repo):
    land(repo)
    assert repo.perfwatch("compare", "--config", "absent.toml").code == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_commits_settings_read_as_the_work_trees_do(repo, encoding):
    sha = repo.commit(files={"perfwatch.toml": TEXT.encode(encoding)})
    settings = Workspace.discover(cwd=repo.path).settings_at(sha)
    assert settings.models["resnet"].onnx == "modèles/resnet.onnx"


_TEXTS = st.text(st.characters(codec="utf-8"))
_VALUES = st.recursive(
    _TEXTS | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXTS, inner, max_size=3),
    max_leaves=5,
)


@given(st.dictionaries(_TEXTS, _VALUES, max_size=3))
def test_what_is_written_reads_back(values):
    assert parse_toml("\n".join(toml_lines(values)), dict, "written") == values
