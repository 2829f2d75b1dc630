"""Builds the compiled core. Everything else is in pyproject.toml."""

import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("fastlap/_core")

# No -march: the C kernels name their own targets, so a wheel runs on any CPU of its architecture.
# No -ffast-math: it breaks NaN tests, and can turn off subnormals in the whole process.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fno-wrapv", "-pthread"]

# Set by `make sanitize`.
SANITIZE = os.environ.get("FASTLAP_SANITIZE") == "1"
CHECKS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"] if SANITIZE else []
if SANITIZE:
    FLAGS += ["-O1", "-g1", "-fno-omit-frame-pointer"]


def extension(source: Path) -> Extension:
    c_sources = sorted(CORE.glob("simd/c/*.c")) if source.stem == "simd" else []
    headers = sorted(CORE.glob("simd/c/*.h")) if c_sources else [CORE / "util/parallel.h", CORE / "simd/c/simd.h"]
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(path) for path in [source, *c_sources]],
        depends=[str(path) for path in headers],
        include_dirs=[str(CORE / "simd/c"), str(CORE / "util"), np.get_include()],
        libraries=["m"],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*FLAGS, *CHECKS],
        extra_link_args=["-pthread", *CHECKS],
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(CORE.glob("*/*.pyx"))],
        build_dir="build/sanitize" if SANITIZE else "build",
        compiler_directives={
            "language_level": 3,
            "boundscheck": SANITIZE,
            "wraparound": False,
            "initializedcheck": SANITIZE,
            "show_performance_hints": not SANITIZE,
            "cdivision": True,
            "cpow": True,
            "auto_pickle": False,
            "autotestdict": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
