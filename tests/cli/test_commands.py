"""What every command does with its output: in a pipe, in a terminal, and with --json."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from jsonschema import Draft202012Validator
from support.projects import DOUBLE, KBUILD, Project, need

import kbuild
from kbuild.cli.arguments import make_parser, parse
from kbuild.cli.main import main

# For each command, arguments that suit the `built` project.
COMMANDS = {
    "build": ["specs", "--target", "cpu"],
    "tune": ["specs", "--target", "cpu", "--trials", "1", "-B", "tuned"],
    "check": ["specs"],
    "info": [],
    "explain": ["double_it"],
    "devices": [],
    "peaks": ["--target", "cpu"],
    "probe": [],
    "replay": ["double_it_f32_v1_b256"],
    "bundle": ["build", "-o", "other.kbundle"],
    "export": ["app.kbundle", "--lang", "c", "-o", "exported"],
    "report": [],
    "diff": ["build", "app.kbundle"],
    "init": ["fresh"],
    "schema": [],
    "cache": [],
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need("cpu")
    project = Project(tmp_path_factory.mktemp("commands"))
    project.write("double.yaml", DOUBLE)
    project.build()
    project.kbuild("bundle", "build", "-o", "app.kbundle")
    return project


def in_terminal(project, *arguments, **environment):
    ours, theirs = pty.openpty()
    environment = (
        {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
        | {"TERM": "xterm"}
        | environment
    )
    with subprocess.Popen(
        [*KBUILD, *arguments], cwd=project.root, env=environment, stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        output = b""
        with suppress(OSError):  # how Linux says that the other side has closed
            while chunk := os.read(ours, 1 << 16):
                output += chunk
    os.close(ours)
    return output.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("command", make_parser()[1])
def test_json_is_one_value_for_every_command(built, command):
    # In this project no check has failed, so there is none to run again.
    assert built.json(command, *COMMANDS[command], status=2 if command == "replay" else 0)


@pytest.mark.parametrize("command", make_parser()[1])
def test_every_commands_help_has_an_example(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert f"example:\n  kbuild {command if command != 'build' else 'specs/'}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere/"], "no such file"),
        (["chek", "specs"], "did you mean 'check'"),
        (["specs", "-j", "0"], "1 or more"),
        (["specs", "--target", "cdua"], "did you mean 'cuda'"),
        (["specs", "--target", "sm_90"], "did you mean 'cuda:sm_90'"),
        (["specs", "-k", "double_ti"], "did you mean 'double_it'"),
        (["specs/k.cu"], "kbuild init specs/k.cu"),
        (["info"], "not a build folder"),
        (["report"], "no such build"),
        (["diff", "specs/k.yaml", "specs"], "not a bundle"),
        (["diff", "a", "b", "--threshold", "nan"], "percentage"),
    ],
)
def test_bad_usage_exits_2_with_the_reason_also_in_json(project, monkeypatch, capsys, arguments, words):
    project.write("k.yaml", DOUBLE)
    project.write("k.cu", "")
    monkeypatch.chdir(project.root)
    assert main([*arguments, "--json"]) == 2
    output = capsys.readouterr()
    assert words in output.err
    assert words in json.loads(output.out)["errors"][0]


def test_a_folder_with_no_specs_is_told_how_to_start(project, monkeypatch, capsys):
    monkeypatch.chdir(project.root)
    assert main(["specs"]) == 2
    assert "`kbuild init`" in capsys.readouterr().err


@pytest.mark.parametrize("python", ["x ** 2", "np.maximum(x, 0)"])
def test_python_in_a_body_is_named_as_the_mistake(project, capsys, python):
    assert main(["check", str(project.write("k.yaml", DOUBLE.replace("2 * x", python)))]) == 2
    assert "a body is C, not Python" in capsys.readouterr().err


def test_the_systems_errors_are_plain_words(project, capsys):
    spec = project.write("k.yaml", DOUBLE)
    assert main([str(spec), "-B", str(spec / "build")]) == 1
    assert capsys.readouterr().err == f"kbuild: error: {spec}/build/.kbuild: Not a directory\n"


def test_an_output_is_written_through_a_link_or_a_pipe(built, tmp_path):
    link, (reading, writing) = tmp_path / "link.html", os.pipe()
    link.symlink_to("real.html")
    for output in (str(link), f"/dev/fd/{writing}"):
        assert main(["report", "-B", str(built.build_dir), "-o", output]) == 0
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        assert pipe.read() == (tmp_path / "real.html").read_bytes()


def test_help_imports_nothing_slow(project):
    done = project.run([sys.executable, "-X", "importtime", *KBUILD[1:], "--help"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"pydantic", "numpy", "jinja2", "yaml", "wgpu", "kbuild.backends"}
    assert "examples:" in done.stdout


def test_a_terminal_gets_progress_in_place_and_colour(built):
    assert "\r\x1b[K" in in_terminal(built, "probe", "--force")
    assert "\x1b[32mok" in in_terminal(built, "info")
    assert "\x1b[1;31merror:" in in_terminal(built, "check", "nowhere")


def test_a_pipe_and_no_color_get_plain_lines(built):
    arguments = ["specs", "--target", "cpu", "-B"]
    piped = built.kbuild(*arguments, "piped")
    for output in (piped.stdout + piped.stderr, in_terminal(built, *arguments, "plain", NO_COLOR="1")):
        assert "double_it_f32_v" in output
        assert "\x1b" not in output
        assert "\r" not in output


def test_a_real_manifest_fits_its_schema(built):
    validator = Draft202012Validator(built.json("schema", "manifest"))
    manifest = built.manifest()
    validator.validate(manifest)
    manifest["kernels"]["double_it"]["variants"][0]["status"] = "fine"
    assert not validator.is_valid(manifest)


def test_python_builds_the_chosen_kernels_quietly(project, capfd):
    need("cpu", to_run=False)
    project.write("k.yaml", DOUBLE + "---" + DOUBLE.replace("double_it", "other"))
    result = kbuild.build(
        project.specs, build_dir=project.build_dir, targets="cpu", kernels="oth*", probe=False
    )
    assert (result.ok, result.statuses) == (True, {"built": 2})
    assert list(project.load()) == ["other"]
    assert capfd.readouterr() == ("", "")


def test_python_gets_a_specs_mistakes_as_an_error(project):
    project.write("k.yaml", DOUBLE.replace("f32", "f23"))
    with pytest.raises(kbuild.Error, match=r"k\.yaml:2:10: error: unknown dtype"):
        kbuild.build(project.specs, build_dir=project.build_dir)


def test_options_may_stand_among_the_paths():
    arguments = parse(["init", "kernels", "-D", "N=4", "a.cu", "--json", "b.cu"])
    assert ([str(one) for one in arguments.paths], arguments.defines) == (
        ["kernels", "a.cu", "b.cu"],
        ["N=4"],
    )
    assert parse(["a.yaml", "-j", "2", "b.yaml"]).specs == ["a.yaml", "b.yaml"]
    assert parse(["build", "--", "-a.yaml"]).specs == ["-a.yaml"]
