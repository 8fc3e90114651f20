"""`gradfit.load`: from a file to the kind of model that it holds."""

import os
from typing import IO, Any

from gradfit.api.grouped_model import GroupedModel
from gradfit.api.model import Model
from gradfit.results.file_format.storage import read_result
from gradfit.results.result import Result


def load(path: str | os.PathLike[str] | IO[Any]) -> Model | GroupedModel:
    """Read a model that `save` wrote, from a path or an open file. No code in it is ever run."""
    result = read_result(path)
    return Model(result) if isinstance(result, Result) else GroupedModel(result)
