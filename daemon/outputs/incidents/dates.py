"""A record's dates, which move together when the wall clock is set, so that its lengths hold.

Each record says which boot it is from, and when the wall clock then had that boot begin. A record
of an earlier boot keeps its dates, as nothing is left to check them against.
"""

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.report import Json

_DATES = ("since", "raised", "last_seen", "until")


def stamp(clock: Clock) -> Json:
    """The fields that say by which clock a record is dated."""
    return {"boot_id": clock.boot_id, "booted": clock.booted}


def is_of_another_boot(record: Json, clock: Clock) -> bool:
    """Version 1 of the store does not say."""
    return bool(record.get("boot_id", clock.boot_id) != clock.boot_id)


def in_this_boot(record: Json, clock: Clock) -> Json:
    """A copy to go on with. Only the hub's records go on after a reboot."""
    if is_of_another_boot(record, clock):
        return record | stamp(clock)
    return stamp(clock) | redated(record, clock)


def redated(record: Json, clock: Clock) -> Json:
    """By this clock. The same object if that changes nothing."""
    if not (step := clock.step_since(record.get("boot_id", ""), record.get("booted", 0))):
        return record
    moved = {name: record[name] + step for name in _DATES if record.get(name) is not None}
    if "periods" in record:
        moved["periods"] = [one | {"since": one["since"] + step} for one in record["periods"]]
    if "profiles" in record:
        moved["profiles"] = [one | {"time": one["time"] + step} for one in record["profiles"]]
    return record | moved | stamp(clock)
