"""`meshcast.up`, in scripts and in a real Jupyter kernel."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, PROGRAM, ROOT, eventually, has_exited
from python_mesh import ENV

import meshcast

ROWS = """
import os, sys, time, meshcast
rows = meshcast.Actor("rows")
factor = 3

@rows.op
def scale(x):
    print("scaling", x)
    return x * factor

@rows.op
def wait(ctx, mark):
    open(mark, "w").close()
    while not ctx.aborted:
        time.sleep(0.01)

def pids(mesh):
    workers = [who["pid"] for who in mesh.call("worker.whoami")]
    return [int(open(f"/proc/{workers[0]}/stat").read().split()[3]), *workers]
"""


@pytest.fixture(autouse=True)
def temporary(monkeypatch, tmp_path):
    """The owner's TMPDIR, made after pytest's own folder. It must end up empty."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        for name, value in {**ENV, "MESHCAST": PROGRAM, "TMPDIR": folder}.items():
            monkeypatch.setenv(name, str(value))
        yield Path(folder)
        eventually(lambda: not os.listdir(folder))


def await_end(pids):
    eventually(lambda: all(map(has_exited, pids)))


@contextmanager
def script(folder, code):
    (folder / "script.py").write_text(ROWS + textwrap.dedent(code))
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-u", "script.py"]
    with subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes) as owner:
        try:
            yield owner
        finally:
            owner.kill()


def run(folder, code, status=0):
    with script(folder, code) as owner:
        printed, log = owner.communicate(timeout=PATIENCE_S)
    assert owner.returncode == status, log
    return printed, log


def test_a_script_serves_its_own_actors_as_it_sees_them(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "helper.py").write_text("def answer(): return 42")
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "mesh.yaml").write_text(
        "meshes: {main: {shape: 2, devices: cpu}, c: {shape: 1, launch: thread, devices: cpu}}"
    )
    code = """
        import functools, json
        sys.path.append("lib")
        import helper
        print("once")

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        @rows.op
        def view():
            return [sys.executable, sys.path, os.getcwd(), helper.answer(), fibonacci(80)]

        with meshcast.up(config="conf/mesh.yaml", actors=[rows]) as mesh:
            assert list(mesh.call("rows.view")) == [view()] * 2
            assert "rows" not in mesh.describe("c")
            first = pids(mesh)
            mesh.call("broker.reload")  # it reads the file with the same defaults
            assert pids(mesh) == first
            lost = first[1]
            os.kill(lost, 9)
            while True:  # its successor reads the actors again
                try:
                    if pids(mesh)[1] != lost:
                        break
                except meshcast.Error:
                    time.sleep(0.01)
            with meshcast.Client(mesh.endpoint) as other:
                assert list(other.call("rows.scale", {"x": 5})) == [15, 15]
            assert os.stat(mesh.endpoint.removeprefix("ipc://")).st_mode & 0o777 == 0o600
            started = pids(mesh)
        assert not any(os.path.exists(f"/proc/{pid}") for pid in started)
    """
    printed, log = run(tmp_path, code)
    assert printed == "once\n"
    assert log.count("scaling 5") == 2


def test_nothing_outlives_an_owner_that_is_killed_in_a_call(tmp_path):
    code = """
        mesh = meshcast.up(1, actors=[rows])
        if os.fork() == 0:  # it holds every descriptor of the owner's
            sys.stdin.read()
            os._exit(0)
        print(pids(mesh))
        mesh.call("rows.wait", {"mark": "waiting"}, timeout_ms=10**8)
    """
    with script(tmp_path, code) as owner:
        pids = json.loads(owner.stdout.readline())
        eventually((tmp_path / "waiting").exists)
        owner.kill()
        await_end(pids)


def test_nothing_outlives_an_owner_that_is_killed_or_interrupted_in_the_start(tmp_path):
    code = """
        class Slow:
            def __reduce__(self):
                return exec, ("import os, time; print(os.getpid(), flush=True); time.sleep(999)",)
        factor = Slow()
        try:
            meshcast.up(1, actors=[rows])
        except KeyboardInterrupt:
            meshcast.up(1, actors=[rows])
    """
    with script(tmp_path, code) as owner:
        for number in signal.SIGINT, signal.SIGKILL:
            while not (line := owner.stderr.readline()).strip().isdigit():
                assert line
            owner.send_signal(number)
            await_end([int(line)])


def test_a_mesh_outlives_its_thread_a_fork_and_ctrl_c_but_not_its_client(tmp_path):
    code = """
        import signal
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool:
            mesh = pool.submit(meshcast.up, 1).result()
        if os.fork() == 0:
            sys.exit()
        os.wait()
        try:
            os.killpg(0, signal.SIGINT)
            time.sleep(999)
        except KeyboardInterrupt:
            first = pids(mesh)
        mesh = meshcast.up(1)
        while any(os.path.exists(f"/proc/{pid}") for pid in first):
            time.sleep(0.01)
        print(pids(mesh))
    """
    assert all(map(has_exited, json.loads(run(tmp_path, code)[0])))


def test_a_traceback_has_the_scripts_name_and_its_lines_as_they_were(tmp_path):
    code = """
        with meshcast.up(1, actors=[rows]) as mesh:
            os.remove("script.py")
            print(mesh.submit("rows.scale", {"x": {}}).exception().detail)
    """
    printed = run(tmp_path, code)[0]
    assert 'script.py", line 9, in scale\n    return x * factor\n' in printed


def test_a_failed_start_raises_with_the_cause(tmp_path):
    code = """
        import threading
        class Absent:
            def __reduce__(self):
                return __import__, ("no_such_module",)
        threads = {"meshes": {"main": {"shape": 1, "launch": "thread"}}}
        for factor, config in (Absent(), None), (threading.Lock(), None), (1, threads):
            try:
                meshcast.up(None if config else 1, actors=[rows], config=config)
            except Exception as error:
                print(type(error).__name__, *str(error).splitlines())
    """
    absent, lock, threads = run(tmp_path, code)[0].splitlines()
    assert absent.startswith("Error") and "No module named 'no_such_module'" in absent
    assert "worker main/0 exited with status 1" in absent
    assert lock.startswith("TypeError") and "cannot pickle '_thread.lock'" in lock
    assert threads.startswith("ValueError") and "serves the actor 'rows'" in threads


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"shape": "w=0"}, meshcast.Error, "meshcast: shape: w=0"),
        ({"shape": "mesh.yaml"}, ValueError, "write config='mesh.yaml'"),
        ({"config": {"mesh": {}}}, meshcast.Error, r"config\['mesh'\]: unknown key 'mesh'"),
        (
            {
                "config": {
                    "limits": {},
                    "meshes": {"a": {"shape": {"w": 1}, "init": [{"op": "list"}, {"op": "no"}]}},
                }
            },
            meshcast.Error,
            r"config\['meshes'\]\['a'\]\['init'\]\[1\].*unknown op 'no'",
        ),
        ({"config": "absent.yaml"}, meshcast.Error, "absent.yaml: cannot read"),
        ({"config": {"meshes": {1, 2}}}, TypeError, "cannot hold a set"),
        ({"shape": 1, "config": {}}, ValueError, "not both"),
        ({"actors": [print]}, TypeError, "takes meshcast.Actor"),
        ({"shape": 1, "patience_s": 0}, ValueError, "patience_s"),
    ],
)
def test_bad_arguments_are_named(options, kind, text):
    with pytest.raises(kind, match=text):
        meshcast.up(**options)


def test_a_dict_is_a_config_whose_paths_start_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MESHCAST_KEY", "of-another-broker.key_secret")
    x = {"dtype": "float32", "shape": [2], "data": np.array([1e-7, -np.inf])}
    init = [{"op": "put", "args": {"x": x, "out": "w"}}]
    main = {"shape": {"w": np.int64(1)}, "devices": "cpu", "init": init}
    folder = Path('NaN "🙂"')
    config = {"listen": "tcp://127.0.0.1:*", "data_dir": folder, "meshes": {"main": main}}
    with meshcast.up(config=config) as mesh:
        assert mesh.endpoint.startswith("tcp://127.0.0.1:")
        mesh.call("tensor.save", {"x": "w", "path": "w.npy"})
    assert np.array_equal(np.load(folder / "w.npy"), np.float32(x["data"]))
    assert "stopped" in repr(mesh)


def test_the_program_is_looked_for_in_order(monkeypatch):
    monkeypatch.setenv("PATH", str(PROGRAM.parent))
    monkeypatch.setenv("MESHCAST", "/nowhere/meshcast")
    with pytest.raises(FileNotFoundError, match="MESHCAST is '/nowhere/meshcast'"):
        meshcast.up(1)
    monkeypatch.delenv("MESHCAST")
    meshcast.up(1).close()
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(FileNotFoundError, match="install the Linux wheel"):
        meshcast.up(1)


def test_a_notebook(tmp_path):
    pytest.importorskip("ipykernel")
    session = [sys.executable, ROOT / "tests" / "package" / "notebook.py"]
    done = subprocess.run(session, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
