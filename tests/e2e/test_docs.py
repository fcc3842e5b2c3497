"""The manual says what the product does."""

import re
import subprocess
import sys

from harness import PATIENCE_S, PROGRAM, ROOT, mesh

README = (ROOT / "README.md").read_text()


def first_block(text, language):
    return re.search(f"```{language}\n(.*?)```", text, re.S)[1]


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, timeout=PATIENCE_S, **options)


def test_the_demo_prints_what_the_readme_shows():
    example = ROOT / "examples"
    shown = output_of(
        example / "with-mesh.sh",
        PROGRAM,
        ROOT / "config/cpu4.yaml",
        sys.executable,
        example / "client.py",
    )
    assert f"```\n{shown}```" in README


def test_the_readmes_client(up):
    code = first_block(README, "python").replace("tcp://127.0.0.1:5570", up(mesh("gpu=4")).endpoint)
    assert output_of(sys.executable, "-c", code) == "float8_e4m3fn [64, 128] [64, 1]\n"


def test_the_first_pipeline_is_a_valid_config(tmp_path):
    (tmp_path / "c.yaml").write_text(first_block((ROOT / "docs/pipelines.md").read_text(), "yaml"))
    output_of(PROGRAM, "check", tmp_path / "c.yaml")


def test_the_page_of_ops_is_the_op_table():
    """To renew it: meshcast describe --builtin --markdown > docs/ops.md"""
    assert (ROOT / "docs/ops.md").read_text() == output_of(
        PROGRAM, "describe", "--builtin", "--markdown"
    )


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
