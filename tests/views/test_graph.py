"""What is drawn: connections, selections, colours and marks."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Measurement, Profile
from perfwatch.errors import InputError, UnavailableError
from perfwatch.gate.verdict import Change
from perfwatch.readers.export import read_export
from perfwatch.views.graph import Drawing, draw_engine, engine_svg, render
from perfwatch.views.graph.dot import engine_dot
from perfwatch.views.graph.flow import trace_flow
from perfwatch.views.graph.selection import select_layers
from perfwatch.views.palette import KIND_COLORS, PRECISION_COLORS, heat_color
from tests.support import require

SVG = "{http://www.w3.org/2000/svg}"
EVERYTHING = Drawing(regions=True, region_names=True, metadata=True, constants=True, details=True)


@pytest.fixture(scope="module")
def graphviz():
    require(shutil.which("dot"), "needs Graphviz")


def tensor(name, channels=8):
    return {"Name": name, "Dimensions": [1, channels, 4, 4], "Format/Datatype": "Row major linear FP32"}


def layer(name, reads=(), writes=(), layer_type="ElementWise", **keys):
    inputs, outputs = ([tensor(t) if isinstance(t, str) else t for t in side] for side in (reads, writes))
    return {"Name": name, "LayerType": layer_type, "Inputs": inputs, "Outputs": outputs, **keys}


def engine_of(*layers, bindings=("x", "y"), times=None):
    profile = times and Profile(names=tuple(layer["Name"] for layer in layers), mean_ms=times)
    info = json.dumps({"Layers": layers, "Bindings": bindings})
    return derive(Measurement(layer_info=info, profile=profile))


def chain(length, also_reads=lambda index: []):
    names = ["x", *(f"t{index}" for index in range(1, length)), "y"]
    return engine_of(*(layer(f"l{i}", [names[i], *also_reads(i)], [names[i + 1]]) for i in range(length)))


def connections(engine, constants=False):
    """`a>b` for a tensor, and `a~b` for the order alone."""

    def name(node):
        return node.tensor.name if node.tensor else engine.layers[node.position].name

    links = trace_flow(engine, constants).links
    return {f"{name(link.source)}{'>' if link.tensor else '~'}{name(link.target)}" for link in links}


def selected(engine, **choices):
    positions = select_layers(engine, trace_flow(engine, False), Drawing(**choices))
    return {engine.layers[position].name for position in positions}


def texts(svg, tag="text"):
    return [element.text or "" for element in ElementTree.fromstring(svg).iter(SVG + tag)]


def statement(engine, position, **choices):
    body = engine_dot(engine, Drawing(**choices)).body
    return next(line for line in body if line.startswith(f"\tlayer{position} ["))


def test_no_ops_are_folded_unless_they_take_time():
    layers = [
        layer("a", "x", "p"),
        layer("n", "p", "q", "NoOp"),
        layer("b", "q", "r"),
        layer("m", "r", "y", "NoOp"),
    ]
    assert connections(engine_of(*layers)) == {"x>a", "a>b", "b>y"}
    assert connections(engine_of(*layers, times=(1, 0.5, 1, 0))) == {"x>a", "a>n", "n>b", "b>y"}


def test_a_reused_name_links_to_its_latest_writer():
    engine = engine_of(layer("a", "x", "p"), layer("b", "p", "p"), layer("c", "p", "y"))
    assert connections(engine) == {"x>a", "a>b", "b>c", "c>y"}


def test_a_concatenation_links_to_the_writer_of_each_part():
    half, whole = tensor("cat", 4), tensor("cat", 8)
    side_by_side = engine_of(layer("a", "x", [half]), layer("b", "x", [half]), layer("c", [whole], "y"))
    assert connections(side_by_side) == {"x>a", "x>b", "a>c", "b>c", "c>y"}
    growing = engine_of(layer("a", "x", [half]), layer("b", [half], [half]), layer("c", [whole], "y"))
    assert connections(growing) == {"x>a", "a>b", "a>c", "b>c", "c>y"}


def test_constants_appear_when_asked_for():
    engine = engine_of(layer("k", [], "c", "Constant"), layer("a", "xcw", "y", Constants=[tensor("bias")]))
    assert connections(engine) == {"x>a", "a>y"}
    assert connections(engine, constants=True) >= {"x>a", "k>a", "w>a", "bias>a", "a>y"}


def test_an_export_without_bindings_still_shows_its_input():
    assert connections(engine_of(layer("a", "xw", "y"), bindings=())) == {"x>a"}


def test_names_alone_are_drawn_in_order():
    assert connections(engine_of("a", "b", "c")) == {"a~b", "b~c"}


def test_resnet_has_its_eight_residual_joins(corpus):
    links = trace_flow(read_export([corpus / "resnet18-a100-fp32"]), False).links
    targets = [link.target for link in links]
    assert sum(targets.count(target) == 2 for target in set(targets)) == 8
    assert all(link.tensor for link in links)


def test_a_query_takes_matches_and_their_neighbours():
    assert selected(chain(9), query="^l(1|6)$") == {"l0", "l1", "l2", "l5", "l6", "l7"}


def test_a_query_reads_metadata_to_its_end():
    marked = layer("c", "q", "y", Metadata="-" * 20_000 + "needle")
    assert selected(engine_of(layer("a", "x", "p"), layer("b", "p", "q"), marked), query="needle") == {
        "b",
        "c",
    }


def test_a_beam_goes_up_and_down_but_not_sideways():
    engine = engine_of(
        layer("a", "x", "p"), layer("b", "p", "q"), layer("c", "p", "r"), layer("d", "qr", "y")
    )
    assert selected(engine, beam=("b", 10**9)) == {"a", "b", "d"}
    assert selected(engine, beam=("b", 0)) == {"b"}
    assert selected(engine, beam=("r", 0)) == {"c", "d"}


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"query": "("}, "not a regular expression"),
        ({"query": "absent"}, "matches no layer"),
        ({"beam": ("absent", 1)}, "no layer or tensor"),
        ({"beam": ("l", 1)}, "3 layers contain"),
    ],
)
def test_a_selection_of_nothing_is_refused(choices, message):
    with pytest.raises(InputError, match=message):
        selected(chain(3), **choices)


def test_colours():
    engine = engine_of(layer("a", "x", "p", "CaskPooling"), layer("b", "p", "y", "Reformat"), times=(1, 4))
    assert KIND_COLORS["pooling"] in statement(engine, 0)
    assert PRECISION_COLORS["FP32"] in statement(engine, 0, color_by="precision")
    assert heat_color(0.25) in statement(engine, 0, color_by="time")
    assert 'fontcolor="#FFFFFF"' in statement(engine, 1, color_by="time")
    for color_by in ("type", "precision", "time"):
        assert KIND_COLORS["reformat"] in statement(engine, 1, color_by=color_by)
        assert KIND_COLORS["reformat"] not in statement(engine, 0, color_by=color_by)


def test_noise_is_not_marked_and_a_removed_layer_is_listed():
    engine = engine_of(layer("a", "x", "p"), layer("b", "p", "y"), times=(1, 4))
    changes = (
        Change(base=("b",), head=("b",), delta_ms=2, cause="same_kernel", head_positions=(1,)),
        Change(base=("a",), head=("a",), delta_ms=0.01, cause="same_kernel", head_positions=(0,)),
        Change(base=("old",), head=(), delta_ms=-0.5, cause="layer_removed"),
    )
    assert "same kernel" not in statement(engine, 0, changes=changes)
    assert "▲ same kernel +2.0000 ms" in statement(engine, 1, changes=changes)
    source = engine_dot(engine, Drawing(changes=changes)).source
    assert "2 changes, +1.5100 ms in all" in source
    assert "gone: old (-0.5000 ms)" in source


AWKWARD_NAMES = [
    '<script>alert("x")</script>',
    '"]; a -> b; //',
    "back\\slash \\N \\G \\n \\l \\",
    '\\"',
    "&amp; &nosuch; &#60; ]]> -->",
    "<<b>x</b>>",
    "a:b:n {x|y}",
    "卷积 é 🙂",
]


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text(graphviz, name):
    engine = engine_of(layer(name, "x", [name + "!"], TacticName=name), layer("b", [name + "!"], "y"))
    svg = engine_svg(engine, EVERYTHING)
    assert {name, name + "!"} <= set(texts(svg))
    assert name in [title.split("\n")[0] for title in texts(svg, "title")]
    assert svg.count('class="node"') == 5
    assert "<script" not in svg


@settings(max_examples=30)
@given(st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from('\\"<>&;\n\x00\x1e ')))
@example("")
@example(" ")
@example("\ufffe\uffff")
@example("\\" * 20_000)
@example('"&' * 20_000)
@example("🙂" * 20_000)
def test_any_text_draws(graphviz, text):
    odd = layer(text, [f"x{text}"], [f"y{text}"], f"T{text}", Metadata=text, TacticName=text)
    svg = engine_svg(engine_of(odd, bindings=(f"x{text}", f"y{text}")), EVERYTHING)
    assert svg.count('class="node"') == 3


def test_long_metadata_is_cut_to_a_readable_box(graphviz):
    metadata = "\x1e".join(f"[ONNX Layer: /block.{index}/MatMul]" for index in range(700))
    assert len(metadata) > 20_000
    svg = engine_svg(engine_of(layer("a", "x", "y", Metadata=metadata)), EVERYTHING)
    assert "/block.0/MatMul" in "".join(texts(svg))
    assert max(map(float, ElementTree.fromstring(svg).get("viewBox").split())) < 700


def test_inline_svg_refers_to_nothing(graphviz, corpus):
    svg = engine_svg(read_export([corpus / "resnet18-a100-qat"]))
    assert svg.startswith("<svg ")
    assert re.findall(r"href|src=|url\(|<!|<\?| id=|style|https?://[^\"]*", svg) == [SVG[1:-1]]
    assert texts(svg).count("Reformat") + texts(svg).count("Reformat (Q/DQ)") == 12


def test_a_tensor_read_by_every_block_becomes_tags_and_the_graph_stays_whole(graphviz):
    engine = chain(300, also_reads=lambda index: ["t1"] if index % 15 == 14 else [])
    assert texts(engine_svg(engine)).count("from l0") == 19  # the first reader is near enough for a line
    assert "from l0" not in engine_dot(chain(60, lambda index: ["t1"] * (index == 59)), Drawing()).source


def test_a_huge_graph_is_refused_but_a_part_of_it_draws(graphviz, tmp_path):
    engine = chain(6100)
    with pytest.raises(InputError, match=r"too large.*--query"):
        draw_engine(engine, tmp_path / "a.svg")
    assert engine_svg(engine) is None
    draw_engine(engine, tmp_path / "a.svg", Drawing(query="^l77$"))
    assert "3 of 6,100 layers" in texts((tmp_path / "a.svg").read_bytes())


@pytest.fixture
def fake_dot(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "dot").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "dot").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return install


def test_a_layout_that_stalls_is_stopped(fake_dot, tmp_path, monkeypatch):
    fake_dot(f"exec {shutil.which('sleep')} 600")
    monkeypatch.setattr(render, "TIMEOUT_S", 0.2)
    with pytest.raises(InputError, match=r"did not lay.*--query"):
        draw_engine(chain(2), tmp_path / "a.svg")
    assert not (tmp_path / "a.svg").exists()


@pytest.mark.parametrize("script", ["echo trouble >&2; exit 1", "echo '<svg'", "exit 0"])
def test_a_failing_graphviz_is_reported(fake_dot, tmp_path, script):
    fake_dot(script)
    with pytest.raises(UnavailableError, match="Graphviz"):
        draw_engine(chain(2), tmp_path / "a.svg")
    assert engine_svg(chain(2)) is None


def test_no_inline_svg_without_graphviz_or_layers(tmp_path, monkeypatch):
    assert engine_svg(derive(Measurement())) is None
    monkeypatch.setenv("PATH", str(tmp_path))
    assert engine_svg(chain(2)) is None


def test_graphviz_reads_the_dot_file_without_a_warning(graphviz, corpus, tmp_path):
    draw_engine(read_export([corpus / "alexnet-trt10-rebuild" / "a"]), tmp_path / "a.dot", EVERYTHING)
    done = subprocess.run(["dot", "-Tplain", tmp_path / "a.dot"], capture_output=True, text=True, check=True)
    assert "Warning" not in done.stderr
    assert done.stdout.count("\nnode layer") == 14
