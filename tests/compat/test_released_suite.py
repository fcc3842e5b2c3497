"""A release's own end-to-end tests, Python package and plugins, against today's program."""

import shutil
import sys

import pytest
from builds import TODAY, run
from harness import PATIENCE_S

# A file, and pytest's -k for it. A release's test cannot be mended, so this leaves out those that
# are slow or race a clock. Where a later change is compatible and still fails one, such as by
# adding to a list that it compares whole, leave that one out and give the reason.
CHOSEN = {
    "test_cli.py": "not no_broker and not stopping_the_broker",
    "test_collectives.py": "not overlapping_slices and not killed_rank",
    "test_config.py": "",
    # It wants a float64 quotient to have been rounded to float32.
    "test_engine.py": "not div-divide",
    "test_files.py": "",
    "test_pipelines.py": "every_format or raw_blocks or own_topic or bad_message or check_refuses",
    "test_plugins.py": "",
    # Two tests want a cast of an empty tensor to be refused, and it now succeeds.
    # One reads the log's file as soon as a counter moves, and a thread now writes it just after.
    "test_protocol.py": "not args6-no and not leaves_the_history_alone and not avoids_the_busy"
    " and not failed_cast_is_logged",
    "test_python_client.py": "not frozen_broker and not with_no_broker",
    "test_python_curve.py": "",
    "test_python_shared.py": "",
    "test_python_worker.py": "not frozen_worker and not stuck_handler",
    "test_quantize.py": "every_byte or cache_folder or fused_layers or vision_tower",
}


@pytest.mark.parametrize("file", CHOSEN)
def test_the_releases_own_tests_pass(release, file, tmp_path):
    # Those tests look for the plugins beside the program.
    for path in TODAY.program, TODAY.folder / "libmeshcast.so":
        (tmp_path / path.name).symlink_to(path)
    for name in "libgain.so", "libdark_frame.so", "libprobe.so":
        (tmp_path / name).symlink_to(release.folder / name)
    [path] = (release.source / "tests" / "e2e").rglob(file)
    command = [sys.executable, "-m", "pytest", "-q", "-x", path, "-k", CHOSEN[file]]
    env = {"MESHCAST": str(tmp_path / "meshcast"), "PYTHONPATH": ""}
    report = run(*command, cwd=release.source, env=env, timeout=5 * PATIENCE_S)
    assert " passed" in report.splitlines()[-1]


def test_the_releases_python_programs_run_on_todays_package(release, tmp_path):
    """Those tests take the package from their own tree, so they are copied into another."""
    shutil.copytree(release.source / "tests", tmp_path / "tests")
    shutil.copy(release.source / "pyproject.toml", tmp_path)
    for name in "examples", "docs":
        (tmp_path / name).symlink_to(release.source / name)
    (tmp_path / "clients").mkdir()
    (tmp_path / "clients" / "python").symlink_to(TODAY.folder / "python")
    names = "test_python_client.py", "test_python_worker.py"
    paths = [path for name in names for path in (tmp_path / "tests").rglob(name)]
    # One wants an op's array to be a view of a zmq.Frame, and the C worker has none.
    chosen = " and ".join([*(CHOSEN[name] for name in names), "not arrays_go_in_and_out"])
    command = [sys.executable, "-m", "pytest", "-q", "-x", *paths, "-k", chosen]
    env = {"MESHCAST": str(TODAY.program), "PYTHONPATH": ""}
    report = run(*command, cwd=tmp_path, env=env, timeout=5 * PATIENCE_S)
    assert " passed" in report.splitlines()[-1]
