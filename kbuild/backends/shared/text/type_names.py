"""The names of the dtypes in C-like languages."""

# C and C++. Each user adds the 16-bit floats in its own way.
C_TYPES = {
    "f32": "float",
    "f64": "double",
    "i8": "signed char",
    "u8": "unsigned char",
    "i16": "short",
    "u16": "unsigned short",
    "i32": "int",
    "u32": "unsigned",
    "i64": "long long",
    "u64": "unsigned long long",
}
# The languages that descend from OpenCL C.
NUMBER_TYPES = {
    "i8": "char",
    "u8": "uchar",
    "i16": "short",
    "u16": "ushort",
    "i32": "int",
    "u32": "uint",
    "i64": "long",
    "u64": "ulong",
    "f16": "ushort",
    "bf16": "ushort",
    "f32": "float",
    "f64": "double",
}
