"""The manual's examples run, and its references are whole.

A page runs from top to bottom in one empty folder. A block with `title="path"` is written to that path.
Python blocks run, and so do the `kbuild`, `ninja` and `cd` lines of shell blocks, unless marked `norun`.
"""

import re
import shlex
import shutil
import sys

import pytest
from support.projects import KBUILD, NINJA, REPOSITORY, need
from support.specs import read

from kbuild.cli.arguments import make_parser
from kbuild.spec import models
from kbuild.spec.schemas import manifest_schema

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]
FENCE = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_commands(project, text):
    for line in text.replace("\\\n", " ").splitlines():
        for command in line.partition(" #")[0].split("&&"):
            program, *arguments = shlex.split(command) or [""]
            if program == "cd":
                project.root /= arguments[0]
            elif program in ("kbuild", "ninja"):
                project.run([*(KBUILD if program == "kbuild" else [NINJA]), *arguments])


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/gradients.md"])
def test_the_examples_run(project, page):
    text = (REPOSITORY / page).read_text()
    blocks = [block for block in FENCE.findall(text) if "norun" not in block[1]]
    assert blocks
    if "import torch" in text:
        pytest.importorskip("torch")
    for backend in {"cpu", *re.findall(r"--target (cuda|wgpu)", text)}:
        need(backend, to_run=backend != "cuda")
    if not any("title=" in info or "kbuild init" in body for _, info, body in blocks):
        shutil.copytree(REPOSITORY / "specs", project.specs)
    earlier = ""
    for language, info, body in blocks:
        if title := re.search(r'title="(.+)"', info):
            (project.root / title[1]).parent.mkdir(exist_ok=True)
            (project.root / title[1]).write_text(body)
        elif language == "sh":
            run_commands(project, body)
        elif language == "python":  # after the earlier ones again, whose names it may use
            project.run([sys.executable, "-c", earlier + body])
            earlier += body


def test_the_whole_specs_in_the_reference_are_sound(project):
    blocks = [
        body
        for _, _, body in FENCE.findall((DOCS / "specs.md").read_text())
        if "\nargs:" in body or "  args:" in body
    ]
    assert [kernel.name for kernel in read(project, "---\n".join(blocks))] == ["relu", "square", "gelu"]


def words_in_code(page):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", (DOCS / page).read_text()))))


def test_the_reference_names_every_key():
    kinds = [
        kind for kind in vars(models).values() if isinstance(kind, type) and issubclass(kind, models.Model)
    ]
    assert {key for kind in kinds for key in kind.model_fields} - words_in_code("specs.md") == set()


def test_the_manifests_page_names_every_field():
    schema = manifest_schema()
    fields = {field for record in (schema, *schema["$defs"].values()) for field in record["properties"]}
    assert fields - words_in_code("manifest.md") == set()


def test_the_commands_page_names_every_command_and_option():
    (commands,) = make_parser()[0]._subparsers._group_actions
    options = [action.option_strings for one in commands.choices.values() for action in one._actions]
    words = words_in_code("commands.md") | {"--help"}
    assert set(commands.choices) - words == set()
    assert [spellings for spellings in options if spellings and not words & set(spellings)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", FENCE.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
