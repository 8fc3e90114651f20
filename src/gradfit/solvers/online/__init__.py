"""Fit rows that arrive in chunks, in fixed memory. The learning rate picks the method."""

from gradfit.options import Options
from gradfit.solvers.online.base import Chunk, Stream
from gradfit.solvers.online.epochs import EpochStream
from gradfit.solvers.online.renewable import RenewableStream
from gradfit.solvers.online.squared import SquaredStream

__all__ = ["Chunk", "Stream", "new_stream"]


def new_stream(options: Options) -> Stream:
    if options.learning_rate != "auto":
        return EpochStream(options)
    squared = options.quantile is None and options.loss == "squared"
    return (SquaredStream if squared else RenewableStream)(options)
