"""Make "cuda" work on a CPU-only torch, with torch's own rules for starting it and for forks."""

import atexit
import ctypes
import os
import time

import torch

HERE = os.path.dirname(__file__)
for name in ("device", "hooks"):
    torch.ops.load_library(os.path.join(HERE, f"simulated_{name}.so"))
ASSERTED = ctypes.c_int.in_dll(ctypes.CDLL(os.path.join(HERE, "simulated_device.so")), "asserted")
ASSERT_MESSAGE = "CUDA error: device-side assert triggered"
cuda = torch.cuda
driver = {"process": None, "sees_a_gpu": None}
# Autograd's device thread takes the GIL to free a finished pass. If Python has ended by then, the process aborts.
atexit.register(time.sleep, 0.2)


def is_visible():
    return os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def start_driver():
    """cuInit, which reads the environment once."""
    if driver["process"] is None:
        driver.update(process=os.getpid(), sees_a_gpu=is_visible())
    return driver["sees_a_gpu"]


def is_available():
    by_nvml = os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") == "1"
    return is_visible() if by_nvml else start_driver()


def name_the_thread():
    """Natively and with these flags, as drivers from 570 do."""
    path = f"/proc/self/task/{os.getpid()}/comm".encode()
    handle = ctypes.CDLL(None).open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    if handle < 0:
        raise RuntimeError("Unexpected error from cudaGetDeviceCount(). Error 304: OS call failed")
    os.close(handle)


def make_context(*device):
    if driver["process"] not in (None, os.getpid()):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
    if cuda._initialized:
        return
    if not start_driver():
        raise RuntimeError("No CUDA GPUs are available")
    name_the_thread()
    if "SIMULATED_CUDA_LOG" in os.environ:
        with open(os.environ["SIMULATED_CUDA_LOG"], "a") as log:
            log.write("context\n")
    cuda._initialized = True


def synchronize(*device):
    make_context()
    if ASSERTED.value:
        raise RuntimeError(ASSERT_MESSAGE)


def index_select(tensor, dim, index):
    """After a kernel's assert the context is dead, and only a blocking launch says so at once."""
    host, places = tensor.cpu(), index.cpu()
    result = host.index_select(dim, places.clamp(0, host.shape[dim] - 1)).cuda()
    if ((places < 0) | (places >= host.shape[dim])).any():
        ASSERTED.value = 1
        if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
            raise RuntimeError(ASSERT_MESSAGE)
    return result


# Each is a function of its own, since dynamo keeps a table of them.
cuda._lazy_init, cuda.set_device = make_context, lambda device: make_context()
cuda.start_driver, cuda.is_available, cuda.synchronize = start_driver, is_available, synchronize
cuda.device_count = lambda: int(is_visible())
cuda.current_device = lambda: make_context() or 0
cuda.is_bf16_supported = lambda *args, **kwargs: True
cuda.is_current_stream_capturing = lambda: False
cuda.manual_seed_all, cuda.manual_seed = lambda seed: None, lambda seed: None
cuda.get_rng_state = lambda *device: torch.get_rng_state()
cuda.set_rng_state = lambda state, *device: None
cuda._exchange_device, cuda._maybe_exchange_device = lambda index: 0, lambda index: 0
kernels = torch.library.Library("aten", "IMPL")
kernels.impl("index_select", index_select, "CUDA")
