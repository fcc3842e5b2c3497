"""The manual says what the product does.

Every fenced block is put to the test by its language: a config is checked, C is compiled, Python is
run, and so are a shell block's lines, but for those that NOT_RUN matches. Of those, and of inline
code, the commands, options and make targets must exist. The manual's endpoints are replaced by
those of the test's own brokers. The guides' blocks are left to test_guides.py.
"""

import functools
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from harness import PATIENCE_S, PROGRAM, ROOT, Broker, mesh, normal
from python_mesh import ENV
from test_guides import FENCE, GUIDES

PAGES = {"README.md": ROOT / "README.md"} | {
    str(path.relative_to(ROOT / "docs")): path for path in sorted(ROOT.glob("docs/**/*.md"))
}
REFERENCE = [page for page, path in PAGES.items() if path not in GUIDES]
TEXT = {name: path.read_text() for name, path in PAGES.items()}
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5570"
ONE_MESH = "meshes: {main: {shape: gpu=1}}\n"

NOT_RUN = {
    "a GPU": r"cuda:\d",
    "a cluster": r"tcp://head|^(srun|sbatch|mpirun|torchrun|kubectl|export) ",
    "a stream": r"meshcast (peek|record|replay|tap) ",
    "a downloaded model": r"MODEL_DIR",
    "root, a download or a build": r"^(?!(build/)?meshcast |mkdir |for )",
}


def blocks(page, *languages):
    return [body for language, body in FENCE.findall(TEXT[page]) if language in languages]


def pages_with(*languages):
    return [page for page in REFERENCE if blocks(page, *languages)]


def output_of(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)
    assert done.returncode == status, (command, done.stderr)
    return done.stderr if status else done.stdout


def known_in(refusal):
    """The names that an error offers in place of an unknown one."""
    return set(re.search(r"\(known: (.*)\)", refusal)[1].split(", "))


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    (center,) = (block for block in blocks("pipelines.md", "yaml") if "center:" in block)
    config = mesh("host=2,gpu=2") + center[center.index("pipelines:") :]
    with Broker(tmp_path_factory.mktemp("mesh"), config) as running:
        yield running


@pytest.fixture
def folder(tmp_path):
    """The files that the manual's reader is taken to have."""
    np.save(tmp_path / "w.npy", normal(16, 8))
    np.save(tmp_path / "batch.npy", normal(3, 8))
    (tmp_path / "config").symlink_to(ROOT / "config")
    (tmp_path / "build").symlink_to(PROGRAM.parent)
    return tmp_path


# ---- Shell ----


def commands_in(page):
    """Each command, with the output that a console block shows for it."""
    for language, body in FENCE.findall(TEXT[page]):
        body = body.replace("\\\n", "")
        if language == "sh":
            yield from ((line, "") for line in body.splitlines() if line)
        elif language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", body, re.M)


def runnable_in(page):
    return [
        (line, shown)
        for line, shown in commands_in(page)
        if not any(re.search(rule, line) for rule in NOT_RUN.values())
    ]


def first_line_of(line, **options):
    """For a command that goes on until it is stopped."""
    shell = ["bash", "-c", f"exec {line}"]
    with subprocess.Popen(shell, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            return process.stdout.readline()
        finally:
            process.terminate()
            process.communicate(timeout=PATIENCE_S)


def run_line(line, folder, endpoint):
    env = {**os.environ, "MESHCAST_CONNECT": endpoint}
    options = {"cwd": folder, "env": env | {"PATH": f"{PROGRAM.parent}:{env['PATH']}"}}
    line = re.sub(r"\s+# .*", "", line).replace(DEFAULT_ENDPOINT, endpoint)
    if "meshcast up" in line:
        assert first_line_of(f"{line} --listen ipc://up", **options).startswith("ready ")
    elif "--watch" in line:
        assert "serving" in first_line_of(line, **options)
    else:
        brief = " --time-ms 1 --size 16 --kernels 1" if "meshcast bench" in line else ""
        return output_of("bash", "-ec", line + brief, **options)
    return None


@pytest.mark.parametrize("page", [page for page in REFERENCE if runnable_in(page)])
def test_commands_run_and_print_what_is_shown(page, folder, broker):
    for line, shown in runnable_in(page):
        printed = run_line(line, folder, broker.endpoint)
        assert not shown or printed == shown, line


def test_the_security_page_from_keys_to_a_call(folder, up):
    keys, (call,) = runnable_in("security.md"), blocks("security.md", "sh")[1:]
    for line, _ in keys:
        run_line(line, folder, f"ipc://{folder}/none")
    config = re.sub(r"\*:\d+", "127.0.0.1:*", blocks("security.md", "yaml")[0])
    secured = up(config.replace("external", "thread, devices: cpu"), folder)
    words = shlex.split(call.replace("tcp://head:5570", secured.endpoint))
    assert output_of(PROGRAM, *words[1:], cwd=folder).count(" cpu ") == 8


@functools.cache
def options_of(*command):
    return set(re.findall(r"--[a-z][a-z-]*", output_of(PROGRAM, *command, "--help"))) | {"--help"}


@functools.cache
def commands():
    return known_in(output_of(PROGRAM, "nope", status=2))


@pytest.mark.parametrize("page", PAGES)
def test_what_is_named_exists(page):
    inline = re.findall(r"`([^`]+)`", FENCE.sub("", TEXT[page]))
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    for code in [*inline, *(line.split(" # ")[0] for line, _ in commands_in(page))]:
        for command, rest in re.findall(r"(?<!man )(?<![\w-])meshcast ([a-z]+)([^;|]*)", code):
            assert command in commands(), code
            assert set(re.findall(r"--[a-z-]+", rest)) <= options_of(command), code
        if code.startswith("make "):
            assert {word for word in code.split()[1:] if word[0].islower()} <= set(targets), code
        for path in re.findall(r"(?<![\w/.-])(?:tests|examples|config|cmake)/[\w./-]*", code):
            assert list(ROOT.glob(path.rstrip("/") + "*")), code


def test_every_command_and_option_is_documented():
    common, *sections = TEXT["cli.md"].split("\n## ")
    for command in commands():
        page = re.search(rf"\[`meshcast {command}\b.*?`\]\(([^#)]*)", common)[1]
        text = TEXT[page] if page else next(s for s in sections if s.startswith(f"{command}\n"))
        assert options_of(command) <= set(re.findall(r"--[a-z-]+", common + text)), command


def test_every_request_key_is_documented_and_is_an_option(broker):
    keys = known_in(broker.client().ask("worker.whoami", nope=1)["error"]["message"])
    assert keys == first_column("protocol.md", "| Key | Default")
    flags = {f"--{key.replace('_', '-')}" for key in keys - {"actor", "op", "args", "v"}}
    assert flags <= options_of("call")


def test_every_environment_variable_is_documented():
    sources = [
        path.read_text()
        for part in ("actors", "backend", "broker", "cli", "clients", "codec", "cuda", "transport")
        for path in (ROOT / part).rglob("*")
        if path.suffix in (".c", ".h", ".cu", ".py")
    ]
    read = set(re.findall(r'"(MESHCAST_\w*[A-Z])["=]', "".join(sources)))
    assert "MESHCAST_CONNECT" in read
    assert read <= set(re.findall(r"MESHCAST_\w+", "".join(TEXT.values())))


# ---- Configs ----


def link_plugin(path):
    if not (PROGRAM.parent / path.name).exists():
        pytest.skip("the example plugins are not built")
    path.parent.mkdir(exist_ok=True)
    path.symlink_to(PROGRAM.parent / path.name)


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_configs_are_accepted(page, folder):
    for line, _ in runnable_in(page):
        if re.match("mkdir|meshcast keygen", line):
            run_line(line, folder, f"ipc://{folder}/none")
    for config in blocks(page, "yaml"):
        for plugin in re.findall(r"[\w/]+\.so", config):
            link_plugin(folder / plugin)
        (folder / "c.yaml").write_text(config if "meshes:" in config else config + ONE_MESH)
        assert output_of(PROGRAM, "check", folder / "c.yaml").endswith("ok\n")


@pytest.mark.parametrize(
    "example", [path.parent.name for path in sorted(ROOT.glob("examples/*/mesh.yaml"))]
)
def test_the_examples_configs_are_accepted(example, tmp_path):
    config = (ROOT / "examples" / example / "mesh.yaml").read_text()
    for plugin in set(re.findall(r"lib\w+\.so", config)):
        link_plugin(tmp_path / plugin)
    (tmp_path / "c.yaml").write_text(config)
    assert output_of(PROGRAM, "check", tmp_path / "c.yaml").endswith("ok\n")


def first_column(page, header):
    rows = TEXT[page].split(header, 1)[1].split("\n\n")[0].splitlines()[2:]
    return {key for row in rows for key in re.findall(r"`(.+?)`", row.split("|")[1])}


def test_the_page_of_config_keys_is_the_key_tables():
    """To renew it: meshcast check --keys > docs/config-keys.md"""
    assert TEXT["config-keys.md"] == output_of(PROGRAM, "check", "--keys")


def config_keys(heading):
    """The keys of the page's tables whose heading starts so."""
    sections = re.split(r"^#+ ", TEXT["config-keys.md"], flags=re.M)
    tables = "".join(section for section in sections if section.startswith(heading))
    return set(re.findall(r"^\| `(\w+)` \|", tables, re.M))


def in_pipeline(text):
    return f"pipelines: {{p: {{{text}}}}}"


SOURCE = "from: {socket: pull, bind: 'inproc://in'}"


@pytest.mark.parametrize(
    ("config", "headings"),
    [
        ("nope: 1", "The top level"),
        ("security: {nope: 1}", "`security`"),
        ("limits: {nope: 1}", "`limits`"),
        ("meshes: {m: {nope: 1}}", "A mesh"),
        ("programs: {p: {batch: {nope: 1}}}", "A program's"),
        ("programs: {p: [{nope: 1}]}", "A step of"),
        (in_pipeline("nope: 1"), "A pipeline\n"),
        (in_pipeline(SOURCE + ", steps: [{nope: 1}]"), "A pipeline's step"),
        (in_pipeline("from: {nope: 1}, to: {}"), ("A pipeline's socket", "An input")),
        (in_pipeline(SOURCE + ", to: {nope: 1}"), ("A pipeline's socket", "An output")),
    ],
)
def test_the_page_has_the_keys_that_the_loader_takes(config, headings, tmp_path):
    (tmp_path / "c.yaml").write_text(config if "meshes" in config else ONE_MESH + config)
    refusal = output_of(PROGRAM, "check", tmp_path / "c.yaml", status=2)
    assert config_keys(headings) == known_in(refusal)


def test_the_reference_config_shows_every_key_outside_pipelines():
    shown = set(re.findall(r"(\w+):", (ROOT / "config/reference.yaml").read_text()))
    assert config_keys(("The top level", "`security`", "`limits`", "A mesh")) <= shown


# ---- Programs. test_examples.py runs those that the manual copies from examples/. ----


def test_the_demo_prints_what_the_readme_shows():
    script, client = ROOT / "examples/with-mesh.sh", ROOT / "examples/client.py"
    shown = output_of(script, PROGRAM, ROOT / "config/cpu4.yaml", sys.executable, client)
    assert shown in blocks("README.md", "")


def run_python(code, endpoint):
    env = {**os.environ, **ENV, "MESHCAST_CONNECT": endpoint}
    return output_of(sys.executable, "-c", code.replace(DEFAULT_ENDPOINT, endpoint), env=env)


@pytest.mark.parametrize("code", blocks("README.md", "python"), ids=["actor", "client"])
def test_the_readmes_programs(code, broker, monkeypatch):
    monkeypatch.setenv("MESHCAST", str(PROGRAM))
    assert code.endswith("  # " + run_python(code, broker.endpoint))


def test_the_python_pages_own_mesh(monkeypatch):
    monkeypatch.setenv("MESHCAST", str(PROGRAM))
    code = blocks("python.md", "python")[0]
    assert code.endswith("  # " + run_python(code, DEFAULT_ENDPOINT))


def test_the_python_pages_client(broker):
    code = "import numpy; x = numpy.ones((8, 4), 'f4')\n" + blocks("python.md", "python")[1]
    printed = run_python(code + "print(q.dequantize().sum())", broker.endpoint)
    assert "'rank': 3" in printed and printed.endswith("\n32.0\n")


def test_the_worker_pages_coordinates():
    selected = {"labels": ["host", "gpu"], "sizes": [2, 4], "strides": [8, 2], "offset": 1}
    names = {"rank": 13, "slice": selected}
    exec(blocks("workers.md", "python")[1], names)
    assert (names["cast_rank"], names["coords"]) == (6, {"host": 1, "gpu": 2})


@pytest.mark.parametrize("page", pages_with("c"))
def test_c_compiles(page):
    names = ["stdio", *(f"meshcast/{name}" for name in ("client", "embed", "plugin"))]
    source = "".join(f"#include <{name}.h>\n" for name in names)
    given = "const mc_plugin_host *host, mc_plugin_call *call, const mc_array *x, mc_error *err"
    for i, body in enumerate(blocks(page, "c")):
        source += f"mc_status block{i}({given}) {{{{\n{body}}} return MC_OK; }}\n"
    flags = ["-Werror", "-fsyntax-only", f"-I{ROOT}/include"]
    flags += output_of("pkg-config", "--cflags", "libczmq").split()
    output_of("cc", *flags, "-xc", "-", input=source)


# ---- Pages ----


def test_the_page_of_ops_is_the_op_table():
    """To renew it: meshcast describe --builtin --markdown > docs/ops.md"""
    assert TEXT["ops.md"] == output_of(PROGRAM, "describe", "--builtin", "--markdown")


def anchors(text):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCE.sub("", TEXT[page])):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.read_text()), link


def test_the_readme_lists_every_page():
    index = TEXT["README.md"].split("## Manual")[1]
    assert {*re.findall(r"\(docs/(.+?\.md)\)", index), "README.md"} == set(PAGES)
