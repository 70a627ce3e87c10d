"""The front end for native source in C-like languages. It is clang, through libclang."""
