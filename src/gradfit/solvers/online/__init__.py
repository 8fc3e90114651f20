"""Fit rows that arrive in chunks, in fixed memory. The learning rate and the loss pick a method."""

from gradfit.losses.families import SQUARED
from gradfit.options import Method, Spec
from gradfit.solvers.online.epochs import EpochStream
from gradfit.solvers.online.renewable import RenewableStream
from gradfit.solvers.online.squared import SquaredStream
from gradfit.solvers.online.stream import Stream

__all__ = ["Stream", "new_stream"]


def new_stream(spec: Spec) -> Stream:
    if spec.method is Method.TEXTBOOK:
        return EpochStream(spec)
    return (SquaredStream if spec.model.family is SQUARED else RenewableStream)(spec)
