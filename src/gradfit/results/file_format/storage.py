"""Reading and writing model files."""

import json
import os
import re
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from gradfit.errors import DataError, GradfitError
from gradfit.results.file_format import schema
from gradfit.results.file_format.conversion import (
    decode_groups,
    decode_model,
    encode_groups,
    encode_model,
)
from gradfit.results.grouped_result import AnyResult
from gradfit.results.result import Result
from gradfit.runtime.files import expanded, replacing, stream_name

MAX_FILE_BYTES = 2 << 30
# Histories and covariances are kept only if the file is no larger, apart from its fixed effects.
LIGHT_BYTES = 256 << 20
# A level's line has this much beside its text: spaces, quotes, a comma and its end.
LINE_BYTES = 11

type PathOrFile = str | os.PathLike[str] | IO[Any]


def write_result(result: AnyResult, path: PathOrFile) -> None:
    """A file that would be too large loses its histories, and then its covariances."""
    saved = encode_model(result) if isinstance(result, Result) else encode_groups(result)
    models = [saved] if isinstance(saved, schema.Model) else [one.model for one in saved.groups]
    effect_bytes = sum(map(_effect_bytes, filter(None, models)))
    _refuse_too_large(result, effect_bytes)
    content = _json(saved)
    for lighter in _without_histories, _without_covariances:
        if len(content) <= min(LIGHT_BYTES + effect_bytes, MAX_FILE_BYTES):
            break
        if isinstance(saved, schema.Model):
            saved = lighter(saved)
        else:
            groups = [
                replace(group, model=lighter(group.model)) if group.model else group
                for group in saved.groups
            ]
            saved = replace(saved, groups=groups)
        content = _json(saved)
    _refuse_too_large(result, len(content))
    if isinstance(path, str | os.PathLike):
        with replacing(path) as draft:
            draft.write_bytes(content)
    else:
        _write_to(path, content)


def _write_to(stream: IO[Any], content: bytes) -> None:
    """Text is written as ASCII, so that the stream's encoding cannot spoil the file."""
    try:
        if hasattr(stream, "encoding"):
            stream.write(re.sub(r"[^\0-\x7f]+", lambda x: json.dumps(x[0])[1:-1], content.decode()))
        else:
            stream.write(content)
        stream.flush()
    except (OSError, ValueError) as error:
        raise GradfitError(f"{_name_of(stream)} cannot be written: {error}") from None


def _name_of(path: PathOrFile) -> str:
    return (
        str(path) if isinstance(path, str | os.PathLike) else stream_name(path) or "The open file"
    )


def read_result(file: PathOrFile) -> AnyResult:
    content = _read_bytes(file) if isinstance(file, str | os.PathLike) else _read_from(file)
    content, path = content.removeprefix(b"\xef\xbb\xbf"), _name_of(file)
    try:
        stamp = msgspec.json.decode(content, type=schema.Stamp)
        if stamp.kind not in (schema.KIND, schema.GROUPS_KIND) or stamp.format < 1:
            raise ValueError(f"its kind is not {schema.KIND!r}, or it has no format number")
        newest = schema.FORMAT if stamp.kind == schema.KIND else schema.GROUPS_FORMAT
        if stamp.format <= newest and stamp.kind == schema.KIND:
            return decode_model(msgspec.json.decode(content, type=schema.Model))
        if stamp.format <= newest:
            return decode_groups(msgspec.json.decode(content, type=schema.GroupedModel))
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is damaged or is not a gradfit model file: {error}") from None
    raise DataError(
        f"{path} is in format {stamp.format}, from a newer gradfit. This one reads up to format "
        f"{newest}: upgrade it."
    )


def _effect_bytes(model: schema.Model) -> int:
    """Return about how much of a file the levels, shares and values of the fixed effects take."""
    parts = [part for effect in model.recipe.effects for part in effect.parts]
    encoded = sum(len(values) for fit in model.fits for values in fit.effects)
    shares = (model.recipe.shares or [])[::-1]  # Those of the effects come last.
    encoded += sum(map(len, shares[: len(model.recipe.effects)]))
    encoded += sum(len(part.values) + len(part.codes or b"") for part in parts)
    lines = sum(sum(map(len, part.levels)) + LINE_BYTES * len(part.levels) for part in parts)
    return encoded * 4 // 3 + lines


def _refuse_too_large(result: AnyResult, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise GradfitError(
            f"The model would take {size >> 20:,} MB, and the limit is {MAX_FILE_BYTES >> 20:,}. "
            f"Fit fewer quantiles{' or groups' * (not isinstance(result, Result))}."
        )


def _json(saved: schema.Model | schema.GroupedModel) -> bytes:
    content = msgspec.json.encode(saved, enc_hook=lambda scalar: scalar.item())  # It is NumPy's.
    return msgspec.json.format(content, indent=1) + b"\n"


def _without_histories(model: schema.Model) -> schema.Model:
    return replace(model, fits=[replace(fit, history=None, path=None) for fit in model.fits])


def _without_covariances(model: schema.Model) -> schema.Model:
    if model.inference is None:
        return model
    fits = [replace(fit, root=None) for fit in model.inference.fits]
    return replace(model, inference=replace(model.inference, fits=fits))


def _refuse_oversized(path: PathOrFile, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise DataError(
            f"{_name_of(path)} is larger than {MAX_FILE_BYTES >> 20:,} MB, the limit for a model "
            "file."
        )


def _read_from(stream: IO[Any]) -> bytes:
    content = bytearray()
    try:
        while len(content) <= MAX_FILE_BYTES and (piece := stream.read(1 << 20)):
            content += piece.encode() if isinstance(piece, str) else piece
    except (OSError, ValueError) as error:
        raise DataError(f"{_name_of(stream)} cannot be read: {error}") from None
    _refuse_oversized(stream, len(content))
    if not content:
        raise DataError(f"{_name_of(stream)} has nothing left to read. Rewind it with seek(0).")
    return bytes(content)


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        file = expanded(path)
        _refuse_oversized(path, size := file.stat().st_size)
        with file.open("rb") as stream:
            # A pipe has no size.
            return stream.read(size or MAX_FILE_BYTES)
    except OSError as error:
        raise DataError(
            f"The model file {path} cannot be read: {error.strerror or error}."
        ) from None
