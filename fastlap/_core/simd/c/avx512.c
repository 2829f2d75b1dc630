#ifdef __x86_64__
#define WIDTH 8
#define TARGET __attribute__((target("avx2,fma,avx512f,avx512dq")))
#define PATH_NAME "avx512"
#define TABLE avx512_kernels
#include "table.h"
#endif
