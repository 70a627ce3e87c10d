"""A declarative body as the spec wrote it. A build folder stores it, so that probing needs no specs."""

import re
from dataclasses import field, replace
from typing import Literal

from kbuild.core.errors import Span
from kbuild.core.records import frozen
from kbuild.core.signature import Signature

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)


@frozen
class Snippet:
    """C written inside a spec, and where its first character stands."""

    text: str
    span: Span


@frozen
class Reduction:
    name: str
    op: Literal["sum", "max", "min"]
    operand: Snippet


@frozen
class Formula:
    form: Literal["compute", "elementwise", "reduce"]
    statements: Snippet | None = None
    reductions: tuple[Reduction, ...] = ()
    defines: dict[str, str] = field(default_factory=dict)
    derived_from: Signature | None = None
    """For a kernel that `gradients` adds: the signature of the one whose body this is."""

    @property
    def snippets(self) -> list[Snippet]:
        return [*(reduction.operand for reduction in self.reductions), *filter(None, [self.statements])]

    @property
    def words(self) -> set[str]:
        """The names in its code and in its macros."""
        texts = [*(snippet.text for snippet in self.snippets), *self.defines.values()]
        return {word for text in texts for word in re.findall(r"\w+", _COMMENT.sub(" ", text))}

    def unplaced(self) -> "Formula":
        """Without where in its file it stands, which a comment changes."""
        nowhere = Span("", 1, 1)
        reductions = tuple(
            replace(one, operand=Snippet(one.operand.text, nowhere)) for one in self.reductions
        )
        return replace(
            self, statements=self.statements and Snippet(self.statements.text, nowhere), reductions=reductions
        )
