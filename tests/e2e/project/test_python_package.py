"""The Python package as pip installs it, with this build's files in place of a second build.

`make test-package` tries the real wheels.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PROGRAM, PYTHON_PACKAGE, ROOT

SOURCE = ROOT / "clients" / "python"
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]


def run(*command, **variables):
    env = {name: value for name, value in os.environ.items() if name != "MESHCAST"} | variables
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


def output(*command, **variables):
    done = run(*command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", *OFFLINE, "--target", folder, SOURCE]
    output(*install, MESHCAST_CLIENT_ONLY="1")
    return folder


def test_the_client_alone_is_pure_python(site):
    def files(folder):
        found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in found}

    assert files(site / "meshcast") == files(SOURCE / "meshcast")
    (info,) = site.glob("meshcast-*.dist-info")
    assert set(site.iterdir()) == {site / "meshcast", info}
    assert re.findall(r"Tag: (.*)", (info / "WHEEL").read_text()) == ["py3-none-any"]
    needs = re.findall(r"Requires-Dist: (\w+)", (info / "METADATA").read_text())
    assert {"cloudpickle", "msgpack", "numpy", "pyzmq"} <= set(needs)


@pytest.mark.skipif(not PYTHON_PACKAGE.exists(), reason="the runtime is not built")
def test_the_linux_package_serves_an_actor_with_its_own_program(site, tmp_path):
    site = shutil.copytree(site, tmp_path / "site packages")
    output("cmake", "--install", PROGRAM.parent, "--component", "python", "--prefix", site)
    for preload_asan in PYTHON_PACKAGE.glob("sitecustomize.py"):
        shutil.copy(preload_asan, site)
    code = """if True:
        import meshcast, os
        actor = meshcast.Actor("a")
        actor.op(name="parent")(lambda: os.readlink(f"/proc/{os.getppid()}/exe"))
        print(meshcast.up(1, actors=[actor]).call("a.parent")[0])
    """
    env = {"PYTHONPATH": str(site), "PATH": f"{PROGRAM.parent}:{Path(sys.executable).parent}"}
    assert output(sys.executable, "-c", code, **env) == f"{site}/meshcast/meshcast\n"
    assert output(site / "bin" / "meshcast", "--version", **env) == output(PROGRAM, "--version")


def test_a_build_names_every_missing_library_with_its_package(tmp_path):
    nothing = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    done = run("cmake", "-S", ROOT, "-B", tmp_path, **nothing)
    assert done.returncode != 0
    assert "libczmq, in the package libczmq-dev" in done.stderr
    named = set(re.search(r"apt install (.*)", done.stderr)[1].split())
    assert {"libzmq3-dev", "libkissfft-dev", "libmicrohttpd-dev"} <= named
    assert named <= set((ROOT / "Makefile").read_text().split())


def test_the_wheel_bundles_each_library_that_is_opened_by_name():
    parts = ("actors", "backend", "broker", "cli", "clients", "codec", "transport")
    code = "".join(path.read_text() for part in parts for path in (ROOT / part).rglob("*.c"))
    opened = set(re.findall(r'"(lib[\w-]+\.so\.\d+)"', code)) - {"libmvec.so.1"}  # glibc's
    assert opened == set(runpy.run_path(ROOT / "cmake" / "wheel" / "build.py")["OPENED"])
