"""An old name, until api/fit.py has switched."""

from typing import Any

from gradfit.inference import look_ahead


def looking_ahead(rows: Any, spec: Any, _: Any) -> Any:
    return look_ahead.looking_ahead(rows, spec)
