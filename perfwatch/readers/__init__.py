"""Files to a measurement: layer info, profiles, times, logs and ONNX."""
