import codecs
import random

import pytest

from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import Config, load_config, parse_config
from gpuwhy.diagnosis.thresholds import all_thresholds
from gpuwhy.errors import UserError

CLEAN = """\
# Zürich
listen: 0.0.0.0:9400
interval: 250ms
logs:
  paths: ["/données/*.log"]
  kernel: null
  patterns:
    - {name: ours, kind: stall, contains: "waiting for", regex: 'rank (?P<missing_ranks>\\d+)'}
diagnosis:
  window: 1m30s
  disable: [straggler]
  thresholds:
    thermal_throttle: {clock_loss_ratio: 0.3}
    activity: {moving_pcie_rate: 5e8}
"""


def parse(text):
    return parse_config(text if isinstance(text, bytes) else text.encode(), "c.yaml")


def test_every_kind_of_value():
    config = parse(CLEAN)
    assert (config.listen, config.interval, config.window) == (("0.0.0.0", 9400), 0.25, 90)
    assert (config.logs.paths, config.logs.kernel) == (("/données/*.log",), None)
    assert config.logs.patterns[0].name == "ours"
    assert config.diagnosis.disable == ("straggler",)
    assert config.diagnosis.thresholds["activity"] == {"moving_pcie_rate": 5e8}


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90", 90), ("1m30", 90), ("1h30", 5400), ("1h 30s", 3630), ("1d12", 129600), ("1h1m1", 3661)],
)
def test_a_last_number_with_no_unit_takes_the_next_smaller_one(given, seconds):
    assert values.duration(0, 1e6)(given) == seconds


@pytest.mark.parametrize("window", ["interval: 1s", "interval: 30s"])  # the second stretches it
@pytest.mark.parametrize(
    ("given", "seconds"), [("90s", 90), ("5m", 300), ("5 minutes", 300), (60, 60)]
)
def test_every_threshold_that_is_a_time_takes_a_duration(window, given, seconds):
    timed = {rule: t.name for rule, known in all_thresholds().items() for t in known if t.is_time}
    rules = ", ".join(f"{rule}: {{duration: {given}}}" for rule in timed)
    settings = parse(f"{window}\ndiagnosis: {{thresholds: {{{rules}}}}}").settings
    assert len(timed) > 20
    for rule, name in timed.items():
        assert settings.thresholds[rule] == {name: seconds / settings.window}


@pytest.mark.parametrize("given", ["windows: 4", "windows: '4'", "windows: 40s", "duration: 40s"])
def test_a_bare_number_of_windows_keeps_its_meaning(given):
    text = f"diagnosis: {{window: 10s, thresholds: {{collective_hang: {{{given}}}}}}}"
    assert parse(text).settings.thresholds == {"collective_hang": {"windows": 4}}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("clock_ratio: 5m", "straggler.clock_ratio: expected a number from 0 to 1"),
        ("duration: 5m, windows: 2", "straggler: 'duration' and 'windows' set the same thing"),
        ("duration: -5m", "straggler.duration: expected a duration, such as 90s"),
        ("duration: 5 mintues", "straggler.duration: expected a duration, such as 90s"),
        ("duration: 4", "straggler.duration: expected a duration from 15s to 20m, not 4s"),
        ("windows: 1h", "straggler.windows: expected a duration from 15s to 20m, not 1h"),
        ("windows: -1", "straggler.windows: expected a number"),
    ],
)
def test_a_bad_threshold_is_named(given, message):
    with pytest.raises(UserError, match=message):
        parse(f"diagnosis: {{thresholds: {{straggler: {{{given}}}}}}}")


@pytest.mark.parametrize("given", ["5m", "300"])
def test_a_duration_in_place_of_a_rule_s_thresholds_is_shown_its_key(given):
    with pytest.raises(UserError, match=r"collective_hang: .* such as \{duration: 5m\}"):
        parse(f"diagnosis: {{thresholds: {{collective_hang: {given}}}}}")


@pytest.mark.parametrize(("given", "days"), [("2w", 14), ("1y", 365), ("1w2d", 9)])
def test_history_is_kept_for_times_as_prometheus_spells_them(given, days):
    assert parse(f"history: {{keep: {given}}}").history.keep == days * 86400


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("250ms", "250 MS").encode(),
        CLEAN.replace("250ms", "0.25").encode(),
        CLEAN.replace('["/données/*.log"]', "/données/*.log").encode(),
        CLEAN.replace("[straggler]", "straggler").encode(),
        f"---\n{CLEAN}host:\n".encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved):
    assert parse(saved) == parse(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_short_file_with_many_accents_and_symbols_is_read(encoding):
    text = "# ÉTÉ\n# ÉTÉ\ninterval: 2s # —\n"
    assert parse(text.encode(encoding)).interval == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["€", "°C", "José", "µs"])
def test_a_path_keeps_its_accents_and_symbols(name, encoding):
    assert str(parse(f"state_dir: /{name}\n".encode(encoding)).state_dir) == f"/{name}"


@pytest.mark.parametrize("text", ["", "# nothing\n", "logs:\ndiagnosis: {}\n", "interval:\n"])
def test_what_is_empty_keeps_its_default(text):
    assert parse(text) == Config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("intervall: 1s", "unknown key 'intervall'; the nearest is 'interval'"),
        ("logs: {path: a}", "logs: unknown key 'path'; the nearest is 'paths'"),
        ("window: 5s", "'window' belongs under 'diagnosis'"),
        ("interval: soon", "interval: expected a duration"),
        ("interval: -1", "interval: expected a duration"),
        ("interval: 0", "interval: expected a duration from 0.05s"),
        ("interval: .nan", "interval: expected a duration"),
        ("interval: true", "interval: expected a duration"),
        ("listen: localhost", "listen: expected a host and port"),
        ("listen: localhost:99999", "listen: expected a host and port"),
        ("logs: [a]", "logs: expected lines of 'key: value', not a list"),
        ("logs: {discover: maybe}", "logs.discover: expected true or false"),
        ("logs: {paths: [3]}", "logs.paths: expected a path"),
        ("logs:\n  paths: *.log", "line 2"),
        ("logs:\n\tpaths: []", "not tabs"),
        ("listen:\xa09000\ninterval: 1s", "line 1 has a no-break space"),
        ("```yaml\ninterval: 1s\n```", "remove the ``` lines"),
        ("logs: {patterns: [{name: a}]}", "logs.patterns: each pattern needs"),
        (
            "logs: {patterns: [{name: a, kind: stall, contains: long text, regex: (}]}",
            "patterns: a:",
        ),
        ("diagnosis: {disable: [stragler]}", "the nearest is 'straggler'"),
        (
            "diagnosis: {thresholds: {straggler: {clock_ratio: 80}}}",
            "clock_ratio: expected a number",
        ),
        ("interval: 1\ninterval: 2", "line 2: the key 'interval' is given twice"),
        ("just words", "expected lines of 'key: value'"),
        ("a: !!python/object:os.system x", "line 1"),
        ("state_dir: 2026-13-45", "not YAML text"),
        ("a: " + "[" * 5000, "nested deeper than the limit"),
        ("#" * 300_000, "larger than the limit"),
        ("a: &a [1]\nb: [" + "*a, " * 200 + "]", "more aliases"),
        ('"\\e[2Jx": 1', "unknown key '?[2Jx'"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_gets_one_line_that_names_the_cause(text, message):
    with pytest.raises(UserError) as caught:
        parse(text)
    assert str(caught.value).startswith("c.yaml: ") and str(caught.value).isprintable()
    assert message in str(caught.value)


def test_a_missing_file_and_a_folder(tmp_path):
    for path, reason in ((tmp_path / "no.yaml", "No such file"), (tmp_path, "Is a directory")):
        with pytest.raises(UserError, match=reason):
            load_config(path)


@pytest.mark.parametrize(
    ("given", "address"),
    [(9400, ("127.0.0.1", 9400)), (":9400", ("", 9400)), ("[::1]:9400", ("::1", 9400))],
)
def test_addresses(given, address):
    assert values.address(given) == address == values.address(str(values.address(given)))


def test_a_window_holds_at_least_two_polls():
    assert parse("interval: 2m").window == 240


def test_the_state_folder_follows_systemd_then_xdg(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/x")
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    assert str(Config().state_dir) == "/x/gpuwhy"
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/gpuwhy")
    assert str(Config().state_dir) == "/var/lib/gpuwhy"


def test_no_damage_gives_anything_but_a_configuration_or_a_clear_error():
    rng, outcomes = random.Random(2), set()
    for _ in range(400):
        data = bytearray(CLEAN.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 3)] = rng.choice(b"[]{}:&*!|>'\"\n\t-0 \xff\0").to_bytes(
                1, "big"
            )
        try:
            outcomes.add(type(parse(bytes(data))))
        except UserError as error:
            outcomes.add(str(error).isprintable())
    assert outcomes == {Config, True}
