import pytest

from gpuwhy.collectors.log_formats.kernel import RECOVERY_ACTIONS
from gpuwhy.diagnosis.rules.xid_table import describe_sxid, describe_xid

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
