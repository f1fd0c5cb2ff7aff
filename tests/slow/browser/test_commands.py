"""Copy buttons, on plain http under another host's name."""

import re
import subprocess
from dataclasses import replace

import pytest

from gpuwhy.diagnosis.catalogue import CAUSES
from gpuwhy.model.findings import Culprit
from tests.slow.browser.screens import DESK, PHONE
from tests.web.site import played

pytestmark = pytest.mark.slow


def pasted(page):
    page.evaluate("document.body.appendChild(document.createElement('textarea')).focus()")
    page.keyboard.press("Control+V")
    return page.evaluate("document.activeElement.value")


def offered(page, within):
    buttons = page.locator(f"{within} .command .copy").all()
    return [button.get_attribute("data-copy") for button in buttons]


def with_findings(state, *findings, recent=()):
    return replace(state, diagnosis=replace(state.diagnosis, findings=findings, recent=recent))


@pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])
def test_a_command_and_a_link_are_copied_without_the_clipboard_api(visit, screen):
    state = played("thermal")
    _, page = visit(state, **screen)
    assert page.evaluate("navigator.clipboard") is None
    shown = page.inner_text(".reasoning .command code")
    page.click(".reasoning .command .copy")
    assert page.get_attribute(".reasoning .command .copy", "data-result") == "Copied"
    assert pasted(page) == shown and shown.startswith("nvidia-smi ")
    page.click(".actions > .copy")
    assert pasted(page) == f"{page.url}#{state.diagnosis.findings[0].id}"
    page.click("a.runbook")
    shown = page.inner_text(".prose .command code")
    page.click(".prose .copy")
    assert pasted(page) == shown


def test_each_command_in_every_remedy_has_a_button_and_is_whole(visit):
    state = played("thermal")
    known = {"pids": (4242,), "watts": 300, "culprits": (Culprit(2, 2),), "evidence": ()}
    findings = [
        replace(state.diagnosis.findings[0], id=f"{n:010x}", cause=cause, **known)
        for n, cause in enumerate(CAUSES)
    ]
    _, page = visit(with_findings(state, *findings))
    plain = set(page.locator(".reasoning :not(.command) > code").all_inner_texts())
    assert not {text for text in plain if re.match("(sudo|gpuwhy|nvidia-smi|py-spy|kill) ", text)}
    commands = set(page.locator(".command code").all_inner_texts())
    assert {"kill 4242", "sudo nvidia-smi -i 2 -pl 300"} <= commands
    subprocess.run(["bash", "-n"], input="\n".join(commands), text=True, check=True)


def test_no_button_for_a_blank_a_quoted_log_or_a_process_of_the_past(visit):
    state = played("thermal")
    evidence = ("`rm -r data`", "`nvidia-smi; rm x`", "`nvidia-smi -r -i GPU`", "`kill 7`")
    now = replace(state.diagnosis.findings[0], evidence=evidence)
    past = replace(now, id="00000000aa", code="straggler", until=now.since + 1)
    _, page = visit(with_findings(state, now, recent=(past,)))
    page.wait_for_selector("#past")
    assert offered(page, "#findings li") == ["kill 7"] and offered(page, "#past li") == []
