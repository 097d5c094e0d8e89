import pytest

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Measurement, Profile
from tests.engine.synthetic import engine_of, layer, layer_info, step

CHAIN = [step("a", "CaskPooling", "x", "h"), step("r", "Reformat", "h", "i"), step("b", "Scale", "i", "y")]


def times(engine):
    return [layer.latency_ms for layer in engine.layers]


def test_rows_join_by_name_and_occurrence():
    layers = [step("same", "Scale", "x", "h"), step("b", "Scale", "h", "i"), step("same", "Scale", "i", "y")]
    engine = engine_of(layers, [("b", 2.0), ("same", 1.0), ("same", 3.0)])
    assert times(engine) == [1.0, 2.0, 3.0]
    assert [layer.profile_row for layer in engine.layers] == [1, 0, 2]


@pytest.mark.parametrize("lost", ["a", "r", "b"])
def test_a_layer_that_must_have_run_needs_its_row(lost):
    with pytest.raises(ValueError, match=f"no row for 1 of the 3 layers, such as '{lost}'"):
        engine_of(CHAIN, [(name, 1.0) for name in "arb" if name != lost])


def test_one_of_a_concatenations_copies_needs_its_row():
    copies = [step("p copy", "Reformat", "x", "y"), step("q copy", "Reformat", "x", "y")]
    with pytest.raises(ValueError, match="must have run"):
        engine_of(copies, [("p copy", 1.0)])


def test_names_alone_need_their_rows_too():
    with pytest.raises(ValueError, match="must have run"):
        engine_of(["a", "b"], [("a", 1.0)])


@pytest.mark.parametrize("extra", ["stranger", "a"])
def test_a_row_without_a_layer_is_of_another_build(extra):
    with pytest.raises(ValueError, match="different builds: 1 of the profile's 4 rows"):
        engine_of(CHAIN, [(name, 1.0) for name in (*"arb", extra)])


def test_layers_that_launch_nothing_need_no_row():
    engine = engine_of([layer("w", "wait"), *CHAIN], [(name, 1.0) for name in "arb"])
    assert times(engine) == [None, 1.0, 1.0, 1.0]


@pytest.mark.parametrize("jump", [[layer("j", "cjmp")], []])
def test_a_branch_that_never_ran_is_unmeasured(jump):
    taken = [*jump, step("p", "Scale", "x", "y")]
    other = [step("q", "Scale", "x", "h"), step("s", "Scale", "h", "y")]
    engine = engine_of(taken + other, [(layer["Name"], 1.0) for layer in taken])
    assert times(engine)[-3:] == [1.0, None, None]
    assert any("never ran" in hint for hint in engine.hints)


def test_a_train_station_excuses_skipped_work_but_not_a_lone_reformat():
    layers = [layer("[trainStation1]", "TrainStation"), *CHAIN]
    assert times(engine_of(layers, [("[trainStation1]", 0.5), ("a", 1.0)])) == [0.5, 1.0, None, None]
    with pytest.raises(ValueError, match="must have run"):
        engine_of(layers, [("[trainStation1]", 0.5), ("a", 1.0), ("b", 1.0)])


def test_a_loops_passes_add_up():
    engine = engine_of([step("body", "kgen", "x", "y"), layer("j", "cjmp")], [("body", 1.0), ("j", 0.25)] * 3)
    assert times(engine) == [3.0, 0.75]
    assert engine.totals.layer_sum_ms == 3.75


def test_a_logs_table_may_lack_idle_layers_but_not_work():
    def with_table(*names):
        table = Profile(names=names, mean_ms=(1.0,) * len(names), omits_idle_layers=True)
        return derive(Measurement(layer_info=layer_info(CHAIN), profile=table))

    assert times(with_table("a", "r")) == [1.0, 1.0, None]
    with pytest.raises(ValueError, match="must have run"):
        with_table("r", "b")


def test_a_profile_of_zeros_is_no_gain():
    totals = engine_of(CHAIN, [(name, 0.0) for name in "arb"]).totals
    assert (totals.layer_sum_ms, totals.reformat_ms, totals.reformat_count) == (None, None, 1)


def test_a_repeated_engine_keeps_each_runs_own_times():
    first, second = (engine_of(CHAIN, [(name, ms) for name in "arb"]) for ms in (1.0, 2.0))
    assert (times(first), times(second)) == ([1.0] * 3, [2.0] * 3)
    assert times(engine_of(CHAIN)) == [None] * 3


def test_only_the_measured_optimisation_profile_counts():
    def copy(mark, region):
        return [
            layer(f"__mye1_0_myl{region}_0", "shape_call"),
            step(f"__myl_Cast_myl{region}_1", "kgen", f"x{mark}", f"h{region}"),
            step(f"__myl_Add_myl{region}_2", "kgen", f"h{region}", f"y{mark}"),
        ]

    layers = copy("", 0) + copy(" [profile 1]", 1)
    for index in (0, 1):
        engine = engine_of(layers, optimization_profile=index)
        assert [layer.name for layer in engine.layers] == [each["Name"] for each in copy("", index)]
        assert (engine.input_names, engine.output_names) == (("x",), ("y",))
    with pytest.raises(ValueError, match="optimisation profile 2"):
        engine_of(layers, optimization_profile=2)


def test_a_branch_is_known_by_its_name_where_no_tensors_are_listed():
    assert times(engine_of(["a", "then/Conv", "else/Conv"], [("a", 1.0), ("then/Conv", 2.0)])) == [
        1.0,
        2.0,
        None,
    ]
    with pytest.raises(ValueError, match="must have run"):
        engine_of(["a", "res2a_branch1", "elsewhere"], [("a", 1.0)])
