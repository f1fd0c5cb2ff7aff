"""Pieces of PromQL that several panels use."""

from collections.abc import Iterable

from gpuwhy.deploy.generator.generate import NO_NODE

IN_CLUSTER = 'cluster=~"$cluster"'  # All is `.*`, which a series with no such label matches too


def in_cluster(name: str, *matchers: str) -> str:
    return f"{name}{{{', '.join((IN_CLUSTER, *matchers))}}}"


def one_of(label: str, values: Iterable[str]) -> str:
    return f'{label}=~"{"|".join(dict.fromkeys(values))}"'


def copied(expr: str, label: str, *sources: str, between: str = "") -> str:
    names = ", ".join(f'"{name}"' for name in (label, between, *sources))
    return f"label_join({expr}, {names})"


def with_node(expr: str) -> str:
    """Sets `node` as the alerts do: to the target's own, or else the host in `instance`."""
    both = copied(expr, "node", "node", "instance", between=";")
    name = f"(.+);.*|;{NO_NODE}|;([a-zA-Z][^:]*):[0-9]+|;(.*)"
    return f'label_replace({both}, "node", "$1$2$3", "node", "{name}")'


def labelled(expr: str, label: str, value: str) -> str:
    return f'label_replace({expr}, "{label}", "{value}", "", "")'


def peak(selector: str) -> str:
    """The highest value within each step, so that zooming out hides no short event.

    Aggregate the result: only one of its two sides keeps the metric's name.
    """
    # A step can be shorter than the scrape interval, and then holds no sample.
    return f"(max_over_time({selector}[$__interval]) or {selector})"


def numbered(flags: Iterable[str], by: str) -> str:
    """The position, from 1, of the last of the flags that is 1; or 0 if all are 0."""
    terms = "\n  or ".join(f"{flag} * {number}" for number, flag in enumerate(flags, 1))
    return f"max by ({by}) (\n  {terms}\n)"


def last_that_fits(flags: Iterable[str]) -> str:
    """The same, for flags whose series have the same labels, of which `or` keeps the first."""
    terms = [f"{flag} * {number}" for number, flag in enumerate(flags, 1)]
    return "(\n  " + "\n  or ".join(reversed(terms)) + "\n)"
