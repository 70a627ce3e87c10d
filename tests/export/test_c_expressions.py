"""Plans' expressions mean in C what they mean in Python."""

import random

from support.exports import LIBRARIES, compile_export, run
from support.expressions import random_expression
from support.shipping import write_bundle

from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError, unparse
from kbuild.exporters.plans import expression


def test_random_expressions_have_the_same_value_or_none(built, tmp_path):
    rng = random.Random(7)
    nodes = [random_expression(rng, rng.choice([1, 1, 2, 3]), rng.random() < 0.6) for _ in range(700)]
    compile_export(write_bundle(tmp_path / "k.kbundle", built("cpu").build_dir, "ramp"), tmp_path)
    (tmp_path / "main.c").write_text(
        """#include "k.c"
        static kb_run own, *run = &own;
        static void show(kb_value a) {
          if (run->fault) puts("none");
          else if (a.is_real) printf("real %a\\n", a.real);
          else if (a.whole < 0) printf("whole %lld\\n", (long long)a.whole);
          else printf("whole %llu\\n", (unsigned long long)a.whole);
          run->fault = NULL;
        }
        """
        + "".join(f"void f{i}(void) {{ show({expression(node)}); }}\n" for i, node in enumerate(nodes))
        + f"int main(void) {{ {''.join(f'f{i}();' for i in range(len(nodes)))} }}"
    )
    run("cc", tmp_path / "main.c", "-o", tmp_path / "main", *LIBRARIES)
    for node, line in zip(nodes, run(tmp_path / "main").splitlines(), strict=True):
        kind, _, digits = line.partition(" ")
        found = None if kind == "none" else float.fromhex(digits) if kind == "real" else int(digits)
        try:
            wanted = evaluate(node, {})
        except ExprError:
            wanted = None
        assert repr(found) == repr(wanted), unparse(node)
