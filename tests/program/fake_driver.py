"""A stand-in for libcuda with two GPUs, on which work is done only when somebody waits for it."""

import shutil
import subprocess

from tests.support import require

_SOURCE = r"""
#include <stddef.h>
#include <unistd.h>
enum { NOT_INITIALIZED = 3, INVALID_CONTEXT = 201, ILLEGAL_ADDRESS = 700 };
typedef struct { int is_active, queued_us, references; } Context;
static Context contexts[2], *stack[8];
static int started, depth;

/* As a library would: `current` is the device whose context it leaves current, or -1. */
void enqueue(int device, int us, int current) {
    started = contexts[device].is_active = 1;
    contexts[device].queued_us += us;
    stack[0] = current < 0 ? NULL : &contexts[current];
}
int queued_us(void) { return contexts[0].queued_us + contexts[1].queued_us; }
int references(void) { return contexts[0].references + contexts[1].references + depth; }
int is_started(void) { return started; }

int cuInit(unsigned flags) { started = 1; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return started ? 0 : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *is_active = contexts[device].is_active;
    return 0;
}
int cuDevicePrimaryCtxRetain(Context **context, int device) {
    (*context = &contexts[device])->references++;
    return 0;
}
int cuDevicePrimaryCtxRelease_v2(int device) { contexts[device].references--; return 0; }
int cuCtxGetCurrent(Context **context) { *context = stack[depth]; return started ? 0 : NOT_INITIALIZED; }
int cuCtxPushCurrent_v2(Context *context) { stack[++depth] = context; return 0; }
int cuCtxPopCurrent_v2(Context **context) { *context = stack[depth--]; return 0; }
int cuCtxSynchronize(void) {
    if (!stack[depth]) return INVALID_CONTEXT;
    if (stack[depth]->queued_us < 0) return ILLEGAL_ADDRESS;
    usleep(stack[depth]->queued_us);
    stack[depth]->queued_us = 0;
    return 0;
}
"""


def compile_driver(folder):
    require(shutil.which("cc"), "needs a C compiler")
    path = folder / "libfakecuda.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", path, "-x", "c", "-"], input=_SOURCE, text=True, check=True
    )
    return path
