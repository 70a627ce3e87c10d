"""The front end of the portable compiler: OKL source to one `ir.Procedure`.

`lexer`, `preprocessor` and `parser` give the untyped tree of `syntax`. One pass then elaborates that tree.
Its modules (`statements`, `expressions`, `declarations`, `calls`...) call one another as C's grammar does,
so they import each other as modules and share a `Context`.
"""

from kbuild.okl.lexer import Token, tokenize
from kbuild.okl.translation import translate

__all__ = ["Token", "tokenize", "translate"]
