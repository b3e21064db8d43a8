"""Measurements that need a fresh process: cold starts and peaks of memory."""

import multiprocessing
import os
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor


def in_own_process(function, *arguments):
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",)) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
