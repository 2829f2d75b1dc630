#ifdef __x86_64__
#define WIDTH 4
#define TARGET __attribute__((target("avx2,fma")))
#define PATH_NAME "avx2"
#define TABLE avx2_kernels
#include "table.h"
#endif
