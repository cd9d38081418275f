"""The examples and links of the README and the manual."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.notebooks.plugin import why_no_emulator
from xlabench import cli

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND_LINE = PAGES[str(Path("docs/command-line.md"))]


def code(text, language):
    """A page's blocks as one program, with each line where the page has it."""
    program = ""
    for block in FENCE.finditer(text):
        if block[1] == language:
            program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n")) + block[2]
    return program


def run(command, folder):
    paths = {"PYTHONPATH": str(ROOT), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=os.environ | paths, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if code(text, "python")])
def test_the_python_blocks_run(page, tmp_path):
    program = code(PAGES[page], "python")
    if "jax" in program:
        pytest.importorskip("jax")
    if "gpu-emulator" in program and (reason := why_no_emulator()):
        pytest.skip(reason)
    script = tmp_path / Path(page).name
    script.write_text(program, "utf-8")
    run([sys.executable, script], tmp_path)


def test_the_command_lines_run(tmp_path):
    stand_in = 'xlabench() { if [ $1 = lab ]; then shift; set -- lab --no-launch "$@"; fi; python -m xlabench "$@"; }'
    run(["bash", "-e", "-c", stand_in + code(COMMAND_LINE, "sh")], tmp_path)
    assert {path.name for path in tmp_path.iterdir()} >= {"simplified.hlo", "out.npz", "model.html", "model.ipynb"}


def test_every_option_is_in_the_manual():
    (commands,) = (action.choices for action in cli.parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, parser in commands.items():
        section = COMMAND_LINE.split(f"## `xlabench {name}`")[1].split("\n## ")[0]
        options = {option for action in parser._actions for option in action.option_strings} - {"-h", "--help"}
        assert options == set(re.findall(r"`(--?\w[\w-]*)`", section))


@pytest.mark.parametrize("page", PAGES)
def test_commands_name_what_exists(page):
    text = PAGES[page]
    assert {block[1] for block in FENCE.finditer(text)} <= {"python", "sh", "text"}
    commands = [*re.split(r"\n|&&|\|\||<", code(text, "sh")), *re.findall(r"`((?:python|pytest|pip) [^`]+)`", text)]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    for command in commands:
        words = shlex.split(command.strip().removeprefix("uv run "), comments=True)
        if words[:1] == ["xlabench"]:
            cli.parser().parse_args(words[1 : words.index("--") if "--" in words else None])
        for word in words:
            if re.match(r"(tests|benchmarks|\.ci)/", word):
                assert (ROOT / word).exists()
            elif re.match(r"(tests|benchmarks)\.", word):
                assert (ROOT / f"{word.replace('.', '/')}.py").exists()
            elif asked := re.fullmatch(r"(?:xlabench|\.)\[(.*)\]", word):
                assert set(asked[1].split(",")) <= extras.keys()


def anchors(text):
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", FENCE.sub("", text)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`.*?`", "", FENCE.sub("", PAGES[page]))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target.read_text("utf-8")), f"{file}#{anchor}"


def test_the_readme_lists_every_page_and_tutorial():
    paths = [path.relative_to(ROOT).as_posix() for path in (*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb"))]
    assert [path for path in paths if f"]({path})" not in PAGES["README.md"]] == []
