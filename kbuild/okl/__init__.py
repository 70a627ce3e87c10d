"""The front end of the portable compiler: OKL source to one `ir.Procedure`.

`lexer`, `preprocessor` and `parser` give the untyped tree of `syntax`. One pass then elaborates that tree.
Each of its modules imports only those for smaller things: `statements`, then `expressions`, `calls`,
`declarations` and `operands`. Where C nests the other way, the recursion goes through the `Context`.
"""

from kbuild.okl.interface import Declared, kernel_names, parameters
from kbuild.okl.lexer import Token, tokenize
from kbuild.okl.translation import translate

__all__ = ["Declared", "Token", "kernel_names", "parameters", "tokenize", "translate"]
