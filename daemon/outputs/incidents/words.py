"""The text in which past jobs are searched for. The store has it in an index, for speed."""

import json

from gpuwhy.daemon.outputs.report import Json

_SEARCHED = ("job_id", "name", "user", "account", "namespace")


def words_of(job: Json) -> str:
    words = (*(job.get(name) or "" for name in _SEARCHED), *job.get("nodes", ()))
    return " ".join(words).casefold().encode(errors="replace").decode()


def words_of_document(document: str) -> str:
    """For SQL, on a store of an earlier version. A damaged row must not stop its upgrade."""
    try:
        return words_of(json.loads(document))
    except (ValueError, TypeError, AttributeError):
        return ""
