"""What `perfwatch run` times. Run by hand, it prints its times."""

from pathlib import Path

from camera import Camera
from matplotlib.cbook import get_sample_data

import perfwatch

jpeg = Path(get_sample_data("grace_hopper.jpg", asfileobj=False)).read_bytes()
camera = Camera("build/resnet18.onnx")
perfwatch.benchmark(lambda: camera.classify(jpeg))
