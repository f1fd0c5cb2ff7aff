"""The Slurm epilog, run by root for real users, beside a real agent."""

import json
import os
import pwd
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.rig.node import H100, TRAINING, Node, until

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="an epilog is run by root")

EPILOG = Path(__file__).parents[2] / "deploy/examples/slurm-report-epilog.py"
ADA, BOB = "nobody", "daemon"
GPUWHY = (
    f"import site, sys; site.addsitedir({sysconfig.get_path('purelib')!r}); "
    "from gpuwhy.daemon.cli import main; sys.exit(main())"
)


def install_gpuwhy(node):
    """For other users, who may be refused the tests' own Python. It notes who runs it."""
    program, callers = node.dir / "gpuwhy", node.dir / "callers"
    callers.touch()
    callers.chmod(0o666)
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        run = shlex.join([python, "-c", GPUWHY])
        config = f"--config {node.dir}/config.yaml"
        program.write_text(f'#!/bin/sh\nid -un >>{callers}\nexec {run} "$@" {config}\n')
        program.chmod(0o755)
        if subprocess.run([program, "report", "--help"], user=ADA, check=False).returncode == 0:
            return program, callers
    pytest.skip("no other user can run this checkout")


@pytest.mark.slow
def test_each_user_gets_their_own_job_alone_in_a_file_that_only_they_can_read():
    with Node(H100, 3) as node:
        node.dir.chmod(0o755)
        (shared := node.dir / "shared").mkdir()
        shared.chmod(0o777)
        agent = node.agent()
        program, callers = install_gpuwhy(node)
        ranks = []
        for gpu, (user, job) in enumerate([(ADA, "4211"), (BOB, "4211"), (BOB, "4212")]):
            env = {"SLURM_JOB_ID": job, "SLURM_STEP_ID": str(gpu), "SLURM_PROCID": "0"}
            ranks.append(node.spawn(["/bin/sleep", "900"], env=env, user=user))
            node.set(gpu, pid0=ranks[-1].pid)
        node.load([0, 1, 2], TRAINING)
        until(
            "all are on record", lambda: len(json.loads(agent.get("/api/v1/report"))["jobs"]) == 3
        )
        for gpu, rank in enumerate(ranks):
            rank.kill()
            rank.wait()
            node.set(gpu, pid0=0)

        def report(user, job):
            return shared / f"{user}-{job}.out.n1.gpuwhy.txt"

        def epilog(user, job, folder=shared):
            env = {
                "GPUWHY": str(program),
                "SLURMD_NODENAME": "n1",
                "SLURM_JOB_ID": job,
                "SLURM_JOB_UID": str(pwd.getpwnam(user).pw_uid),
                "SLURM_JOB_STDOUT": str(folder / f"{user}-{job}.out"),
            }
            return node.spawn([sys.executable, EPILOG], env=env)

        report(ADA, "4211").touch()  # left there by another user
        report(ADA, "4211").chmod(0o666)
        os.chown(report(ADA, "4211"), pwd.getpwnam(BOB).pw_uid, -1)
        running = [epilog(ADA, "4211"), epilog(BOB, "4212"), epilog(ADA, "4212"), epilog(ADA, "5")]
        running.append(epilog(BOB, "4212", folder=node.dir))  # where only root may write
        assert [one.wait(120) for one in running] == [0] * len(running)

        assert set(node.dir.rglob("*.txt")) == {report(ADA, "4211"), report(BOB, "4212")}
        for user, other, job in ((ADA, BOB, "4211"), (BOB, ADA, "4212")):
            file = report(user, job)
            assert f"run by {user}" in file.read_text() and other not in file.read_text()
            assert (file.owner(), file.stat().st_mode & 0o777) == (user, 0o600)
        assert set(callers.read_text().split()) == {ADA, BOB}
