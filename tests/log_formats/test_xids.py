import pytest

from gpuwhy.collectors.log_formats.kernel import RECOVERY_ACTIONS
from gpuwhy.collectors.log_formats.parser import LogParser
from gpuwhy.diagnosis.postmortem import diagnose_events
from gpuwhy.diagnosis.rules.hardware.xid_table import describe_sxid, describe_xid
from tests.log_formats.support import parse

PAGES = {"reset", "reboot", "drain"}


@pytest.mark.parametrize("xid", [13, 31, 43, 45])
def test_application_faults_do_not_page(xid):
    assert describe_xid(xid).fault == "application"
    assert describe_xid(xid).action not in PAGES


@pytest.mark.parametrize("xid", [48, 62, 64, 74, 79, 95, 109, 119, 120, 140])
def test_a_broken_gpu_pages(xid):
    assert describe_xid(xid).action in PAGES


@pytest.mark.parametrize("xid", [63, 92, 94, 9999])
def test_a_usable_gpu_or_an_unknown_xid_does_not_page(xid):
    assert describe_xid(xid).action not in PAGES


def test_the_drivers_own_verdict_decides():
    assert [describe_xid(149, fatal).action for fatal in (False, True)] == ["investigate", "reset"]
    assert [describe_sxid(20034, fatal).action in PAGES for fatal in (False, True)] == [False, True]
    for detail in RECOVERY_ACTIONS.values():
        assert (describe_xid(154, detail=detail).action in PAGES) == (detail != "none")
    assert describe_xid(154).action == "investigate"


@pytest.mark.parametrize("xid", [166, 168, 170, 173, 174, 175, 176])
def test_the_drivers_newest_xids_are_known(xid):
    assert describe_xid(xid) != describe_xid(9999)


def test_what_nvidia_says_to_ignore():
    assert {describe_xid(xid).action for xid in (43, 63, 137)} == {"ignore"}
    assert describe_sxid(22013, fatal=False).action == "ignore"


@pytest.mark.parametrize(
    ("text", "fatal"),
    [
        ("NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x025001c6 0x00000000)", True),
        ("NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x026001c6 0x00000000)", False),
        ("NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x028001c6 0x00000000)", False),
        ("NETIR_BER_EVENT Nonfatal XC0 i0 Link 00 (0x00000013 0x00000001)", False),
    ],
)
def test_which_nvlink_errors_need_a_reset(text, fatal):
    line = f"NVRM: Xid (PCI:0000:3a:00): 149, {text}\n"
    (event,) = LogParser(file="", stream="").feed(line.encode())
    assert event.fatal == fatal


@pytest.mark.parametrize(
    ("xid", "unit", "harmless", "others"),
    [
        (144, "SAW_MVB", [0x4, 0x20, 0x24], [0x1, 0x8, 0x5, 0]),
        (145, "RLW_REMAP", [0x100, 0x200], [0x1, 0x80000100]),
        (145, "RLW_RSPCOL", [0x1], [0x80000000]),
        (145, "RLW_SRC_TRACK", [0x2], [0x4, 0x8]),
        (145, "RLW_TAGSTATE", [0x1, 0x10000], [0x80000000]),
        (145, "RLW_RXPIPE", [], [0x1, 0x8]),
        (146, "TLW_CTRL", [0x1], [0x2]),
        (146, "TLW_RX", [0x1], [0x2]),
        (146, "TLW_RX_PIPE1", [0x1], [0x2]),
        (146, "TLW_TX_PIPE0", [0x1], [0x2]),
        (147, "TREX", [], [0x1]),
        (149, "NETIR_MFDE_EVENT", [3], [1, 2]),
        (149, "NETIR_BER_EVENT", [], [1, 3]),
    ],
)
def test_which_nvlink_errors_need_nothing(xid, unit, harmless, others):
    def severity(status, word="Nonfatal"):
        text = f"pid=7, name=python, {unit}  {word} XC0 i0 Link 03 (0x0000014A {status:#010x} 0x0)"
        (finding,) = diagnose_events(parse(f"NVRM: Xid (PCI:0000:3a:00): {xid}, {text}\n".encode()))
        return finding.severity

    assert [severity(status) for status in harmless] == ["info"] * len(harmless)
    assert {severity(status) for status in others} == {"warning"}
    assert all(severity(status, "Fatal") == "critical" for status in harmless)
