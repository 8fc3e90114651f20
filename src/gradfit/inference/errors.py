"""An old name, until api/fit.py has switched."""

from typing import Any

from gradfit.inference import infer as new


def infer(rows: Any, fitted: Any, spec: Any, _: Any, names: Any, null_losses: Any) -> Any:
    return new.infer(rows, fitted, spec, names, null_losses)
