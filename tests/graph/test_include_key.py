"""`include`, a kernel's own `include_dirs`, and `defines` as Jinja sees them."""

import numpy as np
import pytest
from support.projects import need

from kbuild.core.errors import SourceError
from kbuild.core.sources import Sources
from kbuild.graph.jinja_source import macro_value, render_source

BODIES = {
    "k.c": "void k(real *y, int n) { for (int i = 0; i < n; ++i) y[i] = GAIN + OFFSET; }",
    "k.okl": "@kernel void k(real *y, int n) { for (int i = 0; i < n; ++i; @outer) "
    "for (int j = 0; j < 1; ++j; @inner) y[i] = GAIN + OFFSET; }",
}


@pytest.mark.parametrize("name", BODIES)
def test_headers_are_read_first_and_a_change_to_one_rebuilds(project, name):
    need("cpu")
    project.write(f"src/{name}", BODIES[name])
    project.write("inc/searched.h", "#define OFFSET 1\n")
    spec = "name: k\nargs: {y: 'out f32[n]', n: i32}\ninclude: [types.h, searched.h]\ninclude_dirs: [inc]\n"
    project.write("k.yaml", f"{spec}source: src/{name}\n")
    for gain in (2, 30):
        project.write("types.h", f"typedef float real;\n#define GAIN {gain}\n")
        project.build(probe=False)
        np.testing.assert_array_equal(project.load()["k"](n=3), [gain + 1] * 3)


def test_a_define_is_a_number_to_jinja_and_prints_as_it_was_written(tmp_path):
    values = {"N": "3", "MASK": "0xFFu", "EPS": "5e-1f", "OCTAL": "010", "TYPE": "unsigned int"}
    values = {name: macro_value(text) for name, text in values.items()}
    path = tmp_path / "k.j2"
    path.write_text(
        "{% for i in range(N) %}{{ i }}{% endfor %} {{ MASK }} {{ MASK + 1 }} {{ EPS }} {{ EPS * 4 }}"
    )
    assert render_source(str(path), values, (), Sources()) == "012 0xFFu 256 5e-1f 2.0"
    path.write_text("{{ N == 3 }} {{ N == '3' }} {{ N != '3' }} {{ N == 3.0 }} {{ EPS == 1 }}")
    assert render_source(str(path), values, (), Sources()) == "True True False True False"
    path.write_text("{{ TYPE }} {{ OCTAL + 1 }}")
    with pytest.raises(SourceError, match="TypeError"):
        render_source(str(path), values, (), Sources())
