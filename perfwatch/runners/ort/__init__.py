"""The `onnxruntime` backend: the whole job on a CPU."""
