"""The agent reads what a job writes or owns, and nothing else."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwhy.collectors.jobs import access
from gpuwhy.collectors.jobs.access import open_output
from gpuwhy.model.jobs import JobFile
from tests.jobs.scene import NOBODY, needs_root

pytestmark = needs_root
AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/"}


@pytest.fixture
def home():
    """A folder that the user can enter, with a file of theirs and one of root's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        for file, owner in (("own", NOBODY), ("secret", 0)):
            (folder / file).write_text(file)
            (folder / file).chmod(0o600)
            os.chown(folder / file, owner, owner)
        yield folder


def output(kind, pid, rest):
    return JobFile("job", kind, f"/proc/{pid}/{rest}", "name", pid, NOBODY, time.time())


def holding(scene, path, flags, **options):
    descriptor = os.open(path, flags)
    child = scene.start(stderr=descriptor, **options)
    os.close(descriptor)
    return output("descriptor", child.pid, "fd/2")


def naming(scene, path, **options):
    return output("named", scene.start(**AS_NOBODY | options).pid, f"root{path}")


def read(what):
    with open(open_output(what), "rb") as file:
        flags = fcntl.fcntl(file, fcntl.F_GETFL)
        assert flags & os.O_NONBLOCK and flags & os.O_ACCMODE == os.O_RDONLY
        return file.read().decode()


def refusal(what):
    before = len(os.listdir("/proc/self/fd"))
    with pytest.raises(OSError) as caught:
        open_output(what)
    assert len(os.listdir("/proc/self/fd")) <= before
    return caught.value.strerror


def test_a_file_that_the_job_writes_though_root_owns_it(scene, home):
    assert read(holding(scene, home / "secret", os.O_WRONLY, **AS_NOBODY)) == "secret"


def test_the_users_file_that_a_daemon_writes(scene, home):
    assert read(holding(scene, home / "own", os.O_WRONLY)) == "own"


def test_a_deleted_file_that_the_job_still_writes(scene, home):
    held = holding(scene, home / "own", os.O_WRONLY, **AS_NOBODY)
    (home / "own").unlink()
    assert read(held) == "own"


def test_not_roots_file_that_a_daemon_writes(scene, home):
    assert "neither writes nor owns" in refusal(holding(scene, home / "secret", os.O_WRONLY))


@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_PATH])
def test_not_a_descriptor_that_cannot_write(scene, home, flags):
    assert "for writing" in refusal(holding(scene, home / "secret", flags, **AS_NOBODY))


def test_not_a_file_that_a_set_gid_program_of_the_users_writes(scene, home):
    if os.statvfs(home).f_flag & (os.ST_NOSUID | os.ST_NOEXEC):
        pytest.skip("the temporary folder ignores set-gid bits")
    program = Path(shutil.copy(shutil.which("sleep"), home))
    program.chmod(0o2755)
    held = holding(scene, home / "secret", os.O_WRONLY, command=[program, "300"], **AS_NOBODY)
    assert "neither writes nor owns" in refusal(held)


@pytest.mark.parametrize("kernel_shows_inodes", [True, False])
def test_not_a_descriptor_that_is_swapped_between_two_looks(
    scene, home, monkeypatch, kernel_shows_inodes
):
    script = f"echo; read _; exec 2>> {home}/own; echo; read _"
    held = holding(
        scene, home / "secret", os.O_PATH, command=script, stdin=-1, stdout=-1, **AS_NOBODY
    )
    child, real = scene.children[-1], access.read_descriptor_info
    child.stdout.readline()

    def swap_first(path, folder=None):
        if folder is not None:
            os.write(child.stdin.fileno(), b"\n")
            child.stdout.readline()
        info = real(path, folder)
        return info if kernel_shows_inodes else info._replace(inode=None)

    monkeypatch.setattr(access, "read_descriptor_info", swap_first)
    assert ("changed" if kernel_shows_inodes else "cannot prove") in refusal(held)


def test_no_pipe_terminal_or_device(scene):
    pipe, terminal = os.pipe(), os.openpty()
    for descriptor in (pipe[1], terminal[1], subprocess.DEVNULL):
        child = scene.start(stderr=descriptor, **AS_NOBODY)
        assert "not a regular file" in refusal(output("descriptor", child.pid, "fd/2"))
    for descriptor in (*pipe, *terminal):
        os.close(descriptor)


def test_no_file_of_the_kernels(scene):
    other = scene.start(**AS_NOBODY)
    held = holding(scene, f"/proc/{other.pid}/comm", os.O_WRONLY, **AS_NOBODY)
    assert "not a stored file" in refusal(held)
    assert "not a stored file" in refusal(naming(scene, f"/proc/{other.pid}/environ"))


def test_a_process_that_has_ended(scene, home):
    held = holding(scene, home / "own", os.O_WRONLY, **AS_NOBODY)
    scene.end(scene.children[-1])
    with pytest.raises(FileNotFoundError):
        open_output(held)


def test_a_named_file_of_the_users_behind_a_linked_folder(scene, home):
    (home / "scratch").symlink_to(home)
    assert read(naming(scene, f"/../..{home}/scratch/../{home.name}/./own")) == "own"


def test_not_a_named_file_of_someone_else(scene, home):
    assert "does not own" in refusal(naming(scene, home / "secret"))


@pytest.mark.parametrize("make", [os.symlink, os.link])
def test_not_a_named_link(scene, home, make):
    make(home / "secret", home / "nccl.log")
    assert "link" in refusal(naming(scene, home / "nccl.log"))


def test_not_a_named_fifo_folder_or_loop(scene, home):
    os.mkfifo(home / "fifo")
    (home / "folder").mkdir()
    for name in ("fifo", "folder"):
        os.chown(home / name, NOBODY, NOBODY)
        assert "not a regular file" in refusal(naming(scene, home / name))
    (home / "loop").symlink_to("loop")
    assert "too many" in refusal(naming(scene, home / "loop/x"))


def test_not_an_old_file_even_for_a_job_of_roots(scene, home):
    os.utime(home / "secret", (0, 0))
    named = replace(naming(scene, home / "secret", user=0), uid=0)
    assert "has not written" in refusal(named)


def test_a_name_is_looked_up_under_the_processs_own_root(scene, home):
    """Root in a container owns the host's files too, by number, so links must not lead out."""
    inside = home / "jail" / home.relative_to("/")
    inside.mkdir(parents=True)
    (inside / "secret").write_text("the container's")
    (home / "jail/out").symlink_to(home)
    (home / "jail/up").symlink_to("..")
    text = f"import os, time; os.chroot('{home}/jail'); os.chdir('/'); print(flush=True)"
    child = scene.script("jail.py", f"{text}; time.sleep(300)", stdout=-1)
    if not child.stdout.readline():
        pytest.skip("chroot is not allowed here")
    for rest in ("root/out/secret", "cwd/out/secret", f"root{home}/secret"):
        assert read(replace(output("named", child.pid, rest), uid=0)) == "the container's"
    for rest in ("root/../secret", "cwd/../secret", "root/up/secret"):
        with pytest.raises(FileNotFoundError):
            open_output(replace(output("named", child.pid, rest), uid=0))
