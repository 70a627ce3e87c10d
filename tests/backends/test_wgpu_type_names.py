import cffi
import pytest

from kbuild.backends.wgpu.type_names import look_up_directly

HEADER = (
    "typedef struct { int a; } Thing; typedef Thing *Handle; typedef const int Fixed; typedef void Call(int);"
)
PLAIN = ["Thing", "Thing *", "Thing[]", "Thing [3]", "Handle*", "Handle[]"]
OTHERS = ["Thing **", "Thing[010]", "const Thing *", "Fixed *", "Call *", "int[2]", "void(Handle)"]


@pytest.mark.parametrize("name", PLAIN + OTHERS)
def test_a_name_means_what_it_does_to_cffi_and_a_plain_one_is_not_parsed(name):
    ffi = cffi.FFI()
    ffi.cdef(HEADER)
    wanted, parsed, parse = ffi._parser.parse_type(name), [], ffi._parser.parse_type
    ffi._parser.parse_type = lambda text: parsed.append(text) or parse(text)
    look_up_directly(ffi)
    assert ffi._parser.parse_type(name) == wanted
    assert parsed == [name] * (name in OTHERS)


def test_a_cffi_that_is_built_otherwise_is_left_alone():
    look_up_directly(object())
