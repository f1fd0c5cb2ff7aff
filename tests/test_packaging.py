"""What users install must hold everything, and run outside the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHIPPED = {
    "src/gpuwhy/": "",
    **{
        f"{name}/": f"{name}/"
        for name in ("collectors", "diagnosis", "daemon", "dashboards", "deploy")
    },
}
NOT_SHIPPED = ("deploy/helm/",)  # its files are links, which a wheel cannot hold


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a repository of its own, free of build leftovers."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if not name.startswith("tests/") and (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "All"]):
        run("git", *step, cwd=folder)
    return folder


def install_and_use(requirement, folder):
    site = folder / "site"
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, requirement)
    environment = {"PYTHONPATH": str(site)}
    origin = run(
        sys.executable,
        "-c",
        "import gpuwhy.daemon.agent as a; print(a.__file__)",
        env=environment,
        cwd=folder,
    )
    assert origin.startswith(str(site))
    run(site / "bin/gpuwhy", "assets", "assets", env=environment, cwd=folder)
    assert list((folder / "assets").rglob("*.rules.yml"))


def test_the_wheel_built_from_the_sdist_holds_every_file_and_runs(clone, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, clone)
    (wheel,) = tmp_path.glob("*.whl")
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    expected = {
        f"gpuwhy/{target}{name.removeprefix(source)}"
        for name in run("git", "ls-files", cwd=clone).splitlines()
        for source, target in SHIPPED.items()
        if name.startswith(source) and (clone / name).is_file() and not name.startswith(NOT_SHIPPED)
    }
    assert held == expected
    install_and_use(wheel, tmp_path)


@pytest.mark.slow
def test_it_installs_from_a_git_url(clone, tmp_path):
    install_and_use(f"git+{clone.as_uri()}", tmp_path)
