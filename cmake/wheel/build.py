"""Builds the Linux wheel in FOLDER, and the client's wheel in FOLDER/client.

Usage: build.py FOLDER. It takes licences from dpkg, so it needs Debian or a relative.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "clients" / "python"

# auditwheel follows only what is linked. These keep their names, which dlopen asks for.
OPENED = ["libmicrohttpd.so.12", "libopenblas.so.0"]

NOTICE = """\
meshcast is under the Apache License 2.0. This wheel also holds the shared libraries below, each
under its own licence, as its package's file in this folder says. The licences that those files
refer to are in common-licenses/. The libraries are the builds of {system},
with only their names and search paths changed, and you may replace them.
`apt-get source SOURCE=VERSION` fetches their sources.

If libmeshcast_cuda.so is present, it has NVIDIA's CUDA runtime linked in, which is under the
licence of the CUDA Toolkit.

"""


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_module(*arguments: str | Path, **variables: str) -> None:
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # for patchelf and ninja
    env = {**os.environ, "PATH": path, **variables}
    subprocess.run([sys.executable, "-m", *arguments], check=True, env=env)


def build(into: Path, *options: str, **variables: str) -> None:
    fixed = ["--quiet", "--no-deps", "--no-build-isolation"]
    run_module("pip", "wheel", *fixed, "--wheel-dir", into, *options, SOURCE, **variables)


def only(folder: Path, pattern: str) -> Path:
    (found,) = folder.glob(pattern)
    return found


def unpack(folder: Path) -> Path:
    wheel = only(folder, "*.whl")
    run_module("wheel", "unpack", "--dest", folder, wheel)
    wheel.unlink()
    return only(folder, "meshcast-*")


def add_opened_libraries(tree: Path) -> list[Path]:
    originals = [Path(output("cc", f"-print-file-name={name}").strip()) for name in OPENED]
    (tree / "meshcast" / "lib").mkdir()
    for name, original in zip(OPENED, originals, strict=True):
        shutil.copyfile(original, tree / "meshcast" / "lib" / name)
    return originals


def linked_libraries(tree: Path) -> dict[str, Path]:
    """All that the tree's files load, by the start of the name, which auditwheel keeps."""
    files = [tree / "meshcast" / "meshcast", *tree.rglob("*.so*")]
    paths = [Path(path).resolve() for path in re.findall(r"=> (/.*) \(0x", output("ldd", *files))]
    return {path.name.partition(".")[0]: path for path in paths}


def package_of(library: Path) -> str:
    """dpkg may know a file of /usr/lib as one of /lib."""
    path = str(library.resolve()).removeprefix("/usr")
    return output("dpkg-query", "--search", f"*{path}").partition(":")[0]


def add_licences(tree: Path, libraries: list[Path]) -> None:
    folder = only(tree, "*.dist-info") / "licenses" / "bundled"
    (folder / "common-licenses").mkdir(parents=True)
    system = re.findall(r'PRETTY_NAME="(.*)"', Path("/etc/os-release").read_text())[0]
    notice = NOTICE.format(system=system)
    for library in sorted(libraries):
        package = package_of(library)
        show = "--showformat=${source:Package}=${source:Version}\n"
        source = output("dpkg-query", "--show", show, package).split()[0]
        notice += f"{library.resolve().name}: package {package}, source {source}\n"
        text = Path("/usr/share/doc", package, "copyright").read_bytes()
        (folder / package).write_bytes(text)
        for common in Path("/usr/share/common-licenses").iterdir():
            if os.fsencode(common) in text:
                shutil.copyfile(common, folder / "common-licenses" / common.name)
    (folder / "README").write_text(notice)


def build_linux_wheel(folder: Path, work: Path) -> None:
    build(work / "built", f"--config-settings=build-dir={folder / 'wheel'}")
    tree = unpack(work / "built")
    bundled = add_opened_libraries(tree)
    linked = linked_libraries(tree)
    run_module("wheel", "pack", "--dest-dir", work, tree)

    # It gives the wheel the tag of the oldest glibc that has every symbol that these files use.
    run_module("auditwheel", "repair", "-z", "0", "-w", work / "repaired", only(work, "*.whl"))
    tree = unpack(work / "repaired")
    for grafted in (tree / "meshcast.libs").iterdir():
        bundled.append(linked[grafted.name.partition(".")[0].rpartition("-")[0]])
    add_licences(tree, bundled)
    run_module("wheel", "pack", "--dest-dir", folder, tree)


def main() -> None:
    folder = Path(sys.argv[1]).absolute()
    for earlier in [*folder.glob("meshcast-*.whl"), *folder.glob("client/*.whl")]:
        earlier.unlink()
    build(folder / "client", MESHCAST_CLIENT_ONLY="1")
    with tempfile.TemporaryDirectory() as work:
        build_linux_wheel(folder, Path(work))


if __name__ == "__main__":
    main()
