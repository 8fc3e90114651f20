"""`gradfit compile`, and the list of kernels that it reads."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numba import typeof

import gradfit
from gradfit.cli import kernel_list
from gradfit.runtime.compiled.cache import compiled_sources
from gradfit.runtime.compiled.extension import numba_type
from gradfit.runtime.compiled.signatures import describe
from tests import rehearsal

# This compiles a few cheap kernels of the list, in two processes.
FEW = """
import sys
from numba.core import event
from gradfit.cli import compiling, kernel_list, main
from gradfit.runtime.compiled import cache

entries = kernel_list.read()
few = [entry for entry in entries if ".effects.kernels.levels:" in entry.name][:4]
compile_together = compiling._compile_together
compiling._compile_together = lambda _, *rest: compile_together(few, *rest)
compiling.LEAST_SHARE = 2
if sys.argv[1:] == ["full"]:
    cache._write = lambda *_: open("/")
if sys.argv[1:] == ["no helpers"]:
    sys.executable = "absent"
if sys.argv[1:] == ["count"]:
    with event.install_recorder("numba:compile") as compiles:
        compiling.compile_all(1)
    sys.exit(len(compiles.buffer))
sys.argv[1:] = ["compile", "--n-jobs", "2"]
main()
"""

# These differ from the rehearsal's fits in their data, their sizes and the way that they are asked.
OTHER_FITS = """
import warnings, numpy as np, gradfit
from scipy import sparse
from tests import rehearsal
warnings.simplefilter("ignore")
homes = gradfit.datasets.homes(30_000, 1)
for table in homes[:300], homes:
    gradfit.fit(table, "price", quantile=[0.25, 0.75], weights="area", calibrate=0.2).summary()
    gradfit.fit(table, "bedrooms ~ area + district", quantile=0.5, frequencies="bedrooms")
    gradfit.fit(table, "price ~ area", by="district", quantile=0.9).predict(table)
    gradfit.fit(table, "price ~ area + C(age)", loss="huber")
gradfit.fit(homes, "price ~ s(area) + bedrooms", quantile=0.8).predict(homes)
gradfit.fit(homes, "price ~ area | age + district", quantile=0.3, cluster="age")
gradfit.compare(homes[:2000], "price")
X, y = homes[["area", "age", "bedrooms"]].to_numpy(float)[:5000], homes.price.to_numpy()[:5000]
frozen = np.ascontiguousarray(X[:100])
frozen.flags.writeable = False
for form in X, frozen, X.astype(np.float32), X.astype(int)[::-2], sparse.csc_array(X):
    target = y[: form.shape[0]]
    gradfit.QuantileRegression(0.2).fit(form, target, sample_weight=target).predict(form)
    gradfit.QuantileRegression(alpha=0.1).fit(form, target.astype(np.float32))
    gradfit.LinearRegression().fit(form, target)
    gradfit.LinearRegression(solver="sgd", max_iter=2).fit(form, target)
    gradfit.path(form, target)
print(*(" ".join(pair) for pair in rehearsal.called()), sep="\\n")
"""


def python(script, *arguments, **environment):
    command, root = [sys.executable, "-c", script, *arguments], Path(__file__).parents[2]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=root, env=os.environ | environment
    )


def listed():
    return {
        " ".join(rehearsal.key_of(entry.kernel, entry.signature)) for entry in kernel_list.read()
    }


def test_the_list_is_up_to_date():
    done = python("from tests import rehearsal; print(*rehearsal.lines(), sep='\\n')")
    assert done.returncode == 0, done.stderr
    # On another processor, rounding may spare a fit some kernel.
    known = kernel_list.FILE.read_text("utf-8").splitlines()
    assert set(done.stdout.splitlines()) <= set(known), "Run `make kernels`."
    for entry in kernel_list.read():
        entry.kernel.compile(entry.signature)


def test_every_kernel_is_listed():
    root, names = Path(gradfit.__file__).parents[1], set()
    for path in compiled_sources():
        module = ".".join(path.relative_to(root).with_suffix("").parts)
        kernels = re.findall(r"(?m)^@kernel.*\ndef (\w+)", path.read_text("utf-8"))
        names |= {f"{module}:{name}" for name in kernels}
    assert names == {entry.name for entry in kernel_list.read()}, "Add a fit to rehearsal.py."


def test_other_fits_call_only_listed_kernels():
    done = python(OTHER_FITS)
    assert done.returncode == 0, done.stderr
    assert set() < set(done.stdout.splitlines()) <= listed()


def test_a_description_gives_back_the_type():
    rows = gradfit.datasets.homes(9)[["area", "age"]].to_numpy(float)
    values = rows, rows.T, rows[::2, 0], rows > 0, (1, 2), (1.5, None), True
    for value in values:
        assert numba_type(describe(value)) == typeof(value)


@pytest.mark.parametrize("trouble", ["none", "no helpers"])
def test_the_command_fills_the_cache(tmp_path, trouble):
    done = python(FEW, trouble, NUMBA_CACHE_DIR=str(tmp_path))
    assert (done.returncode, str(tmp_path) in done.stdout) == (0, True)
    assert python(FEW, "count", NUMBA_CACHE_DIR=str(tmp_path)).returncode == 0


def test_nowhere_to_write_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    done = python(FEW, NUMBA_CACHE_DIR=str(tmp_path / "file"))
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: The compiled code cannot be kept in {tmp_path}")


def test_a_full_disk_is_an_error(tmp_path):
    done = python(FEW, "full", NUMBA_CACHE_DIR=str(tmp_path))
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Some compiled code did not fit")
