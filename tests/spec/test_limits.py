"""Past a limit, a spec is refused before anything is expanded."""

import pytest
from support.specs import AXPY, TRANSPOSE, changed, mistakes, read

from kbuild.core.errors import SpecError
from kbuild.spec import limits, variants


def with_params(count, values="[1, 2, 3, 4, 5, 6, 7, 8, 9, 10]", key="params"):
    axes = ", ".join(f"P{index}: {values}" for index in range(count))
    return changed(TRANSPOSE, "params: {TILE: [16, 32]}", f"{key}: {{{axes}}}")


def alias_bomb(link):
    levels = [f"x-{level}: &a{level} {link(f'*a{level - 1}')}\n" for level in range(1, 40)]
    return "x-0: &a0 {a: 1}\n" + "".join(levels) + AXPY


def chain_of_chains():
    text = "n"
    for _ in range(20):
        text = f"({text}){'+1' * 45}"
    return text


PAST_A_LIMIT = {
    "a large file": (AXPY + "#" * limits.FILE_BYTES, "1 MiB"),
    "deep brackets": ("name: " + "[" * 500_000, "nested deeper"),
    "deep mappings": ("name: " + "{a: " * 200_000, "nested deeper"),
    "an alias bomb": (alias_bomb(lambda one: f"[{', '.join([one] * 9)}]"), "aliases expanded"),
    "a merge bomb": (alias_bomb(lambda one: f"{{<<: [{one}, {one}], b: {one}}}"), "aliases expanded"),
    "a deep chain of aliases": (alias_bomb(lambda one: f"[{one}]"), "nested deeper"),
    "an alias of itself": ("name: &a [*a]", "no anchor"),
    "many aliases of a long text": (f"x-a: &a {'a' * 500_000}\nname: [{'*a, ' * 9000}]", "aliases expanded"),
    "many values": (f"name: [{'1,' * 400_000}]", "50,000 values"),
    "a long run of digits": (changed(AXPY, "4096", "1" * 900_000 + "x"), "longer than the limit"),
    "a huge number": (changed(AXPY, "4096", f"'{'9' * 1900}'"), "64 bits"),
    "a tower of powers": (changed(AXPY, "4096", "9**9**9"), "64 bits"),
    "a tower of powers in a constraint": (AXPY + "constraints: n < 9**9**9**VEC", "64 bits"),
    "a huge shift": (changed(AXPY, "in T[n]", "in T[1 << 99999999999]"), "64 bits"),
    "a long expression": (AXPY + f"flops: n{' + n' * 600}", "2000 characters"),
    "a deep expression": (AXPY + f"flops: {'(' * 900}n{')' * 900}", "deep"),
    "chains within chains": (AXPY + f"flops: {chain_of_chains()}", "deep"),
    "a deep body": (changed(AXPY, "* x", f"* {'(' * 5000}x{')' * 5000}"), "limit|deep"),
    "a long name": (changed(AXPY, "name: axpy", f"name: {'a' * 65}"), "64 characters"),
    "many axes": (changed(AXPY, "in T[n]", f"in T[{'n, ' * 17}]"), "17 axes"),
    "many constants": (with_params(20_000, "1"), "limit is 256"),
    "many unknown keys": (AXPY + "".join(f"key{index}: 1\n" for index in range(22_000)), "stopped after"),
    "many bad kernels": ("kernels:\n" + "- a: 1\n" * 15_000, "stopped after"),
    "a huge product": (with_params(12), "2,000,000,000,000 variants"),
    "a product too long to print": (with_params(256, str(list(range(100)))), r"about 10\^512 variants"),
    "a huge product with a huge cap": (with_params(12) + "max_variants: 10**9", "1,000,000,000 variants"),
    "a huge product of cases": (with_params(12, key="specialize") + "max_variants: 5", "limit is 100,000"),
    "more cases than the cap": (with_params(4, key="specialize") + "max_variants: 5", "needs a variant"),
    "many kernels together": (
        "---\n".join(changed(with_params(4), "name: transpose", f"name: k{index}") for index in range(6)),
        "120,000 variants together",
    ),
}


@pytest.mark.parametrize(("text", "words"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_spec_past_a_limit_is_refused_with_little_expanded(project, monkeypatch, text, words):
    expand = variants.expand

    def expand_little(kernel, *arguments, **options):
        assert variants.count(kernel) < 100
        return expand(kernel, *arguments, **options)

    monkeypatch.setattr(variants, "expand", expand_little)
    with pytest.raises(SpecError, match=words) as caught:
        read(project, text.encode())
    assert len(caught.value.diagnostics) <= limits.ERRORS + 1


def test_a_huge_space_that_no_draw_satisfies_is_given_up(project):
    (mistake,) = mistakes(project, with_params(12) + "max_variants: 1000\nconstraints: P0 > 10")
    assert "leave no variant" in mistake.message


def test_defaults_are_limited_since_every_kernel_copies_them(project):
    project.write("kbuild.yaml", f"defaults: {{params: {{A: {list(range(limits.DEFAULT_VALUES))}}}}}")
    (mistake,) = mistakes(project, AXPY)
    assert "defaults hold more" in mistake.message
