"""Wordings from other versions of each library, and lines that only look like them."""

import pytest

from tests.log_formats.support import PREAMBLE, case, horovod_stall, parse, verdict, watchdog

WARN = "birch:5021:5088 [1] misc/a.cc:103 NCCL WARN "
WORK = "WorkNCCL(SeqNum=5, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=1000)"

CODES = {
    "watchdog_timeout": [
        f"[Rank 1] Work {WORK} timed out in blocking wait (TORCH_NCCL_BLOCKING_WAIT=1).",
        "[PG 0 Rank 2] Timeout at NCCL work: 1, last enqueued NCCL work: 1, last completed",
        "RuntimeError: NCCL communicator was aborted on rank 1.  Original reason for failure was: "
        f"[Rank 1] Watchdog caught collective operation timeout: {WORK} ran for 1001 milliseconds",
    ],
    "watchdog_stuck": ["[Rank 9] ProcessGroupNCCL's watchdog got stuck for 600seconds without"],
    "desync": ["\t - ranks [2, 5] are the lagging ranks that caused this timeout."],
    "gloo_timeout": [
        "RuntimeError: [gloo/transport/tcp/pair.cc:574] Read timeout [10.0.0.2]:4711",
        "RuntimeError: Application timeout caused pair closure",
    ],
    "store_barrier": [
        "Waiting in store based barrier to initialize process group for 10.01 secondsrank: 3, key",
        "Timed out initializing process group in store based barrier on rank 3, for key: k",
        "Timed out waiting on barrier on rank 2, for key prefix: a (world_size=8, "
        "missing_ranks=[[<check rank 0 (0) for missing rank info>]], timeout=300)",
    ],
    "store_timeout": [
        "torch.distributed.DistStoreError: wait timeout after 3000ms, keys: /default_pg/0",
        "RuntimeError: Socket Timeout",
        "RuntimeError: Wait timeout",
        "TimeoutError: The client socket has timed out after 900s while trying to connect to",
    ],
    "rendezvous_timeout": ["Exception: Timed out waiting for tasks to start. Please check"],
    "out_of_memory": [
        "RuntimeError: CUDA error: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        WARN + "Cuda failure 2 'out of memory'",
    ],
    "cuda_error": [
        "torch.AcceleratorError: CUDA error: device-side assert triggered",
        "  what():  CUDA error: uncorrectable NVLink error detected during the execution",
        "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
        "CUDA error: peer access is not supported between these two devices",
        "[3]: Horovod background loop uncaught exception: cudaEventQuery failed: an illegal memory",
    ],
    "nccl_error": [
        "RuntimeError: NCCL Error 2: unhandled system error",
        "HorovodInternalError: ncclAllReduce failed: unhandled system error",
    ],
    "network_error": [
        WARN + "NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129",
        WARN + "socketStartConnect: Connect to 10.0.0.2<4711> failed : No route to host",
        WARN + "NET/IB : mlx5_0:1 async fatal event on QP (0x1): local catastrophic error",
    ],
    "peer_closed": [
        WARN + "Net : Connection closed by remote peer larch<36010>",
        "[pair.cc:525] Read error [10.0.0.2]:4711: Connection reset by peer",
        "[3] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via c10d "
        "key-value store by key '0', but store->get('0') got error: Connection reset by peer",
    ],
    "duplicate_gpu": [WARN + "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000"],
    "mismatched_collective": [
        "Mismatched data types: One rank had type float32, but another rank had type int64.",
        "Mismatched ALLREDUCE CPU/GPU device selection: One rank specified device CPU, but another",
        "RuntimeError: Detected mismatch between collectives on ranks. Rank 0 is running",
    ],
}
HARMLESS = [
    WARN + "NET/IB : Unable to open device mlx5_0",
    WARN + "Call to ibv_open_device failed",
    WARN + "NET/IB : mlx5_0:1 Got async error event: port error",
    WARN + "NET/IB : mlx5_0:1 Got non-fatal async event: client reregistration(17)",
    WARN + "NET/OFI aws-ofi-nccl initialization failed",
    WARN + "Cuda failure 'driver shutting down'",
    "a:1:1 [0] NCCL INFO Call to connect returned Connection refused, retrying",
    '    if "CUDA out of memory" in str(error) or "CUDA error: out of memory" in str(error):',
    "from torch.distributed.elastic.rendezvous import RendezvousTimeoutError",
    "We saw Watchdog caught collective operation timeout: see the wiki",
    "[rank1]:[E ProcessGroupNCCL.cpp:1] [PG ID 0 PG GUID 0 Rank 1]  failure detected by watchdog "
    "at work sequence id: 6",
    "urllib3: Connection reset by peer; Read timed out. Timed out waiting for the lock",
    "Completed store-based barrier for key:store_based_barrier_key:1 with 8 nodes.",
    "Missing ranks:\n3: [alice, bob]",
]


@pytest.mark.parametrize(
    ("code", "line"), [(code, line) for code, lines in CODES.items() for line in lines]
)
def test_wording(code, line):
    assert [event.code for event in parse(line)] == [code]


@pytest.mark.parametrize("line", HARMLESS)
def test_harmless(line):
    assert parse(line) == []


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        (PREAMBLE + "Stalled ranks:\n2: [a]\n3: [b]\n", [2, 3]),
        (PREAMBLE + "Missing ranks:\nstep 4\n2: [a]\nstep 5\n3: [allreduce.b]\n", [2, 3]),
        (horovod_stall(2) + "recall:\n3: [0.7, 0.6]\n12: [allreduce.b]\n", [2]),
        (horovod_stall(2) + "classes:\n3: [cat, dog]\n", [2]),
        (f" 0: {PREAMBLE} 0: Missing ranks:\n 3: [INFO]\n 3: 4: [a]\n 0: 7: [a]\n", [7]),
        ("Missing ranks:\n5: [HorovodAllreduce]\n", [5]),
        (PREAMBLE + "Missing ranks:\n\r 10%|# | 1/10 [00:01<00:09, 1.0it/s]4: [a]\n", [4]),
        ("Stalled ranks:\n3: [fc.weight, fc.bias]\n", [3]),
        (PREAMBLE + "Missing ranks:\n1: [allreduce.a]step 5\n", [1]),
        (PREAMBLE + "Missing ranks:\n1: [INFO] allreduce took 5 ms\n", []),
        ("[1,0]<stderr>:a [missing [1,0]<stderr>:ranks: 4][1,2]<stdout>:9 ranks: 1\n", [4]),
        ("Timed out waiting on barrier on rank 0, for key prefix: a (world_size=8, "
         "missing_ranks=[Rank 6 host: gpu-07, Rank 3 host: 10.0.0.4], timeout=3)", [3, 6]),
        ("[rank8]: [Rank 0]: Rank 1 failed to pass monitoredBarrier in 30 ms", []),
    ],
)  # fmt: skip
def test_missing_ranks(text, missing):
    assert verdict(parse(text))["missing_ranks"] == missing


@pytest.mark.parametrize(
    ("text", "reporters"),
    [
        ("[rank5]: Timed out initializing process group in store based barrier on rank 1,", [5]),
        ("[rank5]: Timed out waiting on barrier on rank 1, for key prefix: a", [5]),
        ("RuntimeError: NCCL communicator was aborted on rank 3.", [3]),
        ("\t - [4] Timeout at collective: ALLREDUCE, #6", [4]),
        (watchdog(13, local=1) + "\t - [1] Timeout at collective: ALLREDUCE, #6", [13]),
    ],
)
def test_reporting_ranks_are_global(text, reporters):
    assert verdict(parse(text))["reporting_ranks"] == reporters


@pytest.mark.parametrize("line", [PREAMBLE, watchdog(2)], ids=["horovod", "watchdog"])
def test_an_mpi_tag_can_land_anywhere_in_a_message(line):
    tag = "[1,2]<stderr>:"
    expected = parse(tag + line)
    assert expected
    for cut in range(len(line)):
        assert parse(tag + line[:cut] + tag + line[cut:]) == expected, cut


def test_old_horovod_lists_those_that_arrived():
    assert parse(case("hvd_013_ready_ranks"))[-1].ready_ranks == (0, 1, 3)


def test_horovod_fields():
    row = parse(case("real_horovod_mpi"))[1]
    assert (row.repeat_seconds, row.fatal, row.line) == (5, False, 8)
    assert row.timestamp == "2026-12-25 06:03:44.058856"
    assert all(event.fatal for event in parse(case("hvd_028_shutdown")))


def test_a_real_hang():
    events = parse(case("real_nccl_hang"))
    notices = [
        (event.code, event.reporting_ranks, event.detail, event.exit_code)
        for event in events
        if event.kind == "notice"
    ]
    assert notices == [
        ("rank_identity", (1,), "", None),
        ("rank_identity", (0,), "", None),
        ("transport", (0,), "socket", None),
        ("transport", (1,), "socket", None),
        ("outside_collective", (1,), "", None),
        ("rank_stopped", (), "", None),
        ("rank_exit", (1,), "", -15),
        ("rank_exit", (0,), "root_cause", -6),
    ]
    assert verdict(events)["reporting_ranks"] == [0]
    first = next(event for event in events if event.kind == "stall")
    assert (first.operation, first.sequence, first.waited_seconds) == ("ALLREDUCE", 6, 30.085)


def test_an_echo_with_only_a_group_rank_is_the_same_reporter():
    line = watchdog(13, local=1)
    events = parse(line + "  what():  " + line[line.index("[Rank") :])
    assert [(event.reporting_ranks, event.subgroup) for event in events] == [((13,), True)] * 2


def test_nccl_notices():
    disabled, transport, identity = parse(case("ok_nccl_p2p_disabled_shm"))
    assert (disabled.code, transport.detail) == ("p2p_disabled", "shm")
    assert (identity.world_size, identity.pid, identity.pci_bus_id) == (2, 902, "0000:61:00.0")


def test_ray_says_that_it_hid_reporters():
    assert parse(case("pt_wrap_ray_ansi"))[0].reporters_hidden


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("NVRM: Xid (0000:4B:00): 13, 0003 00000000", {"xid": 13, "pid": None}),
        ("NVRM: Xid (PCI:0000:4b:00 GPU-I:05): 94, pid=71, Contained", {"xid": 94, "pid": 71}),
        ("NVRM: Xid (PCI:0000:4b:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0", {"fatal": True}),
        ("NVRM: Xid (PCI:0000:4b:00): 145, RLW_CTRL Nonfatal XC0 i0", {"fatal": False}),
        ("NVRM: Xid (PCI:0000:4b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 "
         "(Node Reboot Required)", {"detail": "reboot"}),
        ("NVRM: Xid (PCI:0000:4b:00): 154, changed to 0x9 (Call Us)", {"detail": ""}),
        ("NVRM: GPU at 0000:4b:00.0 has fallen off the bus.", {"code": "gpu_off_bus"}),
        (r"4,9,5000000,-;NVRM: The NVIDIA GPU 0000:4b:00.0\x0aNVRM: (PCI ID: 10de:2330) installed "
         r"in this system has\x0aNVRM: fallen off the bus and is", {"timestamp": "5.000000"}),
        ("nvidia-nvswitch0: SXid (PCI:0000:4b:00.0): 12028, Non-fatal, Link 32", {"fatal": False}),
        ("AMD-Vi: Event logged [IO_PAGE_FAULT device=4b:00.0 domain=0x0", {"detail": ""}),
        ("nvme 0000:4b:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT d", {"detail": "other_device"}),
        ("DMAR: [DMA Read NO_PASID] Request device [0x4b:0x00.0] fault", {"code": "iommu_fault"}),
    ],
)  # fmt: skip
def test_kernel_line(line, fields):
    (event,) = parse(line)
    assert (event.library, event.pci_bus_id) == ("kernel", "0000:4b:00.0")
    assert {name: getattr(event, name) for name in fields} == fields


@pytest.mark.parametrize(("other", "detail"), [("BROADCAST", "mismatched_calls"), ("SEND", "")])
def test_different_collectives_at_one_sequence_number(other, detail):
    events = parse(watchdog(0) + watchdog(1) + watchdog(2).replace("ALLREDUCE", other))
    assert [event.detail for event in events] == ["", "", detail]


@pytest.mark.parametrize(
    ("name", "code", "detail"),
    [
        ("nccl_230_ib_function_name", "network_error", "RDMA_retries_exceeded"),
        ("pt_watchdog_cuda_error", "cuda_error", "illegal_memory_access"),
        ("pt_nccl_remote_error", "peer_closed", ""),
    ],
)
def test_what_kind_of_fault(name, code, detail):
    assert {(event.code, event.detail) for event in parse(case(name))} == {(code, detail)}
