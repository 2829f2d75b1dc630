from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from fastlap._util.threads import blas_libraries, serial_blas


def blas_threads():
    return {library.get_num_threads() for library in blas_libraries()}


def test_blas_is_limited_from_any_thread_while_another_controls_it():
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(1) as pool:
        assert blas_threads() == {2}
        assert pool.submit(serial_blas(blas_threads)).result() == {1}
        assert blas_threads() == {2}


def test_the_search_at_import_finds_every_blas():
    found = {library.filepath for library in blas_libraries()}
    assert found == {library["filepath"] for library in threadpool_info() if library["user_api"] == "blas"}
