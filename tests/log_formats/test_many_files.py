"""A job of thousands of ranks may have a log for each."""

import json

from gpuwhy.daemon.cli import main


def test_each_of_many_files_gets_its_own_last_step_and_end(tmp_path, capsys):
    last_steps = [40 + rank % 7 for rank in range(79)] + [60]
    for rank, last in enumerate(last_steps):
        lines = (f"step {step}/60 | loss 0.5\n" for step in range(1, last + 1))
        (tmp_path / f"rank{rank:02}.log").write_text("".join(lines))
    main(["scan", "--json", str(tmp_path)])
    endings = json.loads(capsys.readouterr().out)["endings"]
    assert [one["progress"]["step"] for one in endings] == last_steps
    assert [one["ending"] for one in endings] == ["cut_off"] * 79 + ["at_total"]
