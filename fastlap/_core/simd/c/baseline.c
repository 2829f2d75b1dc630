/* The portable path (SSE2 on x86-64, NEON on Arm), and the choice among paths. */
#define WIDTH 2
#define TARGET
#define PATH_NAME "baseline"
#define TABLE baseline_kernels
#include "table.h"

#ifdef __x86_64__
extern const Kernels avx2_kernels, avx512_kernels;
#endif

int supported_kernels(const Kernels *tables[MAX_PATHS]) {
    int count = 0;
    tables[count++] = &baseline_kernels;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        tables[count++] = &avx2_kernels;
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
            tables[count++] = &avx512_kernels;
    }
#endif
    return count;
}
