from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from fastlap._util.threads import _blas, serial_blas


def blas_threads():
    return {library.get_num_threads() for library in _blas()}


def test_blas_is_limited_from_any_thread_while_another_controls_it():
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(1) as pool:
        assert blas_threads() == {2}
        assert pool.submit(serial_blas(blas_threads)).result() == {1}
        assert blas_threads() == {2}
