"""Opens earlier versions of the outbox.

In version 1 nothing marks an exception's message, so each line that could hold one becomes private
text. Every pending message is still sent: whole to its job's owner, and without those lines to
anyone else.
"""

import re
from typing import Any

Json = dict[str, Any]

# The findings that quote an exception, and their titles as version 1 has them.
_QUOTING = {"job_failed": "A job has died", "job_error": "A job's log reports an error"}
_CUT_TITLE = 190  # characters
_FACTS = re.compile(r"(?P<code>\w+), blame: .*?(?:, user (?P<user>[^,]+))?, since [^,]+")


def from_version_1(document: Json) -> Json:
    incidents, jobs = document["incidents"].values(), document["jobs"]
    for job in jobs.values():
        del job["troubled"]
    for incident in incidents:
        job = jobs.get(incident["job_id"], {})
        if incident["code"] in _QUOTING:
            incident["private_summary"], incident["summary"] = incident["summary"], ""
            incident["owner"] = job.get("user", "")
        if incident["code"] == "job_failed":
            job["told"] = list(incident["told"])
    for message in document["pending"]:
        _set_apart(message)
    return document | {"version": 2}


def from_version_2(document: Json) -> Json:
    """It has a job's nodes in words, of which only the names can be kept."""
    for job in document["jobs"].values():
        names = re.sub(r" and \d+ more$", "", job.get("nodes", ""))
        job["nodes"] = list(filter(None, names.split(", ")))
    return document | {"version": 3}


def _set_apart(message: Json) -> None:
    lines, title = message["body"].split("\n"), message["title"]
    if message["kind"] in ("opened", "worse"):
        facts = _FACTS.fullmatch(lines[1])
        message["owner"] = (facts and facts["user"]) or ""
        if not facts or facts["code"] in _QUOTING:
            lines = [line for line in lines[1:] if not line.startswith(("Evidence:", "- "))]
        lines = [line for line in lines if not line.startswith("- then: ")]  # a fault's deaths
    elif title.endswith(tuple(_QUOTING.values())) or len(title) >= _CUT_TITLE:
        lines = [line for line in lines if not line.startswith("It was: ")]
    if (body := "\n".join(lines)) != message["body"]:
        message["private_body"], message["body"] = message["body"], body
