import os
import socket
import time

import pytest

from gpuwhy.collectors.logs import kernel
from gpuwhy.collectors.logs.opening import Descriptor
from tests.logs.support import append, stall, unprivileged, xid

DEVICE = "/dev/null"  # any character device is read as records


class FakeRing:
    """Like /dev/kmsg, a packet socket gives one record a read; each open starts at the oldest."""

    def __init__(self):
        self.records, self.writer, self.sequence = [], None, 0

    def open(self, path):
        self.close()
        self.writer, reader = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        for record in self.records:
            self.writer.send(record)
        return Descriptor(reader.detach())

    def print(self, text):
        header = f"4,{self.sequence},{(self.sequence + 1) * 10**7},-;"
        self.records.append(f"{header}{text}\n SUBSYSTEM=pci\n".encode())
        self.sequence += 1
        if self.writer:
            self.writer.send(self.records[-1])

    def close(self):
        if self.writer:
            self.writer.close()
        self.writer = None


@pytest.fixture
def ring(monkeypatch):
    ring = FakeRing()
    monkeypatch.setattr(kernel, "open_ring", ring.open)
    yield ring
    ring.close()


def test_the_ring_before_the_first_start_is_history_and_only_kernel_faults_count(node, ring):
    ring.print(xid(13))
    agent = node.start_kernel(DEVICE)
    ring.print(xid(48))
    ring.print(stall(1).replace("\n", "\\x0a"))
    ring.print(
        "NVRM: The NVIDIA GPU 0000:8a:00.0\\x0aNVRM: (PCI ID: 10de:2330) installed in this system "
        "has\\x0aNVRM: fallen off the bus and is not responding to commands."
    )
    agent.poll(2)
    assert agent.past_xids == [13]
    assert [(event.code, event.xid, event.pci_bus_id) for event in agent.events[1:]] == [
        ("xid", 48, "0000:3a:00.0"),
        ("gpu_off_bus", None, "0000:8a:00.0"),
    ]


def test_a_restart_repeats_nothing_and_misses_nothing(node, ring):
    agent = node.start_kernel(DEVICE)
    ring.print(xid(31))
    ring.print(xid(48))
    agent.until(lambda: agent.xids == [31, 48])
    node.kill(agent)
    ring.close()
    ring.print(xid(79))
    assert node.start_kernel(DEVICE).xids == [79]


def test_a_message_of_several_records_is_read_across_a_restart(node, ring):
    agent = node.start_kernel(DEVICE)
    ring.print("NVRM: The NVIDIA GPU 0000:8a:00.0")
    ring.print("NVRM: (PCI ID: 10de:2330) installed in this system has")
    agent.poll(2)
    node.kill(agent)
    ring.close()
    ring.print("NVRM: fallen off the bus and is not responding to commands.")
    events = node.start_kernel(DEVICE).events
    assert [(event.code, event.pci_bus_id) for event in events] == [("gpu_off_bus", "0000:8a:00.0")]


def test_after_a_reboot_the_ring_is_read_from_its_start(node, ring, monkeypatch):
    for _ in range(5):
        ring.print(xid(13))
    node.kill(node.start_kernel(DEVICE))
    monkeypatch.setattr(kernel, "boot_id", lambda: "another boot")
    ring.close()
    ring.records, ring.sequence = [], 0
    ring.print(xid(79))
    assert node.start_kernel(DEVICE).xids == [79]


def test_records_that_the_ring_overwrote_are_counted(node, ring, monkeypatch):
    agent = node.start_kernel(DEVICE)
    real, overtaken = os.read, [True]

    def read(descriptor, size):
        if size == kernel.RECORD_BYTES and overtaken and overtaken.pop():
            raise BrokenPipeError
        return real(descriptor, size)

    monkeypatch.setattr(os, "read", read)
    ring.sequence += 7
    ring.print(xid(79))
    poll = agent.poll()
    assert (agent.xids, poll.dropped["kernel_records"], poll.problem) == ([79], 7, "")
    assert poll.dropped["unacknowledged_events"] == poll.dropped["state_file"] == 0


def test_no_permission_for_the_device_is_unchecked_until_it_is_granted(node, ring, monkeypatch):
    def refuse(path):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(kernel, "open_ring", refuse)
    ring.print(xid(13))
    agent = node.start_kernel(DEVICE)
    assert agent.last.problem == ""
    assert "CAP_SYSLOG" in agent.last.unchecked[0].reason
    monkeypatch.setattr(kernel, "open_ring", ring.open)
    agent.until(lambda: not agent.last.unchecked)
    assert (agent.past_xids, agent.xids) == ([13], [])


def test_a_device_that_is_not_the_kernel_log_is_a_problem(node):
    assert "does not give kernel log records" in node.start_kernel("/dev/zero").last.problem


def test_the_real_device_is_read_or_the_remedy_is_given(node):
    agent = node.start_kernel("/dev/kmsg")
    agent.until(lambda: agent.last.unchecked or agent.position)
    assert (agent.xids, agent.last.problem) == ([], "")


def test_a_text_file_is_followed_through_rotation_and_restart(node):
    log = node.logs / "kern[1].log"
    append(log, xid(13) + "\n")
    agent = node.start_kernel(log)
    append(log, xid(31) + "\n" + stall(1))
    agent.until(lambda: agent.xids)
    assert [event.library for event in agent.events] == ["kernel"] * 2
    assert (agent.past_xids, agent.xids) == ([13], [31])
    node.kill(agent)
    append(log, xid(48) + "\n")
    log.rename(f"{log}.1")
    append(log, xid(79) + "\n")
    agent = node.start_kernel(log)
    agent.until(lambda: sorted(agent.xids) == [48, 79])


def test_a_text_file_that_is_missing_or_closed_is_unchecked(node):
    agent = node.start_kernel(node.log)
    assert [one.reason for one in agent.last.unchecked] == ["there is no such file yet"]
    agent.collector.close()
    node.log.touch(mode=0)
    with unprivileged():
        agent = node.start_kernel(node.log)
    assert agent.last.problem == ""
    assert "run the agent as root" in agent.last.unchecked[0].reason


def test_the_past_is_handed_over_once_with_the_last_line_of_each_kind(node, ring):
    for number in (95, 48, *[31] * (2 * kernel.MAX_EVENTS // 10), 95):
        ring.print(xid(number))
    agent = node.start_kernel(DEVICE)
    assert (agent.past_xids, agent.last.unchecked) == ([48, 31, 95], ())
    node.kill(agent)
    assert node.start_kernel(DEVICE).events == []


def test_a_ring_that_has_lost_its_start_says_so(node, ring):
    ring.sequence = 900
    ring.print(xid(13))
    assert "overwritten" in node.start_kernel(DEVICE).last.unchecked[0].reason


BOOT = "Jan  5 09:00:01 dgx kernel: [    0.000000] Linux version 6.8.0-45-generic\n"


def test_the_past_of_a_text_file_begins_with_this_boot_even_before_a_rotation(node):
    log = node.logs / "kern.log"
    append(f"{log}.1", xid(79) + "\n" + BOOT + xid(48) + "\n")
    append(log, xid(95) + "\n")
    assert node.start_kernel(log).past_xids == [48, 95]


def test_without_the_first_line_of_a_boot_an_old_date_tells(node):
    for date, number in (("2020-03-01", 79), (time.strftime("%Y-%m-%d"), 48)):
        fault = f"NVRM: Xid (PCI:0000:1a:00): {number}, x"
        append(node.log, f"{date}T23:00:00.000000+00:00 dgx kernel: [987.0] {fault}\n")
    assert node.start_kernel(node.log).past_xids == [48]


def test_a_text_file_last_written_before_this_boot_has_no_past(node):
    append(node.log, xid(79) + "\n")
    os.utime(node.log, (1e9, 1e9))
    assert node.start_kernel(node.log).events == []


def test_what_a_text_file_gained_just_before_a_reboot_is_no_news(node, monkeypatch):
    node.log.touch()
    node.kill(node.start_kernel(node.log))
    append(node.log, xid(79) + "\n" + BOOT + xid(48) + "\n")
    monkeypatch.setattr(kernel, "boot_id", lambda: "another boot")
    agent = node.start_kernel(node.log)
    agent.until(lambda: agent.xids)
    assert (agent.past_xids, agent.xids) == ([], [48])
