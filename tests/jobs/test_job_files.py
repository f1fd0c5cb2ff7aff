import os
import shutil
import socket
import subprocess

import pytest

from gpuwhy.collectors.jobs import job_files
from gpuwhy.collectors.jobs.access import open_output
from tests.jobs.scene import RANK, torchrun, until

# Copies what a child writes to a pipe or a terminal into a file.
RELAY = """
import os, subprocess
ours, theirs = os.{channel}()
log = open({target}, "wb", buffering=0)
database = open("state.db", "w+b")
subprocess.Popen({command}, stdout=theirs, stderr=theirs)
while True:
    log.write(os.read(ours, 4096))
"""


def relay(channel="pipe", target="'job.log'", command=("sh", "-c", f"exec {RANK}")):
    return RELAY.format(channel=channel, target=target, command=repr(command))


def content(output):
    with open(open_output(output), "rb") as file:
        return file.read()


def test_ranks_that_share_a_file_give_one_output(scene):
    with open(scene.folder / "job.log", "w") as log:
        children = scene.ranks([torchrun(0), torchrun(1)], stdout=log, stderr=log)
        log.write("hello")
    poll = scene.poll()
    (output,) = poll.readings["job_files"]
    assert output.job_id == poll.readings["jobs"][0].job_id
    assert (output.name, output.appending) == (str(scene.folder / "job.log"), False)
    assert sorted(output.stderr_of) == sorted(child.pid for child in children)
    assert output.job_started == pytest.approx(os.stat(output.name).st_mtime, abs=20)
    assert content(output) == b"hello"
    assert not poll.unchecked


def test_separate_streams_and_appending(scene):
    scene.start(f"{RANK} > out 2>> err")
    (pid,) = scene.pids(1)
    scene.put(0, pid)
    found = {o.name[-3:]: (o.appending, o.stderr_of) for o in scene.poll().readings["job_files"]}
    assert found == {"out": (False, ()), "err": (True, (pid,))}


def test_a_file_that_an_older_script_holds_may_have_an_earlier_run(scene, monkeypatch):
    monkeypatch.setattr(job_files, "_EARLIER_TICKS", 2)
    scene.start(f"exec > job.log 2>&1; sleep 0.1; {RANK}; true")
    scene.spread(scene.pids(1))
    assert [output.appending for output in scene.poll().readings["job_files"]] == [True]


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (f"{RANK} 2>&1 | tee job.log", ["job.log"]),
        (f"{RANK} 2>&1 | tee -a a.log b.log > c.log", ["a.log", "b.log", "c.log"]),
        (f"{RANK} 2>&1 | grep -v noise 2> grep.err | cat | tee job.log", ["job.log"]),
        (f"({RANK}; true) 2>&1 | (tee job.log; true)", ["job.log"]),
        (f"exec > >(tee job.log) 2>&1; {RANK}; true", ["job.log"]),
        (f"mkfifo fifo; cat < fifo > job.log & {RANK} > fifo 2>&1", ["job.log"]),
        (f"{RANK} 2>&1 | setsid tee job.log &", ["job.log"]),
    ],
    ids=["tee", "several", "filters", "subshells", "substitution", "named pipe", "detached"],
)
def test_pipes_are_followed_to_the_process_that_writes_the_file(scene, command, files):
    scene.start(["bash", "-c", command])
    (pid,) = scene.pids(1)
    scene.put(0, pid)
    until(lambda: scene.files() == files)
    assert all(output.stderr_of == (pid,) for output in scene.poll().readings["job_files"])
    assert not scene.reasons()


@pytest.mark.parametrize("channel", ["pipe", "openpty"])
@pytest.mark.parametrize("target", ["'job.log'", "1"], ids=["its file", "its stdout"])
def test_a_launcher_that_relays(scene, channel, target):
    with open(scene.folder / "job.log", "w") as log:
        stdout = log if target == "1" else subprocess.DEVNULL
        scene.script("launch.py", relay(channel, target), stdout=stdout)
    scene.spread(scene.pids(1))
    assert scene.files() == ["job.log"]


def test_a_shell_in_a_terminal_window_has_no_log(scene):
    scene.script("window.py", relay("openpty", command=("sh", "-c", f"{RANK}; true")))
    scene.spread(scene.pids(1))
    assert scene.files() == []
    assert "goes to a terminal" in scene.reasons()


def test_srun_writes_what_slurmstepd_reads(scene):
    for name in ("srun", "slurmstepd"):
        (scene.folder / name).symlink_to(shutil.which("bash"))
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        for job, listener in ((7, a), (8, b)):
            with open(scene.folder / f"slurm-{job}.out", "w") as log:
                streams = {"stdin": -1, "stdout": log, "stderr": log}
                scene.start(["./srun", "-c", "read"], pass_fds=[listener.fileno()], **streams)
        task = f"SLURM_SRUN_COMM_PORT={a.getsockname()[1]} {RANK}"
    # The daemon holds the reading end, on a descriptor of its own.
    scene.start(["./slurmstepd", "-c", f"exec 5>> slurmd.log 6< <(exec 2>&1 5>&-; {task}); wait"])
    scene.spread(scene.pids(1))
    until(lambda: scene.files() == ["slurm-7.out"])


def test_no_byte_is_taken_from_a_pipe(scene):
    child = scene.start("echo mine; echo $$ >> pids; exec sleep 300", stdout=-1)
    scene.spread(scene.pids(1))
    for output in scene.poll().readings["job_files"]:
        content(output)
    assert child.stdout.readline() == b"mine\n"


def test_a_reader_that_opens_its_file_late(scene):
    os.mkfifo(scene.folder / "go")
    scene.start(f"{RANK} 2>&1 | (read _ < go; exec tee job.log)")
    scene.spread(scene.pids(1))
    assert scene.files() == []
    (scene.folder / "go").write_text("\n")
    until(lambda: scene.files() == ["job.log"])


def test_a_rank_that_redirects_itself_later(scene):
    child = scene.start("read _; exec > job.log 2>&1; read _", stdin=-1)
    scene.put(0, child.pid)
    scene.poll()
    assert scene.poll(3600).readings["job_files"] == ()
    os.write(child.stdin.fileno(), b"\n")
    until(lambda: os.readlink(f"/proc/{child.pid}/fd/2").endswith("job.log"))
    between_samples = scene.poll(0.01)
    assert [output.name for output in between_samples.readings["job_files"]] == [
        f"{scene.folder}/job.log"
    ]


def test_the_output_moves_to_a_rank_that_is_still_there(scene):
    with open(scene.folder / "job.log", "w") as log:
        children = scene.ranks([torchrun(0), torchrun(1)], stdout=log, stderr=log)
    (output,) = scene.poll().readings["job_files"]
    scene.end(next(child for child in children if child.pid == output.pid))
    (output,) = scene.poll().readings["job_files"]
    assert content(output) == b""


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (RANK, "its standard error goes to /dev/null"),
        (f"{RANK} 2>&-", "closed descriptor"),
        (f"{RANK} 2>&1 | sleep 300", "/dev/null"),
        (f"{RANK} 2< /etc/passwd", "not open for writing"),
        (f"{RANK} 2>&0", "socket"),
    ],
)
def test_output_that_is_in_no_file_is_reported(scene, command, reason):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        scene.start(command, stdin=theirs)
    scene.spread(scene.pids(1))
    until(lambda: reason in scene.reasons())
    poll = scene.poll()
    assert poll.readings["job_files"] == ()
    assert poll.readings["jobs"][0].job_id in poll.unchecked[0].subject


def test_ranks_whose_output_is_lost_are_counted(scene):
    with open(scene.folder / "job.log", "w") as log:
        scene.ranks([torchrun(0, 3)], stderr=log)
    scene.ranks([torchrun(1, 3), torchrun(2, 3)], first_gpu=1)
    assert "2 of its 3 processes" in scene.reasons()


@pytest.mark.parametrize("relative", [True, False])
def test_nccl_debug_file(scene, relative):
    folder = "." if relative else scene.folder
    (child,) = scene.ranks([{"NCCL_DEBUG_FILE": f"{folder}/nccl.%h.%p.100%%"}])
    (output,) = scene.poll().readings["job_files"]
    path = scene.folder / f"nccl.{socket.gethostname().partition('.')[0]}.{child.pid}.100%"
    assert output.name == str(path)
    with pytest.raises(FileNotFoundError):
        open_output(output)
    path.write_text("NCCL INFO")
    assert content(output) == b"NCCL INFO"


def test_discovery_can_be_turned_off(scene):
    scene.restart(discover=False)
    scene.ranks([{"NCCL_DEBUG_FILE": "nccl.log"}])
    poll = scene.poll()
    assert (len(poll.readings["jobs"]), poll.readings["job_files"], poll.unchecked) == (1, (), ())


def test_outputs_past_the_limit_are_counted_once(scene, monkeypatch):
    monkeypatch.setattr(job_files, "MAX_OUTPUTS", 2)
    scene.ranks(torchrun(rank, 5, NCCL_DEBUG_FILE="nccl.%p") for rank in range(5))
    assert len(scene.files()) == 2
    assert scene.poll(100).dropped == {"job_outputs": 3}


SWEEP = f"""
import subprocess
logs = [open(name, "w") for name in ("a.log", "b.log")]
runs = [subprocess.Popen("exec " + {RANK!r}, shell=True, stdout=-1, stderr=-2) for _ in logs]
runs[0].wait()
"""


def test_one_runs_log_is_not_given_to_another(scene):
    scene.script("sweep.py", SWEEP)
    scene.spread(scene.pids(2))
    assert scene.files() == []
    assert len(scene.poll().unchecked) == 2
