"""Builds the compiled core. Everything else is in pyproject.toml."""

import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("fastlap/_core")
KERNEL_FOLDER = CORE / "simd/c"
# Cython's code for memoryviews goes here, once. A copy in each module would be two thirds of the work of a build.
SHARED_MODULE = "fastlap._core._cyutility"
# Set by `make sanitize`.
SANITIZE = os.environ.get("FASTLAP_SANITIZE") == "1"

# No -march: the C kernels name their own targets, so a wheel runs on any CPU of its architecture.
# No -ffast-math: it breaks NaN tests, and can turn off subnormals in the whole process.
COMPILE_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fno-wrapv", "-pthread"]
LINK_FLAGS = ["-pthread"]
if SANITIZE:
    SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    COMPILE_FLAGS += ["-O1", "-g1", "-fno-omit-frame-pointer", *SANITIZERS]
    LINK_FLAGS += SANITIZERS

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": SANITIZE,
    "wraparound": False,
    "initializedcheck": SANITIZE,
    "show_performance_hints": not SANITIZE,
    "cdivision": True,
    "cpow": True,
    "auto_pickle": False,
    "autotestdict": False,
    # Plain built-in functions are less code than Cython's own. Signatures in CPython's format let stubtest read them.
    "binding": False,
    "embedsignature": True,
    "embedsignature.format": "clinic",
}


class TranslateAndCompile(build_ext):
    """Runs Cython only when modules are to be built, so that metadata and an sdist do not wait for it."""

    def run(self) -> None:
        translations = cythonize(
            self.extensions,
            build_dir=self.build_temp,
            nthreads=self.parallel,
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=SHARED_MODULE,
        )
        c_sources = {translation.name: translation.sources for translation in translations}
        for module in self.extensions:
            module.sources = c_sources[module.name]
        super().run()


def extension(name: str, sources: list[Path]) -> Extension:
    headers = sorted(CORE.rglob("*.h"))
    return Extension(
        name,
        [str(path) for path in sources],
        depends=[str(path) for path in headers],
        include_dirs=[*sorted({str(path.parent) for path in headers}), np.get_include()],
        libraries=["m"],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=COMPILE_FLAGS,
        extra_link_args=LINK_FLAGS,
    )


def extensions() -> list[Extension]:
    """The slowest to compile come first, so that no core is left alone with one of them at the end."""
    kernels = CORE / "simd/simd.pyx"
    modules = [
        extension("fastlap._core.simd.simd", [kernels, *sorted(KERNEL_FOLDER.glob("*.c"))]),
        extension(SHARED_MODULE, []),
    ]
    for source in sorted(CORE.rglob("*.pyx"), key=lambda path: (-path.stat().st_size, path)):
        if source != kernels:
            modules.append(extension(".".join(source.with_suffix("").parts), [source]))
    return modules


# Cython's worker processes may import this file.
if __name__ == "__main__":
    setup(
        ext_modules=extensions(),
        cmdclass={"build_ext": TranslateAndCompile},
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
