"""The manual's examples run, and its references are whole.

A page runs from top to bottom in one empty folder. A block with `title="path"` is written to that path.
Python blocks run, and so do shell lines that start with `cd` or one of `PROGRAMS`, unless marked `norun`.
Elsewhere, whole specs and kernels are checked, and commands are parsed, since most need other machines.
"""

import re
import shlex
import shutil
import sys

import pytest
from support import formulas
from support.projects import KBUILD, NINJA, REPOSITORY, need
from support.sampling import RUNS_ALL

from kbuild.cli.arguments import make_parser, parse
from kbuild.spec import models
from kbuild.spec.schemas import manifest_schema

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]
FENCE = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PROGRAMS = {"kbuild": KBUILD, "ninja": [NINJA], "cc": ["cc"], "./a.out": ["./a.out"]}
RUNNING = ["tutorial", "gradients", "contractions", "arrays", "backends"]
# The kernels and the arrays that the pages of reference take for granted.
GIVEN_SPECS = """
x-quick: &quick {vector_sizes: [1], max_inner_dims: [256]}
kernels:
  transpose: {<<: *quick, args: {a: "in f32[m, n]", b: "out f32[n, m]"}, compute: "b[j, i] = a[i, j];"}
  axpy: {<<: *quick, args: {alpha: f32, x: "in f32[n]", y: "inout f32[n]"}, elementwise: y += alpha * x}
  gelu: {<<: *quick, args: {x: "in f32[n]", y: "out f32[n]"}, elementwise: y = x * sigmoid(1.7 * x)}
  rope:
    <<: *quick
    args: {x: "in f32[b, t, h, w]", angles: "in f32[t]", y: "out f32[b, t, h, w]"}
    compute: y[e, i, a, c] = x[e, i, a, c] * cos(angles[i]);
"""
GIVEN = """
import jax, kbuild, numpy as np, torch
kbuild.bundle(kbuild.build("specs", build_dir="build", targets=["cpu"], probe=False).build_dir, "app.kbundle")
torch.compiler.set_stance(force_backend="eager")
a, x, y, angles = (np.ones(shape, "f4") for shape in [(2, 3), 4, 4, 5])
qkv, out = np.ones((2, 2, 5, 3, 2, 4), "f4")
"""


def run_commands(project, text):
    for line in text.replace("\\\n", " ").splitlines():
        for command in line.partition(" #")[0].split("&&"):
            program, *arguments = shlex.split(command) or [""]
            if program == "cd":
                project.root /= arguments[0]
            elif program in PROGRAMS:
                project.run([*PROGRAMS[program], *arguments])


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in RUNNING)])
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
    if "```yaml title" in text and "kbuild init" not in text and not RUNS_ALL:
        project.write("kbuild.yaml", "defaults: {views: false}")  # which would be a third of the compiling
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


def blocks_of(language, *pages):
    found = (FENCE.findall(page.read_text()) for page in [DOCS / f"{one}.md" for one in pages] or PAGES)
    return [body for blocks in found for own, _, body in blocks if own == language]


def test_the_python_of_the_reference_runs(project):
    pytest.importorskip("torch"), pytest.importorskip("jax"), need("cpu")
    project.write("k.yaml", GIVEN_SPECS)
    project.write("kbuild.yaml", "targets: [cpu]")
    *others, in_torch, in_jax = blocks_of("python", "commands", "shipping")
    calls = [in_torch, "step(torch.ones(4), torch.ones(4))\n", in_jax, "step(x, y)\n"]
    project.run([sys.executable, "-c", "".join([GIVEN, *others, *calls])])


@pytest.mark.parametrize("page", ["specs", "declarative", "compute"])
def test_the_whole_specs_in_the_reference_are_sound(page):
    blocks = [body for body in blocks_of("yaml", page) if re.search(r"^ *args:$", body, re.MULTILINE)]
    assert len(formulas.read_all("---\n".join(blocks))) >= len(blocks) > 0


def test_the_whole_portable_kernels_build(project):
    kernels = [body for body in blocks_of("c") if body.startswith("@kernel")]
    (project.root / "all.okl").write_text(
        re.sub(r"\b(T|ACC)\b", "float", "".join(kernels)).replace("INNER_X", "32")
    )
    project.kbuild("init", "drafts", "--from", "all.okl")
    assert project.json("drafts/specs", "--target", "cpu", "--no-probe")["compiled"] >= len(kernels) > 0


def test_every_command_is_one_that_kbuild_takes():
    text = "".join(blocks_of("sh")).replace("\\\n", " ")
    lines = re.findall(r"(?:^|&& |\.sh |gcc )kbuild ([^#&>|\n]*)", text, re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        parse(shlex.split(line))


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
