"""`make deb`: gpuwhy and its locked libraries, as a package for Debian and Ubuntu.

It is a virtual environment of /usr/bin/python3, laid out by hand. The wheels for every supported
Python are unpacked over one another, as their compiled files carry the version in their names. So
one package serves each distribution, and outlasts an upgrade from one to the next.
"""

import argparse
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from email.utils import formatdate
from importlib.metadata import Distribution
from itertools import takewhile
from pathlib import Path
from string import Template
from zipfile import ZipFile

from gpuwhy import __version__
from gpuwhy.daemon.cli.install import files, package
from gpuwhy.daemon.cli.install.services import AGENT, HUB
from scripts.lock import GLIBC, LOCK, MINORS, PROCESSORS, ROOT

HERE = Path(__file__).parent
SOURCES = ("collectors", "daemon", "dashboards", "deploy", "diagnosis", "src")


def download(architecture: str, wheels: Path) -> None:
    tags = ["2014", *(f"_2_{minor}" for minor in range(17, GLIBC + 1))]
    platforms = [f"--platform=manylinux{tag}_{PROCESSORS[architecture]}" for tag in tags]
    pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
    for minor in MINORS:
        print(f"Fetching the libraries for Python 3.{minor} on {architecture}", flush=True)
        wanted = [f"--python-version=3.{minor}", *platforms, "--require-hashes", "-r", str(LOCK)]
        subprocess.run([*pip, *wanted, "--dest", wheels], check=True)


def build_wheel(wheels: Path, work: Path) -> None:
    """With the locked setuptools, which is then left out, and from a copy with no leftovers."""
    (backend,) = wheels.glob("setuptools-*.whl")
    shutil.unpack_archive(backend, work / "backend", "zip")
    backend.unlink()
    source, litter = work / "source", shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=litter)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    script = f"from setuptools.build_meta import build_wheel; build_wheel({str(wheels)!r})"
    environment = os.environ | {"PYTHONPATH": str(work / "backend")}
    command = [sys.executable, "-S", "-c", script]
    subprocess.run(command, cwd=source, env=environment, stdout=subprocess.DEVNULL, check=True)


def unpack(wheels: Path, site: Path) -> None:
    for wheel in sorted(wheels.iterdir()):
        with ZipFile(wheel) as archive:
            for name in archive.namelist():
                path = site / name
                shared = path.is_file() and ".dist-info/" not in name
                if shared and path.read_bytes() != archive.read(name):
                    sys.exit(f"{wheel.name}: {name} differs from another Python's")
            archive.extractall(site)
    for record in site.glob("*.dist-info/RECORD"):  # each lists only one Python's files
        record.unlink()


def add_environment(prefix: Path, site: Path) -> None:
    write(prefix / "pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n")
    (spy,) = site.glob("py_spy-*.data/scripts/py-spy")
    write(prefix / "bin/py-spy", spy.read_bytes(), 0o755)
    shutil.rmtree(spy.parents[1])
    (prefix / "bin/python").symlink_to("../../../bin/python3")
    for minor in MINORS:
        (prefix / f"lib/python3.{minor}").symlink_to("python3")


def licence(folder: Path) -> str:
    """Of the library whose .dist-info folder this is."""
    library = Distribution.at(folder)
    paths = [path for pattern in ("LICEN[SC]E*", "NOTICE*") for path in folder.rglob(pattern)]
    texts = [path.read_text("utf-8") for path in sorted(paths)]
    if library.name == "nvidia-ml-py":  # has its licence only at the head of its module
        lines = (folder.parent / "pynvml.py").read_text("utf-8").splitlines()
        texts = ["\n".join(takewhile(lambda line: line.startswith("#"), lines))]
    if not any(texts):
        sys.exit(f"{library.name} came with no licence, so it cannot be bundled")
    return "\n\n".join([f"===== {library.name} {library.version} =====", *texts])


def add_documents(folder: Path, site: Path) -> None:
    libraries = sorted(site.glob("*.dist-info"))
    licences = [licence(library) for library in libraries if not library.match("gpuwhy-*")]
    head = f"gpuwhy bundles these libraries, unchanged, in {package.PREFIX}. Their licences:"
    write(folder / "copyright", "\n\n".join([head, *licences]))
    maintainer = (HERE / "control").read_text().partition("Maintainer: ")[2].partition("\n")[0]
    entry = f"gpuwhy ({__version__}) unstable; urgency=medium\n\n  * Version {__version__}.\n\n"
    entry += f" -- {maintainer}  {formatdate(localtime=True)}\n"
    write(folder / "changelog.gz", gzip.compress(entry.encode(), mtime=0))
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]:
        write(folder / page.relative_to(ROOT), page.read_bytes())


def add_control(root: Path, architecture: str) -> None:
    sizes = [path.lstat().st_size for path in root.rglob("*")]
    control = Template((HERE / "control").read_text()).substitute(
        version=__version__,
        architecture=architecture,
        kibibytes=sum(size // 1024 + 1 for size in sizes),
        oldest=f"3.{MINORS[0]}",
        too_new=f"3.{MINORS[-1] + 1}~",
        glibc=GLIBC,
    )
    write(root / "DEBIAN/control", control)
    write(root / "DEBIAN/triggers", (HERE / "triggers").read_text())
    for name in ("postinst", "prerm", "postrm"):
        parts = [(HERE / part).read_text() for part in ("common.sh", name)]
        write(root / "DEBIAN" / name, "\n".join(parts), 0o755)
    sums = "find usr -type f -exec md5sum {} + >DEBIAN/md5sums"
    subprocess.run(sums, shell=True, cwd=root, check=True)


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def build(architecture: str, work: Path) -> Path:
    wheels, root = work / "wheels", work / "root"
    prefix = root / package.PREFIX.lstrip("/")
    site = prefix / "lib/python3/site-packages"
    download(architecture, wheels)
    build_wheel(wheels, work)
    unpack(wheels, site)
    add_environment(prefix, site)
    write(root / package.PROGRAM.lstrip("/"), (HERE / "gpuwhy").read_text(), 0o755)
    for service in (AGENT, HUB):
        unit = files.unit_text(service, [package.PROGRAM], device="")
        write(root / package.UNITS.lstrip("/") / service.unit, unit)
        config = files.stamped(files.config_text(service))
        write(root / "usr/share/gpuwhy" / Path(service.config_file).name, config)
    write(root / "usr/share/lintian/overrides/gpuwhy", (HERE / "lintian-overrides").read_text())
    add_documents(root / "usr/share/doc/gpuwhy", site)
    add_control(root, architecture)
    deb = work / f"gpuwhy_{__version__}_{architecture}.deb"
    # Not zstd, Ubuntu's default, which older tools on Debian cannot open.
    command = ["dpkg-deb", "--root-owner-group", "-Zxz", "-z2", "--build", str(root), str(deb)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return deb


def main() -> None:
    if not shutil.which("dpkg-deb"):
        sys.exit("building the package needs dpkg-deb")
    native = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    parser = argparse.ArgumentParser(prog="make deb")
    parser.add_argument("architecture", nargs="?", choices=PROCESSORS, default=native)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    # `apt install ./gpuwhy_*.deb` must find one package, and one that fits this machine.
    folder = arguments.folder or (ROOT if arguments.architecture == native else ROOT / "dist")
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as work:
        try:
            deb = build(arguments.architecture, Path(work))
        except subprocess.CalledProcessError:
            sys.exit("the package was not built, for the reason above")
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob(f"gpuwhy_*_{arguments.architecture}.deb"):
            earlier.unlink()
        shutil.move(deb, folder)
    print(f"Built. Install it with: sudo apt install ./{os.path.relpath(folder / deb.name)}")


if __name__ == "__main__":
    main()
