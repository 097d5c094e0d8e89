"""What ONNX Runtime does to a model before it runs it: graph optimisation, and dynamic quantisation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from perfwatch.errors import UnavailableError
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.protocol import Job

OPTIONS = {
    # Its integer convolution is slower than the FP32 one, and a quantised embedding saves no time.
    "op_types_to_quantize": ["MatMul"],
    "per_channel": True,  # one scale for a whole matrix doubles MiniLM's error
    "reduce_range": True,  # 8-bit weights saturate on a CPU without VNNI
}
LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


@contextmanager
def quantized(job: Job, source: Path, is_large: bool) -> Iterator[Path]:
    """A quantised copy of the model. A Gemm is turned into a MatMul first."""
    from onnxruntime.quantization import quantize_dynamic

    with EngineCache(job.cache_dir).scratch() as scratch:
        copy, result = scratch / "float.onnx", scratch / "quantized.onnx"
        # It writes a file beside the one that it reads, which must not be in the checkout.
        onnx.save(onnx.load(source, format="protobuf"), copy, save_as_external_data=is_large)
        logging.disable(logging.WARNING)
        try:
            quantize_dynamic(copy, result, **OPTIONS, use_external_data_format=is_large)
        except Exception as error:  # it raises whatever its parts do
            raise UnavailableError(
                f"ONNX Runtime cannot quantise {source}. Remove `dynamic_quantization`.", str(error)
            ) from error
        finally:
            logging.disable(logging.NOTSET)
        yield result
