// What the front end knows of OpenCL C.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
KBUILD_VECTORS
#define __kernel __kernel KBUILD_MARK("kernel")
#define kernel __kernel
#define KBUILD_EXPANDED(...) #__VA_ARGS__
#define reqd_work_group_size(...) annotate("reqd_work_group_size(" KBUILD_EXPANDED(__VA_ARGS__) ")")
