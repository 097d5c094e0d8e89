name: GPU

# Never on pull requests: their code would run on a machine of ours.
on:
  workflow_dispatch:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: gpu

jobs:
  gpu:
    # Without a runner a push would queue for a day, so pushes wait for the repository variable.
    if: github.event_name == 'workflow_dispatch' || vars.HAS_GPU_RUNNER == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # The runner's own TensorRT is used, since one test gives the same engine to it and to trtexec.
      - name: Install
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/venv"
          unset PIP_CONSTRAINT # NVIDIA's images pin their own packages
          # CUDA 13 needs driver 580. A Jetson may have no nvidia-smi.
          driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader | grep -om1 '^[0-9]*' || true)
          extra=gpu
          if [ "${driver:-0}" -lt 580 ]; then extra=gpu-cu12; fi
          "$RUNNER_TEMP/venv/bin/pip" install --quiet ".[$extra]" hypothesis pytest
          # The runner's cuda-python, up to 12.6.0, would hide the bindings that were just installed.
          packages=$("$RUNNER_TEMP/venv/bin/python" -c "import sysconfig; print(sysconfig.get_path('purelib'))")
          if [ -d "$packages/cuda" ]; then touch "$packages/cuda/__init__.py"; fi
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - run: perfwatch doctor --measure
      # Also after a failed checkup: the tests of CUDA and NVML need no TensorRT.
      - if: ${{ !cancelled() }}
        run: pytest -m gpu tests/runners/test_gpu.py
        env:
          PERFWATCH_TESTS_STRICT: "1"
      # These skip where the runner has no PyTorch.
      - if: ${{ !cancelled() }}
        run: pytest -m gpu tests/runners/test_gpu_programs.py
