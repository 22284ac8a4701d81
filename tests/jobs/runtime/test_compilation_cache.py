import os
import subprocess
import sys
import tarfile

from trainshed.storage import open_store

# Compiles one function with XLA on the CPU, and prints the cache's file count before and after.
CODE = """
import sys
from trainshed.storage import open_store
from trainshed_jobs.runtime import backend, compilation_cache
import tensorflow as tf

compilation_cache.GPUS = [sys.argv[2]]
with compilation_cache.share_compilation_cache(open_store(sys.argv[1]), "project", "name"):
    print(len(list(backend.COMPILATION_DIRECTORY.iterdir())))
    assert tf.function(lambda x: x @ x, jit_compile=True)(tf.ones((2, 2)))[0, 0] == 2
    print(len(list(backend.COMPILATION_DIRECTORY.iterdir())))
"""


def test_a_later_process_on_the_same_gpu_model_reuses_compiled_functions(tmp_path):
    def count_cache_files(gpu_name):
        command = [sys.executable, "-c", CODE, tmp_path, gpu_name]
        variables = os.environ | {"KERAS_BACKEND": "tensorflow"}
        return [int(count) for count in subprocess.check_output(command, env=variables).split()]

    assert [count_cache_files(name) for name in ("H100", "H100", "T4")] == [[0, 1], [1, 1], [0, 1]]
    assert len(list(open_store(str(tmp_path)).list("projects/project/compiled"))) == 2

    for file in (tmp_path / "projects/project/compiled").iterdir():
        with tarfile.open(file) as archive:
            offset = archive.getmembers()[-1].offset_data
        os.truncate(file, offset + 1)
    assert count_cache_files("H100") == [0, 1]
