"""Faults as frameworks raise them: memory, CUDA, NCCL's result codes and lost peers."""

import re
from collections.abc import Iterator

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
        ("unspecified launch", "launch_failure"),
        ("invalid device ordinal", "no_such_device"),
    ),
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
    if code in ("peer_closed", "nccl_error") and incidents.recent_timeout():
        return  # the teardown after a timeout
    after = _EXPLANATIONS if code == "nccl_error" else ("nccl_error",)
    yield message.event(
        "error",
        library,
        code,
        detail=_detail(code, message),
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
    "ut of memory",
    "OOM when allocating",
    regex=r"(?:CUDA|HIP) out of memory\. Tried to allocate|Error: CUDA out of memory"
    r"|OOM when allocating tensor with shape|RESOURCE_EXHAUSTED: Out of memory",
)
def _out_of_memory(message: Message) -> Iterator[Event]:
    return fault(message, "pytorch", "out_of_memory")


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


@rules.on(
    "CL error",
    "CL Error",
    "communicator was aborted",
    regex=r"NCCL [Ee]rror(?: in: \S{1,300}:\d{1,6},| \d{1,2}:|:) "
    r"(?:unhandled|internal|invalid|remote)"
    r"|NCCL communicator was aborted on rank (\d{1,7})\.(?!.{0,200}(?:WorkNCCL|timeout))",
)
def _nccl_error(message: Message) -> Iterator[Event]:
    remote = message.match[0].endswith("remote")
    rank = message.rank_or(message.match[1]) if message.match[1] else None
    return fault(message, "pytorch", "peer_closed" if remote else "nccl_error", rank=rank)


@rules.on(
    " failed: ",
    regex=r"nccl[A-Z]\w{1,30} failed: (?:unhandled \w{4,6} error|internal|invalid|remote process)",
)
def _horovod_nccl_error(message: Message) -> Iterator[Event]:
    remote = message.match[0].endswith("remote process")
    return fault(message, "horovod", "peer_closed" if remote else "nccl_error")


@rules.on(" failed: ", regex=r"uncaught exception: cuda[A-Z]\w{1,40} failed: (.{0,20})")
def _horovod_cuda_error(message: Message) -> Iterator[Event]:
    text = message.match[1]
    if not text.startswith("driver shutting down"):
        memory = text.startswith("out of memory")
        yield from fault(message, "horovod", "out_of_memory" if memory else "cuda_error")


@rules.on(
    "by peer",
    "pair.cc:",
    regex=r"Connection closed by peer \[[\w.:%]{1,64}\]"
    r"|(?:Read error|writev) \[[\w.:%]{1,64}\]:\d{1,5}: Connection reset by peer"
    r"|pair\.cc:\d{1,5}\] Socket (?:unexpectedly )?closed",
)
def _gloo_peer(message: Message) -> Iterator[Event]:
    return fault(message, "gloo", "peer_closed")


@rules.on("connectFullMesh", regex=r"Gloo connectFullMesh failed with(?!.{0,200}imed out wait)")
def _gloo_mesh(message: Message) -> Iterator[Event]:
    return fault(message, "gloo", "network_error")


@rules.on(
    "DistNetworkError", regex=r"DistNetworkError: (?:Connection reset|[Ff]ailed to recv|Brok)"
)
def _store_lost(message: Message) -> Iterator[Event]:
    return fault(message, "pytorch", "peer_closed")


@rules.on(
    "ib_mlx5_log",
    "UCX  ERROR",
    regex=r"ib_mlx5_log\.c:\d{1,5} {1,4}(?:UCX  ERROR )?[A-Za-z/ ]{4,40} on mlx5_"
    r"|UCX  ERROR .{0,200}?(?:Endpoint timeout|Destination is unreachable"
    r"|ibv_\w{1,30}\(.{0,200}fail|(Connection reset by remote peer))",
)
def _ucx(message: Message) -> Iterator[Event]:
    return fault(message, "ucx", "peer_closed" if message.match[1] else "network_error")


@rules.on("got completion w", regex=r"mlx5: [\w.-]{1,100}: got completion with error")
def _mlx5_completion(message: Message) -> Iterator[Event]:
    return fault(message, "nccl", "network_error")


@rules.on("Libfabric EFA", regex=r"Libfabric EFA provider has encountered an internal error")
def _efa_aborts(message: Message) -> Iterator[Event]:
    return fault(message, "nccl", "network_error")


@rules.on("mismatch between coll", regex=r"Detected mismatch between collectives on ranks\.")
def _mismatch(message: Message) -> Iterator[Event]:
    return fault(message, "pytorch", "mismatched_collective")
