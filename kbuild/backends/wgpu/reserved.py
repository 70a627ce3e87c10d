"""The names that a variable must not have in WGSL: its keywords, and the builtins that it would hide."""

_KEYWORDS = """
    alias break case const const_assert continue continuing default diagnostic discard else enable false fn
    for if let loop override requires return struct switch true var while
"""
_RESERVED = """
    NULL Self abstract active alignas alignof as asm asm_fragment async attribute auto await become
    binding_array cast catch class co_await co_return co_yield coherent column_major common compile
    compile_fragment concept const_cast consteval constexpr constinit crate debugger decltype delete demote
    demote_to_helper do dynamic_cast enum explicit export extends extern external fallthrough filter final
    finally friend from fxgroup get goto groupshared highp impl implements import inline instanceof interface
    layout lowp macro macro_rules match mediump meta mod module move mut mutable namespace new nil noexcept
    noinline nointerpolation non_coherent noncoherent noperspective null nullptr of operator package
    packoffset partition pass patch pixelfragment precise precision premerge priv protected pub public
    readonly ref regardless register reinterpret_cast require resource restrict self set shared sizeof smooth
    snorm static static_assert static_cast std subroutine super target template this thread_local throw trait
    try type typedef typeid typename typeof union unless unorm unsafe unsized use using varying virtual
    volatile wgsl where with writeonly yield
"""
_PREDECLARED = """
    array atomic bool f16 f32 f64 i32 i64 ptr u32 u64 vec2 vec3 vec4 function private read read_write storage
    uniform workgroup abs acos acosh asin asinh atan atan2 atanh bitcast ceil cos cosh exp exp2 extractBits
    floor fma insertBits inverseSqrt log log2 max min pack2x16float pow round select sin sinh sqrt tan tanh
    trunc unpack2x16float atomicAdd atomicAnd atomicCompareExchangeWeak atomicLoad atomicMax atomicMin
    atomicOr atomicStore atomicSub atomicXor storageBarrier workgroupBarrier workgroupUniformLoad
"""
RESERVED = frozenset(f"{_KEYWORDS} {_RESERVED} {_PREDECLARED}".split())
