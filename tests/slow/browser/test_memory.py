"""A job's memory, on the status page."""

from dataclasses import replace

import pytest

from tests.web.site import played

pytestmark = pytest.mark.slow


def test_a_job_shows_its_host_memory_and_when_it_runs_out(visit):
    site, page = visit(state := played("healthy"))
    assert "88 GiB of host memory" in page.inner_text(".job")
    assert "runs out" not in page.inner_text(".job")
    jobs = tuple(replace(job, memory_seconds_left=3000) for job in state.diagnosis.jobs)
    site.publish(replace(state, diagnosis=replace(state.diagnosis, jobs=jobs)))
    page.wait_for_selector(".facts.progress b:text('memory runs out in 50 min')")
