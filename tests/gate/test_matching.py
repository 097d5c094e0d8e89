import itertools
import random
import re

import pytest

from perfwatch.gate.matching.match import match_layers
from perfwatch.readers.export import read_export
from tests.gate.networks import Step, anonymous, chain, conv, engine_of, generated, pointwise, pool

QUANTIZED = ["qat", "qat-residual", "qat-residual-qgap"]
RESNETS = ["fp32", "fp16", *QUANTIZED]


def resnet(corpus, build):
    return read_export([corpus / f"resnet18-a100-{build}"])


def groups_by_name(base, head):
    return {
        (tuple(base.layers[at].name for at in old), tuple(head.layers[at].name for at in new))
        for old, new in match_layers(base, head)
    }


def partners(base, head):
    """For each position in the base, the positions that it is grouped with in the head."""
    return {at: new for old, new in match_layers(base, head) for at in old}


def convolutions_in_model_order(engine):
    """The exporter numbers nodes in the model's order, whatever order the engine runs them in."""
    numbers = {at: re.search(r"(?:Conv|Gemm)_(\d+)", layer.name) for at, layer in enumerate(engine.layers)}
    found = [at for at, layer in enumerate(engine.layers) if "Conv" in layer.type]
    return sorted(found, key=lambda at: int(numbers[at][1]))


def weights(engine):
    found = (
        (re.match(r"(\S+)\.weight ", layer.name), at)
        for at, layer in enumerate(engine.layers)
        if "Conv" in layer.type
    )
    return {name[1]: at for name, at in found}


@pytest.mark.parametrize("renamed", [(), (0,), (0, 1)])
@pytest.mark.parametrize("builds", list(itertools.permutations(QUANTIZED, 2)), ids="→".join)
def test_all_21_convolutions_pair_by_their_weights(corpus, builds, renamed):
    engines = [resnet(corpus, build) for build in builds]
    was, now = map(weights, engines)
    found = partners(*(anonymous(one, side) if side in renamed else one for side, one in enumerate(engines)))
    assert len(was) == 21
    for name, at in was.items():
        assert set(found[at]) & set(now.values()) == {now[name]}, name


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("builds", list(itertools.permutations(RESNETS, 2)), ids="→".join)
def test_convolutions_pair_between_any_two_resnets(corpus, builds, renamed):
    base, head = (resnet(corpus, build) for build in builds)
    truth = list(zip(convolutions_in_model_order(base), convolutions_in_model_order(head), strict=True))
    if renamed:
        base, head = anonymous(base, 1), anonymous(head, 2)
    found = partners(base, head)
    assert len(truth) == 21
    assert all(y in found[x] for x, y in truth)
    assert sorted(match_layers(base, head)) == sorted((old, new) for new, old in match_layers(head, base))


@pytest.mark.parametrize(("was", "now"), ["ab", "bc"])
def test_controlnet_pairs_alike_with_and_without_its_names(corpus, was, now):
    base, head = (read_export([corpus / "controlnet-trt8-commits" / build]) for build in (was, now))
    named, unnamed = partners(base, head), partners(anonymous(base, 1), anonymous(head, 2))
    working = [
        at for at, layer in enumerate(base.layers) if layer.kind not in ("reformat", "noop", "constant")
    ]
    assert all(named[at] for at in working)
    assert [at for at in working if named[at] != unnamed[at]] == []
    for at in working:
        if base.layers[at].macs:
            assert [head.layers[other].params for other in named[at]] == [base.layers[at].params]
        if was == "b":
            assert [head.layers[other].onnx_nodes for other in named[at]] == [base.layers[at].onnx_nodes]


def test_two_exporters_of_one_network_pair_every_product(corpus):
    base = read_export([corpus / "resnet18-torchtrt-rebuild" / "a"])
    head = read_export([corpus / "torchvision-trt10"])
    found = partners(base, head)
    products = [at for at, layer in enumerate(base.layers) if layer.macs]
    assert len(products) == 21
    for at in products:
        module = re.search(r"-\[(/.*?)/(convolution|addmm)", base.layers[at].name)[1]
        [partner] = found[at]
        source = re.sub(r"/(\w+)/\1\.", r"/\1/", head.layers[partner].onnx_nodes[0])
        assert source.startswith(module + "/")


def test_a_renumbered_name_is_not_trusted_over_the_order():
    base = chain([conv(f"Conv_{number}") for number in range(6)])
    steps = [conv(f"Conv_{number}") for number in range(7)]
    steps[2] = pointwise("Relu_2")
    assert partners(base, chain(steps)) == {0: (0,), 1: (1,), 2: (3,), 3: (4,), 4: (5,), 5: (6,)}


def test_a_name_that_now_means_other_work_is_not_trusted():
    base = chain([conv("Conv_0", 1), conv("Conv_1", 3), conv("Conv_2", 5)])
    head = chain([conv("Conv_0", 7), conv("Conv_1", 1), conv("Conv_2", 3), conv("Conv_3", 5)])
    assert partners(base, head) == {0: (1,), 1: (2,), 2: (3,)}


def test_names_tell_equal_layers_apart():
    base = chain([conv(name) for name in ("q", "k", "v")])
    assert partners(base, chain([conv(name) for name in ("v", "q", "k")])) == {0: (1,), 1: (2,), 2: (0,)}
    head = chain([conv(name) for name in ("q", "new", "k", "v")])
    assert partners(base, head) == {0: (0,), 1: (2,), 2: (3,)}


def blocks(count):
    return [
        step
        for block in range(count)
        for step in (
            conv(f"a{block}", 1),
            pointwise(f"b{block}"),
            conv(f"c{block}"),
            conv(f"d{block}"),
            pool(f"e{block}"),
        )
    ]


@pytest.mark.parametrize("seed", range(12))
def test_scattered_edits_in_repeated_blocks_shift_no_pair(seed):
    noise = random.Random(seed)
    steps = blocks(200)
    edited = list(steps)
    for block in sorted(noise.sample(range(0, 200, 4), noise.choice([1, 2, 5, 40])), reverse=True):
        at = 5 * block
        edit = noise.choice(["insert", "insert a copy", "remove", "widen"])
        if edit == "insert":
            edited[at + 3 : at + 3] = [
                conv(f"new{at}.{number}", 5) for number in range(noise.choice([1, 5, 12]))
            ]
        elif edit == "insert a copy":
            edited.insert(at + 1, conv(f"new{at}"))
        elif edit == "remove":
            del edited[at + noise.choice([0, 1, 4])]
        else:
            edited[at + 2] = conv(steps[at + 2].name, 7)
    found = partners(anonymous(chain(steps), 1), anonymous(chain(edited), 2))
    truth = {step.name: (at,) for at, step in enumerate(edited)}
    assert found == {at: truth.get(step.name, ()) for at, step in enumerate(steps)}


def test_a_fusion_lost_in_every_block_is_found_without_names():
    fused = [conv(f"c{block}", 1 + 2 * (block % 2), activation="RELU") for block in range(600)]
    split = [
        step for layer in fused for step in (conv(layer.name, layer.kernel), pointwise(f"r{layer.name}"))
    ]
    found = partners(anonymous(chain(fused), 1), anonymous(chain(split), 2))
    assert found == {at: (2 * at, 2 * at + 1) for at in range(600)}


def test_a_new_layer_is_not_taken_for_a_lost_fusion():
    base = chain([conv("Conv_0 + Relu_1", activation="RELU"), conv("Conv_2")])
    head = chain([conv("Conv_0 + Relu_1", activation="RELU"), pointwise("Sigmoid_2"), conv("Conv_3")])
    assert ((), ("Sigmoid_2",)) in groups_by_name(base, head)


def test_operations_tell_which_of_two_equal_neighbours_fused():
    base = chain([conv("Conv_0"), pointwise("Relu_1"), pointwise("Mul_2")])
    head = chain([conv("/stem/Conv + /stem/Relu"), pointwise("/stem/Mul")])
    assert groups_by_name(base, head) == {
        (("Conv_0", "Relu_1"), ("/stem/Conv + /stem/Relu",)),
        (("Mul_2",), ("/stem/Mul",)),
    }


def test_an_opaque_layer_stands_for_the_layers_in_its_place():
    base = chain([conv("first", 1), conv("a"), pointwise("b"), conv("last", 5)])
    head = chain([conv("first", 1), Step("{ForeignNode[x...y]}", "Myelin"), conv("last", 5)])
    assert (("a", "b"), ("{ForeignNode[x...y]}",)) in groups_by_name(base, head)


def test_fused_projections_match_their_three_parts():
    def gemm(name, read, wrote, weight):
        return generated(
            name, "gemm", [(read, [49, 96])], [(wrote, [*weight[:-2], 49, 96])], [(f"{name}.w", weight)]
        )

    mix = generated("__myl_AddMul_myl0_9", "kgen", [("v", [49, 96])], [("mixed", [49, 96])])
    out = gemm("out", "mixed", "y", [96, 96])
    base = engine_of({"Layers": [gemm("qkv", "x", "v", [3, 96, 96]), mix, out]})
    head = engine_of({"Layers": [*(gemm(name, "x", name, [96, 96]) for name in "qkv"), mix, out]})
    assert match_layers(anonymous(base, 1), anonymous(head, 2)) == [
        ((0,), (0, 1, 2)),
        ((1,), (3,)),
        ((2,), (4,)),
    ]


def test_names_alone_match_through_renumbering_and_a_split():
    base = engine_of({"Layers": ["Conv_0 + Relu_1", "MaxPool_2", "Conv_3 + Relu_4", "Gemm_5"]})
    head = engine_of({"Layers": ["Conv_0", "Relu_1", "Softmax_2", "MaxPool_3", "Conv_4 + Relu_5", "Gemm_6"]})
    assert match_layers(base, head) == [((0,), (0, 1)), ((), (2,)), ((1,), (3,)), ((2,), (4,)), ((3,), (5,))]


def test_a_copy_that_took_no_time_is_not_part_of_the_layer_that_it_names():
    copy = "Reformatting CopyNode for Input Tensor 0 to Conv_0 + Relu_1"
    base = engine_of({"Layers": ["Conv_0 + Relu_1"]}, [1])
    head = engine_of({"Layers": [copy, "Conv_0 + Relu_1"]}, [0, 1])
    assert match_layers(base, head) == [((), (0,)), ((0,), (1,))]


def test_many_copies_of_a_real_network_pair_copy_by_copy(corpus):
    def repeated(engine):
        return engine_of({"Layers": [layer.exported for layer in engine.layers] * 60})

    base, head = resnet(corpus, "qat-residual"), resnet(corpus, "qat")
    found = partners(anonymous(repeated(base), 1), anonymous(repeated(head), 2))
    was, now = weights(base), weights(head)
    for copy, name in itertools.product(range(60), was):
        assert found[copy * len(base.layers) + was[name]][0] == copy * len(head.layers) + now[name]


def test_a_fusion_is_lost_to_the_new_layer_that_stands_in_it():
    base = chain([conv("Conv_0 + Relu_1", activation="RELU")])
    head = chain([conv("Conv_0"), pointwise("Softplus_1"), pointwise("Relu_2")])
    assert match_layers(base, head) == [((0,), (0, 2)), ((), (1,))]
