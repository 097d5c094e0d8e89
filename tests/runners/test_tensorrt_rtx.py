"""The build path for real: TensorRT-RTX has TensorRT's parser and builder API, and needs no GPU."""

import sys

import onnx
import pytest

from perfwatch.errors import UnavailableError
from perfwatch.runners.build.recipe import read_recipe
from perfwatch.runners.build.source import read_blocks
from perfwatch.runners.build.unwrap import split, unwrap
from tests.runners import models, wrapped
from tests.runners.fixtures import installed, worker
from tests.runners.models import Steps, job_for, node


def use_rtx(folder):
    sys.path.append(folder)
    import tensorrt_rtx_bindings

    sys.modules["tensorrt"] = tensorrt_rtx_bindings


def build(job, ranges):
    """The engine's size, and whether TensorRT took each timing cache that it was offered."""
    from unittest import mock

    from perfwatch.runners.trt.build import build_engine
    from perfwatch.runners.trt.library import library

    config_type, offered = library().trt.IBuilderConfig, []
    create = config_type.create_timing_cache

    def spy(config, content):
        cache = create(config, content)
        offered.append((len(content), cache is not None))
        return cache

    with mock.patch.object(config_type, "create_timing_cache", spy):
        build_engine(library(), job, ranges, job.folder / "engine", job.folder / "timing.cache", Steps())
    return (job.folder / "engine").stat().st_size, offered


@pytest.fixture(scope="module")
def pool():
    with worker(use_rtx, str(installed("tensorrt-rtx"))) as started:
        yield started


@pytest.fixture
def rtx(pool):
    return lambda job, ranges=None: pool.submit(
        build, job, read_recipe(job).shapes.ranges if ranges is None else ranges
    ).result()


def complaints(content):
    """What TensorRT says as it loads a plan. With no device, that is as far as it gets."""
    from perfwatch.runners.trt.library import library

    lib = library()
    lib.forget_errors()
    lib.runtime().deserialize_cuda_engine(content)
    return lib.failure("", "").outside


@pytest.mark.parametrize("kind", wrapped.KINDS)
def test_a_real_plan_comes_out_of_each_wrapper_whole(pool, rtx, tmp_path, kind):
    rtx(job_for(tmp_path, models.convolutions(dims=(8, 3, 64, 64), name="images")))
    plan = (tmp_path / "engine").read_bytes()
    path, files = wrapped.each(plan)[kind]
    wrapped.write(tmp_path, files)
    job = unwrap(split(job_for(tmp_path, onnx=None, engine=path))[0], str, str)
    content = b"".join(read_blocks(job.prebuilt_engine, job.plan_span))
    assert content == plan
    assert "Serialization" not in pool.submit(complaints, content).result()
    assert "Serialization" in pool.submit(complaints, wrapped.ultralytics(plan)).result()


def test_a_static_model_and_its_timing_cache(rtx, tmp_path):
    job = job_for(tmp_path, models.convolutions(), workspace_mib=256, optimization_level=0, tf32=False)
    size, offered = rtx(job)
    assert size > 16 * 16 * 3 * 3 * 4  # it holds the weights
    assert offered == [(0, True)]
    written = (tmp_path / "timing.cache").stat().st_size
    assert written > 0
    assert rtx(job)[1][0] == (written, True)

    (tmp_path / "timing.cache").write_bytes(b"damaged" * 20)
    assert rtx(job)[0] > 0
    assert (tmp_path / "timing.cache").stat().st_size == written


@pytest.mark.parametrize(
    "remedy",
    [
        {"optimization_level": 5},
        {"tiling_optimization_level": 2},
        {"max_aux_streams": 4},
        {"sparsity": True},
        {"input_formats": ["hwc"]},
        {"output_formats": ["hwc"]},
    ],
    ids=lambda remedy: next(iter(remedy)),
)
def test_each_remedy_is_built(rtx, tmp_path, remedy):
    assert rtx(job_for(tmp_path, models.convolutions(), **remedy))[0] > 16 * 16 * 3 * 3 * 4


def test_a_pinned_timing_cache_is_taken_or_is_an_error(rtx, tmp_path):
    rtx(job_for(tmp_path, models.convolutions()))
    pinned, size = job_for(tmp_path, timing_cache="timing.cache"), (tmp_path / "timing.cache").stat().st_size
    assert rtx(pinned)[1][0] == (size, True)
    (tmp_path / "timing.cache").write_bytes(b"damaged" * 20)
    with pytest.raises(UnavailableError, match="refuses the timing cache"):
        rtx(pinned)


def test_dynamic_shapes_and_external_data(rtx, tmp_path):
    models.with_external_data(tmp_path / "model.onnx", models.convolutions(dims=("batch", 16, 8, 8)))
    shapes = [{"x": "2x16x8x8"}, {"x": "4x16x8x8"}]
    job = job_for(tmp_path, shapes=shapes, strongly_typed=True, input_formats=["fp32:chw"])
    assert rtx(job)[0] > 16 * 16 * 3 * 3 * 4


def test_a_shape_tensor(rtx, tmp_path):
    assert rtx(job_for(tmp_path, models.reshaping(), shapes={"size": "3x8"}))[0] > 0


def test_an_output_that_holds_a_shape(rtx, tmp_path):
    nodes = [node("Relu", ["x"], ["y"]), node("Shape", ["y"], ["size"]), node("Expand", ["x", "size"], ["z"])]
    model = onnx.load_from_string(models.serialized(nodes, {"x": [2, 4]}, outputs=("y", "z", "size")))
    model.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.INT64
    assert rtx(job_for(tmp_path, model.SerializeToString()))[0] > 0


def test_a_shape_that_the_model_cannot_take(rtx, tmp_path):
    with pytest.raises(UnavailableError, match=r"(?is)cannot build.*\n.*(volume|reshape)"):
        rtx(job_for(tmp_path, models.reshaping(), shapes={"size": "5x5"}))


def test_a_bad_onnx_file(rtx, tmp_path):
    with pytest.raises(UnavailableError, match=r"cannot parse .*model\.onnx.*\n."):
        rtx(job_for(tmp_path, models.convolutions()[:300]), ranges={})


def test_an_unsupported_operator_is_named(rtx, tmp_path):
    content = models.serialized([node("Unheard", ["x"], ["y"], "odd_one")], {"x": [1, 4]})
    with pytest.raises(UnavailableError, match=r"(?s)cannot parse.*odd_one.*Unheard"):
        rtx(job_for(tmp_path, content))
