import shutil
from xml.etree import ElementTree

import pytest

from tests.support import perfwatch, require


@pytest.fixture
def graphviz():
    require(shutil.which("dot"), "needs Graphviz")


@pytest.fixture
def export(corpus, tmp_path):
    """A copy of AlexNet's files that can be written beside."""
    for part in ("graph", "profile"):
        source = corpus / "alexnet-trt10-rebuild" / "a" / f"alexnet_fp16.{part}.json"
        shutil.copyfile(source, tmp_path / f"{part}.json")
    return tmp_path


def visible(svg_file):
    return [text.text for text in ElementTree.parse(svg_file).iter("{http://www.w3.org/2000/svg}text")]


def drawn(export, *flags):
    finished = perfwatch("draw", "graph.json", *flags, cwd=export)
    assert finished.code == 0, finished.err
    return visible(export / "graph.json.svg")


@pytest.mark.parametrize(
    ("flags", "path", "start"),
    [
        (["graph.json"], "graph.json.svg", b"<svg"),
        (["graph.json", "-of", "png"], "graph.json.png", b"\x89PNG"),
        (["graph.json", "--output_format=dot"], "graph.json.dot", b"digraph"),
        (["graph.json", "-o", "new/a.PNG"], "new/a.PNG", b"\x89PNG"),
        (["graph.json", "-o", "a", "-of", "dot"], "a.dot", b"digraph"),
        (["."], "engine.svg", b"<svg"),
    ],
)
def test_where_the_picture_goes(graphviz, export, flags, path, start):
    finished = perfwatch("draw", *flags, cwd=export)
    assert (finished.code, finished.out) == (0, "")
    assert path in finished.err
    assert (export / path).read_bytes().startswith(start)


@pytest.mark.parametrize("output_format", ["svg", "png", "dot"])
def test_a_folder_with_its_picture_in_it_draws_again(graphviz, export, output_format):
    assert [perfwatch("draw", export, "-of", output_format).code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("spellings", "text"),
    [
        (["-pj=profile.json", "--profiling_json=profile.json"], "0.2458 ms (44.7%)"),
        (["-dm", "--display_metadata"], "[ONNX Layer: /Flatten]"),
        (["-dc", "--display_constant"], "__mye583_dconst"),
        (["-drn", "--display_region_names"], "/features/features.2/MaxPool_output_0"),
        (["-q=features.2/Max", "--query=features.2/Max"], "4 of 14 layers"),
        (["-b=/features/features.2/MaxPool,2", "--beam=features.2/,2"], "5 of 14 layers"),
        (["--color-by=precision"], "Pooling, FP16"),
    ],
)
def test_each_flag_adds_its_text(graphviz, export, spellings, text):
    assert text not in drawn(export)
    for spelling in spellings:
        assert text in drawn(export, spelling)


def test_names_can_be_left_out_and_tensors_can_be_nodes(graphviz, export):
    name = "/features/features.2/MaxPool"
    assert name in drawn(export)
    nodes = (export / "graph.json.svg").read_text().count('class="node"')
    for flags in (["-dr", "-no_ln"], ["--display_regions", "--no_layer_names"]):
        assert name not in drawn(export, *flags)
        # Thirteen layers in a row have twelve tensors between them.
        assert (export / "graph.json.svg").read_text().count('class="node"') == nodes + 12


def test_a_baseline_marks_the_lost_fusion_and_the_new_reformats(graphviz, corpus, tmp_path):
    head, base = corpus / "resnet18-a100-qat", corpus / "resnet18-a100-qat-residual"
    assert perfwatch("draw", head, "--baseline", base, "-o", tmp_path / "a.svg").code == 0
    lines = visible(tmp_path / "a.svg")
    assert "▲ fusion lost +0.2243 ms over 2 layers" in lines
    assert sum(line.startswith("▲ reformat added") for line in lines) >= 9
    assert any(line.endswith("+0.3645 ms in all") for line in lines)


@pytest.mark.parametrize(
    "case",
    [
        "controlnet-trt8-commits/b",
        "inspector-reindented-trt10",
        "mnist-names-only-trt8/modelInformation.log",
        "mnist-trt10-rebuild/a/model-trained-exportLayerInfo.log",
        "resnet18-torchtrt-rebuild/a",
        "torchvision-trt10",
        "centerpoint-trt82-log",
    ],
)
def test_real_exports_draw(graphviz, corpus, tmp_path, case):
    finished = perfwatch("draw", corpus / case, "-dm", "-o", tmp_path / "a.svg")
    assert finished.code == 0, finished.err
    assert len(visible(tmp_path / "a.svg")) > 12


def test_without_graphviz_dot_is_still_written(export):
    asked_for_svg = perfwatch("draw", "graph.json", cwd=export, env={"PATH": str(export)})
    assert asked_for_svg.code == 3
    assert "apt install graphviz" in asked_for_svg.err
    assert (export / "graph.json.dot").read_text(encoding="utf-8").startswith("digraph")
    assert perfwatch("draw", "graph.json", "-of", "dot", cwd=export, env={"PATH": str(export)}).code == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["absent.json"], "absent.json"),
        (["graph.json", "-o", "a.jpg"], ".svg, .png or .dot"),
        (["graph.json", "-o", "a.svg", "-of", "png"], "different formats"),
        (["graph.json", "-o", "profile.json/a.dot"], "cannot be written"),
        (["graph.json", "--color-by", "time"], "-pj"),
        (["graph.json", "--beam", "Conv"], "number of hops"),
        (["graph.json", "--query", "PWN("], "not a regular expression"),
        (["graph.json", "--baseline", "absent"], "absent"),
    ],
)
def test_bad_input_exits_2(export, flags, message):
    finished = perfwatch("draw", *flags, cwd=export)
    assert finished.code == 2
    assert message in finished.err


def test_times_alone_are_neither_an_engine_nor_a_baseline(export, corpus):
    times = corpus / "alexnet-trt10-rebuild" / "a" / "alexnet_fp16.timing.json"
    for arguments in ([times], ["graph.json", "--baseline", times]):
        finished = perfwatch("draw", *arguments, "-o", "a.dot", cwd=export)
        assert finished.code == 2
        assert "timing.json: lists no layers" in finished.err


def test_a_baseline_of_other_shapes_is_called_out(export, corpus):
    finished = perfwatch("draw", export, "--baseline", corpus / "resnet18-a100-fp16", "-of", "dot")
    assert finished.code == 0
    assert "not comparable: the baseline has 32x3x224x224" in finished.err
