"""Which messages count as one event, and which output counts as progress."""

import pytest

from gpuwhy.diagnosis.postmortem import diagnose_events
from tests.log_formats.support import case, horovod_stall, incidents, new_parser, parse, watchdog

TRAINING = "step 100 loss 1.92\n" * 2000
OOM = "[rank{}]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.50 GiB.\n"
CLOSED = "[rank2]: RuntimeError: [pair.cc:598] Connection closed by peer [10.40.0.17]:31822\n"
RETRIED = "[c10d] The client socket has timed out after 60000ms while trying to connect to (a)\n"
XID = "[{:.6f}] NVRM: Xid (PCI:0000:{}:00): 13, Graphics Exception\n"


@pytest.mark.parametrize(
    "name",
    [
        "real_nccl_hang",
        "pt_21_watchdog_repeated",
        "pt_27_dump_signal",
        "pt_desync_lagging",
        "pt_23_heartbeat",
        "pt_nccl_remote_error",
        "pt_store_connect_timeout",
        "gloo_monitored_barrier_one",
        "gloo_monitored_barrier_all",
        "hvd_0160_glued_first_op",
        "hvd_0160_no_preamble",
        "hvd_028_shutdown",
        "nccl_shm_full",
        "kern_sxid_fatal",
    ],
)
def test_echoes_are_one_incident(name):
    assert len(incidents(parse(case(name)))) == 1


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (horovod_stall(1) * 3, 3),
        (watchdog(0, 6) + watchdog(0, 7) + watchdog(1, 6), 1),
        (watchdog(0, 6) + TRAINING + watchdog(1, 6), 1),
        (watchdog(0, 6) + watchdog(0, 9000), 2),
        (watchdog(0, 6) + TRAINING + watchdog(0, 6), 2),
        (watchdog(0, 6) + watchdog(0, 6, time="10:20:00", ran_for=600011), 2),
        (watchdog(0, time="23:59:59") + watchdog(1, time="00:00:01"), 1),
        (RETRIED + "Timed out waiting 1800000ms for send operation to complete\n", 2),
        (RETRIED + CLOSED, 2),
        (OOM.format(0) + OOM.format(1), 1),
        (OOM.format(0) + TRAINING + OOM.format(0), 2),
        (OOM.format(0) + CLOSED, 2),
        (XID.format(5, "4b") + XID.format(5.01, "4b"), 1),
        (XID.format(5, "4b") + XID.format(5, "4c") + XID.format(65, "4b"), 3),
        (case("kern_xid79_dmesg"), 2),
        (case("pt_store_barrier_waiting"), 2),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_count(text, count):
    assert len(incidents(parse(text))) == count


def test_one_stuck_collective_is_one_incident_across_files():
    signal = next(line for line in case("real_nccl_hang").splitlines() if b"from  rank 0" in line)
    files = [watchdog(0), watchdog(2) + watchdog(2, 7), signal]
    events = [e for n, text in enumerate(files) for e in parse(text, parser=new_parser(str(n)))]
    assert len(incidents(events)) == 1


def test_the_teardown_after_a_timeout_is_no_error():
    assert {event.kind for event in parse(watchdog(0) + CLOSED)} == {"stall"}
    assert {event.kind for event in parse(case("hvd_028_shutdown").decode() + CLOSED)} == {"stall"}
    assert parse(watchdog(0) + TRAINING + CLOSED)[-1].kind == "error"


def test_the_dump_signal_after_a_fault_is_no_stall():
    signal = next(line for line in case("real_nccl_hang").splitlines() if b"this local" in line)
    assert {event.kind for event in parse(case("pt_watchdog_cuda_error") + signal)} == {"error"}


@pytest.mark.parametrize(
    ("timed_out", "lost_at", "alarm"),
    [
        (False, "04:31:20", ("job_error", "peer_closed")),
        (False, "04:32:20", ("collective_stall", "unknown_wait")),
        (True, "04:31:20", ("collective_stall", "unknown_wait")),
    ],
)
def test_a_dump_signal_is_an_errors_if_a_peer_is_lost_at_once(timed_out, lost_at, alarm):
    *_, signal, own_timeout = case("pt_27_dump_signal").decode().splitlines(keepends=True)
    lost = (
        f"[rank5]:[E618 {lost_at}.915608727 ProcessGroupNCCL.cpp:612] [Rank 5] Collective WorkNCCL"
        "(SeqNum=904, OpType=ALLREDUCE, NumelIn=72, NumelOut=72, Timeout(ms)=600000) raised the "
        "following async exception: NCCL error: remote process exited or there was a network "
        "error\n"
    )
    found = diagnose_events(parse(signal + own_timeout * timed_out + lost))
    assert [(finding.code, finding.cause) for finding in found] == [alarm]


def ordinary(data):
    parser = new_parser()
    parse(data, parser=parser)
    return parser.ordinary_bytes


@pytest.mark.parametrize(
    "name",
    [
        "hvd_015_missing_ranks",
        "hvd_028_docker_json",
        "hvd_028_shutdown",
        "pt_store_barrier_waiting",
        "pt_rendezvous_timeout",
        "pt_desync_lagging",
        "pt_21_watchdog_repeated",
        "pt_watchdog_cuda_error",
        "gloo_monitored_barrier_one",
        "gloo_timeout_torchrun_table",
    ],
)
def test_trouble_is_not_progress_however_often_it_repeats(name):
    assert ordinary(case(name) * 50) == 0
    assert ordinary(case(name).replace(b"\n", b"\r\n") * 50) == 0


def test_nothing_after_a_real_timeout_is_progress():
    log = case("real_nccl_hang")
    assert ordinary(log) == log.index(b"[rank0]:[E1225 05:49:29")


def test_output_around_trouble_is_progress():
    bar = "\r 10%|#  | 10/100\r"
    assert ordinary(TRAINING + horovod_stall(1) + "step 1\n" + horovod_stall(1) + bar) == (
        len(TRAINING + "step 1\n" + bar) - 1
    )
