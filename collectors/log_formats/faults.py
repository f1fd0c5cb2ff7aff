"""Faults as frameworks raise them: memory, CUDA, NCCL's result codes and lost peers."""

import re
from collections.abc import Iterator

from gpuwhy.collectors.log_formats.exceptions import meaning
from gpuwhy.collectors.log_formats.figures import gpu_memory_in
from gpuwhy.collectors.log_formats.rules import Message, Rules, one
from gpuwhy.model.events import Event, EventCode, Library

rules = Rules()

# A result code and the explanation beside it are one fault. A lost peer is another rank's.
_EXPLANATIONS = (
    "out_of_memory",
    "cuda_error",
    "network_error",
    "shared_memory",
    "duplicate_gpu",
    "mismatched_collective",
    "peer_closed",
)
_DETAILS = {
    "cuda_error": (
        ("illegal memory access", "illegal_memory_access"),
        ("device-side assert", "device_side_assert"),
        ("uncorrectable ECC", "uncorrectable_ECC_error"),
        ("uncorrectable NVLink", "uncorrectable_NVLink_error"),
        ("ILLEGAL_ADDRESS", "illegal_memory_access"),
        ("ECC_UNCORRECTABLE", "uncorrectable_ECC_error"),
        ("NVLINK_UNCORRECTABLE", "uncorrectable_NVLink_error"),
        ("unspecified launch", "launch_failure"),
        ("LAUNCH_FAILED", "launch_failure"),
        ("invalid device ordinal", "no_such_device"),
    ),
    "mismatched_collective": (("op.nbytes", "a_mismatch_of_sizes"), ("", "a_mismatch")),
    "nccl_error": (("NVLink SHARP", "NVLS"),),
    "network_error": (
        ("NET/OFI", "EFA_or_libfabric"),
        ("Libfabric EFA", "EFA_or_libfabric"),
        ("retry count exceeded on mlx5", "UCX_on_mlx5,_retry_count_exceeded"),
        ("ib_mlx5_log", "UCX_on_mlx5"),
        ("UCX ", "UCX"),
        ("got completion with error", "RDMA_on_mlx5"),
        ("with error 12,", "RDMA_retries_exceeded"),
        ("status=12 ", "RDMA_retries_exceeded"),
        ("RETRY_EXC_ERR(12)", "RDMA_retries_exceeded"),
        ("NET/IB", "RDMA"),
        ("ibv_", "RDMA"),
    ),
}
_RAISED = re.compile(r"(?:Error|[Ee]xception|what\(\)|ERROR)\W{1,4}$")
_CUDA_FAULTS = re.compile(
    r"an illegal|device-side assert|unspecified launch|uncorrectable|misaligned|CUBLAS_STATUS"
    r"|CUDNN_STATUS|out of memory|the launch timed out|unknown error|invalid |no kernel image"
    r"|CUDA-capable|all CUDA-capable|initialization error|Invalid access of peer|system not yet"
    r"|peer access is not|peer mapping|hardware stack|operation not "
)


def fault(
    message: Message, library: Library, code: EventCode, *, rank: int | None = None
) -> Iterator[Event]:
    incidents = message.context.incidents
    if code in ("peer_closed", "nccl_error") and incidents.is_teardown(message.torch_seconds):
        return
    after = _EXPLANATIONS if code == "nccl_error" else ("nccl_error",)
    text = message.line.text[message.match.start() :][:2000]
    yield message.event(
        "error",
        library,
        code,
        detail=_detail(code, message),
        mistake=meaning("mistakes", text[:400]) if code in ("cuda_error", "nccl_error") else "",
        gpu_memory=gpu_memory_in(text) if code == "out_of_memory" else None,
        incident=incidents.join_error(code, message.torch_seconds, after=after),
        reporting_ranks=one(message.rank if rank is None else rank),
    )


def _detail(code: EventCode, message: Message) -> str:
    start = message.match.start()
    text = message.line.text[start : start + 400]
    if code in ("cuda_error", "nccl_error") and "nvls.cc:" in message.prefix:
        return "NVLS"
    return next((name for phrase, name in _DETAILS.get(code, ()) if phrase in text), "")


@rules.on(
    "DA error",
    "cuDNN error",
    "cuda runtime error",
    regex=r"(?<![\"'`])(?:(?:CUDA|cuDNN) error:|cuda runtime error \(\d{1,4}\) :) (?=(.{1,40}))",
)
def _cuda_error(message: Message) -> Iterator[Event]:
    text = message.match[1]
    if text.startswith("driver shutting down"):
        return  # a process that is already exiting
    if _CUDA_FAULTS.match(text) or _RAISED.search(message.prefix[-24:]):
        memory = text.startswith("out of memory") or "_ALLOC_FAILED" in text
        yield from fault(message, "pytorch", "out_of_memory" if memory else "cuda_error")
