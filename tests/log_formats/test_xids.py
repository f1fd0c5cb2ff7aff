import pytest

from gpuwhy.collectors.log_formats.kernel import RECOVERY_ACTIONS
from gpuwhy.collectors.log_formats.parser import LogParser
from gpuwhy.diagnosis.rules.hardware.xid_table import describe_sxid, describe_xid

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
