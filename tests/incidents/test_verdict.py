"""What history says of how a job ended."""

from dataclasses import replace

from gpuwhy.daemon.outputs.incidents.verdict import outcome_of
from tests.diagnosis.test_job_failed import end, raised, sweep


def test_an_error_that_may_be_any_trials_is_not_the_end_of_the_first():
    scene = sweep()
    scene.say(*(replace(event, reporting_ranks=()) for event in raised(0)))
    found = end(scene).run(1).finding("job_failed")
    job = {"since": 0, "until": 99, "interrupted": False, "exits": [], "nodes": []}
    job |= {"outcome": "ended", "finish": None}
    told = {"code": found.code, "severity": found.severity, "cause_code": found.cause}
    told |= {"last_seen": 99, "summary": found.summary}
    assert outcome_of(job, [told])[0] == "ended"
    assert outcome_of(job, [told | {"summary": "The job raised an exception"}])[0] == "failed"
