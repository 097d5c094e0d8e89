"""The `tensorrt` backend: TensorRT's Python API, timed with CUDA events."""
