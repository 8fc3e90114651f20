import subprocess
import sys

SCRIPT = """
import sys
import gradfit.inference.intervals, gradfit.inference.scores, gradfit.inference.wald
import gradfit.losses.function
import gradfit.runtime.blocks.cluster, gradfit.runtime.blocks.collections
print(*sys.modules)
"""


def test_the_modules_that_every_command_loads_import_nothing_slow_or_optional():
    loaded = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split()
    assert not {"dask", "distributed", "numba", "pandas", "rich", "scipy"} & set(loaded)
