// gcc's types that clang may lack on this target.
#define __bf16 kbuild_bf16
typedef struct kbuild_bf16 { short bits; } kbuild_bf16;
