"""The `trtexec` backend: NVIDIA's own benchmark program."""
