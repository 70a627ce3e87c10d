// What the front end knows of Metal.
typedef _Float16 half;
typedef struct kbuild_bf16 { short bits; } bfloat;
KBUILD_VECTORS
namespace metal {}
#define kernel
#define device
#define thread
#define constant const
#define threadgroup KBUILD_MARK("threadgroup")
#define buffer(...) clang::annotate("buffer(" #__VA_ARGS__ ")")
#define max_total_threads_per_threadgroup(...) clang::annotate("max_total_threads_per_threadgroup(" #__VA_ARGS__ ")")
