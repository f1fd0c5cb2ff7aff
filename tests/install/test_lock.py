"""requirements.lock must go on satisfying pyproject.toml. If it does not, run `make lock`."""

import sys

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from scripts.lock import LOCK, MINORS, ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # comes with pytest

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
ENTRIES = [line.split() for line in LOCK.read_text().replace("\\\n", "").splitlines()[1:]]


def test_it_pins_each_dependency_and_the_build_backend_within_their_ranges():
    pins = dict(entry[0].split("==") for entry in ENTRIES)
    wanted = [*PROJECT["project"]["dependencies"], *PROJECT["build-system"]["requires"]]
    for requirement in map(Requirement, wanted):
        pin = pins.get(canonicalize_name(requirement.name))
        assert pin and Version(pin) in requirement.specifier, f"{requirement}: run `make lock`"


def test_each_entry_has_hashes_and_nothing_else():
    for pin, *hashes in ENTRIES:
        assert hashes and all(word.startswith("--hash=sha256:") for word in hashes), pin


def test_it_is_made_for_the_pythons_that_the_project_supports():
    named = [line.split()[-1] for line in PROJECT["project"]["classifiers"] if ":: 3." in line]
    assert named == [f"3.{minor}" for minor in MINORS]
