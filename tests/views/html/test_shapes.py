"""The figures behind the pages' charts."""

import re
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from perfwatch.engine.measurement import Device
from perfwatch.gate.explain.changes import explain_changes
from perfwatch.gate.verdict import Change, CommitTotals, Comparison, Judgement, Result
from perfwatch.metrics import Totals
from perfwatch.readers.export import read_export
from perfwatch.views.html import comparison, engine_charts
from perfwatch.views.html.roofline import memory_bandwidth_gb_s, roofline
from perfwatch.views.html.waterfall import waterfall
from tests.gate.networks import chain, conv, pointwise


def result(base, head, **deltas_ms):
    changes = tuple(Change(base=(), head=(), delta_ms=ms, cause=cause) for cause, ms in deltas_ms.items())
    base, head = (
        CommitTotals(commit=None, totals=Totals(latency_ms=ms, layer_sum_ms=total))
        for ms, total in (base, head)
    )
    return Result(model=None, gpu=None, verdict="fail", base=base, head=head, changes=changes)


def test_the_waterfall_leads_from_one_latency_to_the_other():
    fall = waterfall(result((1.0, 1.2), (1.5, 2.0), tactic=-0.2, reformat_added=1.0), ())
    labels = ["base", "reformat added", "tactic changed", "outside the layers", "head"]
    assert [bar.label for bar in fall.bars] == labels
    assert [bar.ms for bar in fall.bars] == pytest.approx([1.0, 1.0, -0.2, -0.3, 1.5])
    ends = [end for bar in fall.bars for end in (bar.start, bar.end)]
    assert ends == pytest.approx([0, 0.5, 0.5, 1, 0.9, 1, 0.75, 0.9, 0, 0.75])


def test_a_pass_with_the_same_kernels_has_no_waterfall():
    failed = result((1.0, 1.0), (1.0, 1.02), same_kernel=0.02)
    assert waterfall(failed, ()) is not None
    assert waterfall(replace(failed, verdict="pass"), ()) is None


def test_the_waterfall_never_joins_a_latency_to_a_sum_of_layers():
    fall = waterfall(result((1.0, 1.2), (None, 2.0), tactic=0.8), ())
    assert not fall.is_latency
    assert [bar.ms for bar in fall.bars] == [1.2, 0.8, 2.0]
    assert waterfall(result((1.0, None), (1.5, None), tactic=None), ()) is None


def test_small_causes_get_an_axis_that_shows_them():
    fall = waterfall(result((100.0, 100.0), (101.0, 101.0), tactic=1.0), ())
    assert fall.axis_start_ms == 99.5
    assert fall.bars[1].end - fall.bars[1].start > 0.5


@given(st.lists(st.floats(0.001, 1000), min_size=1, max_size=25))
def test_tiles_have_their_areas_and_fill_the_box_once(sizes):
    boxes = engine_charts.divide(sorted(sizes, reverse=True), engine_charts.Box(0, 0, 2, 1))
    areas = [2 * size / sum(sizes) for size in sorted(sizes, reverse=True)]
    assert [box.width * box.height for box in boxes] == pytest.approx(areas)
    assert all(box.x + box.width < 2 + 1e-9 and box.y + box.height < 1 + 1e-9 for box in boxes)
    for a, b in combinations(boxes, 2):
        across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
        down = min(a.y + a.height, b.y + b.height) - max(a.y, b.y)
        assert min(across, down) < 1e-9


def test_charts_of_a_large_engine_are_bounded_and_lose_nothing():
    steps = [pointwise(f"p{at}", ms=0.001) for at in range(2000)]
    steps[1234] = conv("the slow one", ms=0.5)
    layers = chain(steps).layers
    columns = engine_charts.time_by_layer(layers).columns
    assert len(columns) <= 300
    assert max(columns, key=lambda column: column.box.height).position == 1234
    tiles = engine_charts.treemap(layers)
    assert len(tiles) <= 302
    assert sum(tile.ms for tile in tiles) == pytest.approx(2.499)
    bins = [column.figures for column in engine_charts.distribution(layers).columns]
    assert [tip.rpartition(": ")[2] for tip in bins] == ["1,999 layers", "1 layer"]


def test_a_table_that_is_cut_keeps_the_largest_changes_either_way(monkeypatch):
    monkeypatch.setattr(comparison, "MOST_ROWS", 2)
    base = chain([conv("gains", kernel=1, ms=0.9), conv("steady", kernel=3), conv("loses", kernel=5)])
    head = chain(
        [conv("gains", kernel=1), conv("steady", kernel=3, ms=0.02), conv("loses", kernel=5, ms=0.5)]
    )
    judged = Result(model=None, gpu=None, verdict="pass", changes=explain_changes(base, head))
    page = comparison.comparison_page(Judgement.of([Comparison(judged, base, head)]))
    assert re.findall(r'class="name head"><div><span>(\w+)', page) == ["loses", "gains"]
    assert "The 2 largest of 3 changes" in page


def test_the_roofline_has_the_bandwidth_that_nvidia_publishes(corpus):
    chart = roofline(read_export([corpus / "resnet18-a100-fp16"]))
    assert chart.is_rated
    assert round(chart.bandwidth_gb_s) == 1935  # the A100 80GB PCIe's data sheet
    assert chart.best_tflop_s < 312  # its FP16 peak
    assert all(0 < dot.x < 1 and 0 < dot.y < 1 for dot in chart.dots)


def test_the_bandwidth_comes_from_a_log_too(corpus):
    device = read_export([corpus / "sparsedrive-trt85-logs/map_det_inference.log"]).measurement.device
    assert round(memory_bandwidth_gb_s(device)) == 936  # the RTX 3090's data sheet


def test_a_roofline_dot_is_work_over_time_and_over_bytes():
    # 64 x 64 x 9 weights at 32 x 32 places, over two FP16 tensors, the weights and 64 biases.
    flops, moved = 2 * 64 * 64 * 9 * 32 * 32, 2 * (2 * 64 * 32 * 32 + 64 * 64 * 9 + 64)
    chart = roofline(chain([conv("only", ms=0.01)]))
    assert not chart.is_rated
    assert chart.best_tflop_s == pytest.approx(flops / 1e-5 / 1e12)
    assert chart.bandwidth_gb_s == pytest.approx(moved / 1e-5 / 1e9)
    assert roofline(chain([conv("only")], timed=False)) is None


def test_an_orins_memory_clock_gives_no_bandwidth():
    """An AGX Orin logs its GPU's 1.3 GHz there. That would give 83 GB/s, and its data sheet has 204.8."""
    properties = {"Memory Bus Width": "256 bits", "Memory Clock Rate": "1.3 GHz"}
    assert memory_bandwidth_gb_s(Device(name="Orin (16 SMs, 1.3 GHz memory)", properties=properties)) is None
