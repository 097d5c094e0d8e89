"""The backends by name. Each is imported only when chosen."""

from perfwatch.runners.protocol import Job, Reporter, Runner

CPU_ADVICE = "To measure on the CPU instead, pass --backend onnxruntime."


def install_advice(extra: str) -> str:
    return f"Install perfwatch's `{extra}` extra: in its checkout, run `pip install '.[{extra}]'`."


def tells_of_no_memory(output: str) -> bool:
    return "outofmemory" in output.lower().replace(" ", "")


def open_runner(job: Job, reporter: Reporter) -> Runner:
    if job.model.backend == "onnxruntime":
        from perfwatch.runners.ort.runner import OnnxRuntimeRunner

        return OnnxRuntimeRunner()
    if job.model.backend == "trtexec":
        from perfwatch.runners.trtexec.runner import TrtexecRunner

        return TrtexecRunner(job)
    from perfwatch.runners.trt.runner import TensorRTRunner

    return TensorRTRunner(job, reporter)
