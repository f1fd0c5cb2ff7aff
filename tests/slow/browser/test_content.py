"""What the status page shows of a node, and that it fits."""

import re
from dataclasses import replace

import pytest

from gpuwhy.model.findings import Finding
from gpuwhy.model.gpus import Driver
from gpuwhy.model.jobs import JobLog
from gpuwhy.model.mig import MigInstance
from gpuwhy.model.network import Port
from gpuwhy.model.snapshot import CollectorStatus, Snapshot, Unchecked
from gpuwhy.model.stacks import Frame, StackGroup
from tests.slow.browser.screens import DESK, PHONE
from tests.web.site import START, hashed, kept, played, playing, save

pytestmark = pytest.mark.slow

JOB = '<img src="/x" onerror="window.ran=1">'
USER = "</span><script>window.ran=1</script>"


def named_in_html(snapshot):
    jobs = tuple(replace(job, job_id=JOB, name=JOB, user=USER) for job in snapshot.jobs)
    logs = {JOB: JobLog((f"/logs/{JOB}",))}
    return replace(snapshot, jobs=jobs, logs=logs, unchecked=(Unchecked(JOB, USER),))


def test_ports_and_mig_instances_are_listed(visit):
    state = played("healthy")
    first, *others = state.snapshot.gpus
    pid = state.snapshot.jobs[0].workers[0].pid
    instances = (
        MigInstance(1, "3g.40gb", ("MIG-1",), 40 << 30, 12 << 30, pids=(pid,), sm_active=0.8),
        MigInstance(9, "1g.10gb"),
    )
    busy = {"receive_rate": 2e10, "transmit_rate": 3e10, "errors": {"symbol_error": 7}}
    ports = (
        Port("mlx5_0", 1, "active", "InfiniBand", "LinkUp", True, 200, 400, **busy),
        Port("mlx5_1", 1, "down", "InfiniBand", "Polling", was_up=True),
        Port(JOB, 1, "down", "RoCE", "Disabled"),
    )
    gpus = (replace(first, instances=instances), *others)
    _, page = visit(replace(state, snapshot=replace(state.snapshot, gpus=gpus, ports=ports)))
    network, mig = page.inner_text("#ports"), page.inner_text("#mig")
    for text in ("200 of 400 Gb/s", "20 / 30 GB/s", "symbol_error 7", "unused (Disabled)", JOB):
        assert text in network
    assert page.inner_text("#ports .critical") == "down (Polling)"
    assert f"3g.40gb\t12 of 40 GiB\t80%\t{state.snapshot.jobs[0].name}" in mig
    assert "NaN" not in page.content() and "undefined" not in page.content()


def test_a_hang_is_shown_with_its_evidence_rank_and_runbook(visit):
    state = played("hang")
    (finding,) = state.diagnosis.findings
    _, page = visit(state)
    card = page.inner_text(".finding")
    assert finding.summary in card and finding.evidence[0] in card and page.is_visible(".command")
    assert page.inner_text(".gpu.flagged h3") == f"GPU {finding.gpus[0]}"
    assert page.inner_text(".rank.blamed b") == f"Rank {finding.ranks[0]}"
    assert page.locator(".rank.spinning").count() == 7
    assert page.locator(".gpu .chart").count() == 8 * 7
    assert "NaN" not in page.content() and "undefined" not in page.content()
    assert page.locator("#topology td.nvlink").count() == 8 * 7
    assert page.is_visible("#simulated") and page.title().startswith("1 finding")
    page.click(".finding a.runbook")
    page.wait_for_selector("h2:text('Mitigation')")


def test_a_hang_is_shown_with_its_line_its_blame_and_the_culprits_stack_first(visit):
    _, page = visit(played("loader"))
    assert page.inner_text(".location") == "/home/demo/project/data.py:88 in __getitem__"
    assert "blame: job" in page.inner_text(".finding .facts")
    groups = page.locator(".stack > header b").all_inner_texts()
    assert groups == ["Child of rank 3", "Rank 3", "Ranks 0-2, 4-7"]
    assert page.inner_text(".stack:first-child .marked").split() == ["__getitem__", "data.py:88"]
    assert [text.split()[-1] for text in page.locator(".own").all_inner_texts()] == [
        "train.py:52",
        "train.py:57",
    ]
    assert len({stack.bounding_box()["y"] for stack in page.locator(".stack").all()}) == 1
    assert page.locator(".marked").count() == 1 and "_try_get_data" not in page.inner_text(
        ".stacks"
    )
    page.click("text=4 more library calls")
    assert "_try_get_data" in page.inner_text(".stacks")


def test_many_long_frames_named_in_html_stay_text_and_fit_a_phone(visit):
    state, frame = played("loader"), Frame(f"/{'deep' * 50}/{JOB}", 1, USER + "x" * 80)
    stacks = tuple(StackGroup((), (pid,), False, (frame,) * 32) for pid in range(1, 9))
    findings = (replace(state.diagnosis.findings[0], location=frame, stacks=stacks),)
    state = replace(state, diagnosis=replace(state.diagnosis, findings=findings))
    _, page = visit(state, viewport={"width": 360, "height": 740})
    assert JOB in page.inner_text(".location") and USER in page.inner_text(".stacks")
    assert page.locator("main img, main script").count() == 0
    assert page.locator(".stack:visible").count() == 3 and page.is_visible("text=5 more stacks")
    for part in ("html", ".finding", ".stack"):
        assert page.locator(part).first.evaluate("(one) => one.scrollWidth <= one.clientWidth")


def test_a_job_and_a_user_named_in_html_stay_text(visit):
    _, page = visit(played("hang", edit=named_in_html))
    for part in ("#findings", "#jobs", "#unchecked"):
        assert JOB in page.inner_text(part) and USER in page.inner_text(part)
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("window.ran") is None


def test_all_is_well_only_after_time_to_judge_and_a_finding_appears_by_itself(visit):
    calm = played("thermal", 30)
    site, page = visit(replace(calm, diagnosis=replace(calm.diagnosis, warming_up=True)))
    assert "has not had time to judge" in page.inner_text(".verdict.unknown h3")
    site.publish(replace(calm, diagnosis=replace(calm.diagnosis, warming_up=False)))
    page.wait_for_selector(".verdict.fine")
    assert page.inner_text(".verdict h3") == "Nothing needs attention"
    idle = tuple(replace(job, idle_since_start=True) for job in calm.diagnosis.jobs)
    site.publish(replace(calm, diagnosis=replace(calm.diagnosis, warming_up=False, jobs=idle)))
    page.wait_for_selector(".verdict.unknown h3:text('idle since the agent started')")
    note = Finding(
        "job_idle", "info", "Suspended", (), "job_suspended", id="00000000aa", since=1.7e9
    )
    site.publish(
        replace(calm, diagnosis=replace(calm.diagnosis, warming_up=False, findings=(note,)))
    )
    page.wait_for_selector(".verdict.unknown h3:text('A job is suspended')")
    site.publish(played("thermal"))
    page.wait_for_selector(".finding.critical")
    assert page.locator(".verdict").count() == 0 and page.locator(".band.critical").count() > 0


def test_no_driver_is_not_shown_as_healthy(visit):
    def driverless(snapshot):
        driver = Driver("unavailable", problem="no library")
        collectors = (CollectorStatus("nvml", False, "no library"),)
        return Snapshot(snapshot.time, snapshot.wall_time, driver, collectors=collectors)

    _, page = visit(played("healthy", 0, edit=driverless))
    assert "no library" in page.inner_text("#findings") and "IOMMU" in page.inner_text("#unchecked")
    assert page.locator(".verdict.fine, #simulated").count() == 0


def test_a_lost_gpu_keeps_its_past_and_shows_no_reading(visit):
    def lose_one(snapshot):
        first, *rest = snapshot.gpus
        lost = replace(first, reading=None, lost=True)
        return replace(snapshot, gpus=(lost, *rest)) if snapshot.time > START + 60 else snapshot

    _, page = visit(played("healthy", edit=lose_one))
    row = page.locator(".gpu.flagged")
    assert row.inner_text().count("no reading") == row.locator(".chart").count() == 7


@pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_it_fits_follows_the_theme_and_speaks_plainly(visit, tmp_path, screen, theme):
    def long_named(snapshot):
        jobs = tuple(replace(job, name=JOB + "x" * 150, user=USER) for job in snapshot.jobs)
        return replace(snapshot, jobs=jobs)

    states = kept(tmp_path, playing("loader", 320, edit=long_named, lasts=120))
    _, page = visit(*states, color_scheme=theme, **screen)
    page.click("#past summary")
    assert page.is_visible("#past .marked") and JOB in page.inner_text("#past")
    assert page.evaluate("document.documentElement.scrollWidth") == screen["viewport"]["width"]
    cut = "(all) => all.filter((one) => one.scrollWidth > one.clientWidth).length"
    assert page.locator(".panel:not(.matrix)").evaluate_all(cut) == 0
    ground = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (max(map(int, re.findall(r"\d+", ground))) < 40) == (theme == "dark")
    assert not re.search("window(?!.ran)|in view|undefined|null|NaN", page.inner_text("body"))


def test_it_works_behind_a_password(visit, tmp_path):
    users = save(tmp_path / "web.yml", {"basic_auth_users": {"ann": hashed("word")}})
    _, page = visit(played("healthy", 30), web_config_file=users, credentials="ann:word@")
    assert page.locator(".gpu").count() == 8


def test_a_muted_finding_says_so(visit):
    state = played("thermal")
    muted = replace(state.diagnosis.findings[0], muted_until=state.snapshot.wall_time + 7200)
    _, page = visit(replace(state, diagnosis=replace(state.diagnosis, findings=(muted,))))
    assert "muted for another 2 h" in page.inner_text("#findings")
