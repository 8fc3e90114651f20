"""Between the live types and the schema. Each `encode` stands beside its `decode`.

msgspec copies the plain records, whose fields have the names of the file's keys. If such a field is
renamed, write that record's conversion out here.
"""

import msgspec

from gradfit.design.prepared import Account
from gradfit.inference.records import Calibration, FitErrors, Inference, Margins
from gradfit.inference.scores import Score
from gradfit.results.file_format import schema
from gradfit.results.file_format.checks import check_groups, check_model
from gradfit.results.file_format.recipes import (
    decode_conventions,
    decode_recipe,
    encode_conventions,
    encode_recipe,
)
from gradfit.results.result import (
    GroupsRecord,
    Record,
    SavedCoverage,
    SavedFit,
    SavedGroup,
    SavedPenalty,
)


def encode_model(record: Record) -> schema.Model:
    return schema.Model(
        kind=schema.KIND,
        format=schema.FORMAT,
        gradfit_version=record.gradfit_version,
        target=record.target,
        loss=record.loss,
        solver=record.solver,
        terms=record.terms,
        redundant=record.redundant,
        fits=[_copied(fit, schema.Fit) for fit in record.fits],
        scores=[_copied(score, schema.Score) for score in record.scores],
        data=_encode_account(record.data),
        recipe=encode_recipe(record.recipe),
        inference=_encode_inference(record.inference) if record.inference else None,
        calibration=_encode_calibration(record.calibration) if record.calibration else None,
        penalty=_copied(record.penalty, schema.Penalty) if record.penalty else None,
        unidentified=record.unidentified,
        coverage=_copied(record.coverage, schema.Coverage) if record.coverage else None,
    )


def decode_model(saved: schema.Model) -> Record:
    recipe = decode_recipe(saved.recipe, len(saved.terms))
    check_model(saved)
    return Record(
        gradfit_version=saved.gradfit_version,
        target=saved.target,
        loss=saved.loss,
        solver=saved.solver,
        terms=saved.terms,
        redundant=saved.redundant,
        fits=[_copied(fit, SavedFit) for fit in saved.fits],
        scores=[_copied(score, Score) for score in saved.scores],
        data=_decode_account(saved.data, saved.calibration),
        recipe=recipe,
        inference=_decode_inference(saved.inference) if saved.inference else None,
        calibration=_decode_calibration(saved.calibration) if saved.calibration else None,
        penalty=_copied(saved.penalty, SavedPenalty) if saved.penalty else None,
        unidentified=saved.unidentified,
        coverage=_copied(saved.coverage, SavedCoverage) if saved.coverage else None,
    )


def encode_groups(record: GroupsRecord) -> schema.GroupedModel:
    return schema.GroupedModel(
        kind=schema.GROUPS_KIND,
        format=schema.GROUPS_FORMAT,
        gradfit_version=record.gradfit_version,
        by=record.by,
        source=record.source,
        rows_ungrouped=record.rows_ungrouped,
        notes=record.notes,
        groups=[
            schema.Group(
                group.label, encode_model(group.model) if group.model else None, group.failure
            )
            for group in record.groups
        ],
        skipped=record.skipped,
        conventions=encode_conventions(record.conventions),
    )


def decode_groups(saved: schema.GroupedModel) -> GroupsRecord:
    check_groups(saved)
    groups = []
    for k, group in enumerate(saved.groups):
        try:
            model = decode_model(group.model) if group.model else None
        except ValueError as error:
            raise ValueError(str(error).replace("`$", f"`$.groups[{k}].model")) from None
        groups.append(SavedGroup(group.label, model, group.failure))
    return GroupsRecord(
        gradfit_version=saved.gradfit_version,
        by=saved.by,
        source=saved.source,
        rows_ungrouped=saved.rows_ungrouped,
        notes=saved.notes,
        groups=groups,
        skipped=saved.skipped,
        conventions=decode_conventions(saved.conventions),
    )


def _encode_account(account: Account) -> schema.Account:
    return schema.Account(
        account.source,
        account.rows,
        account.rows_held_out,
        account.rows_dropped,
        account.missing,
        account.left_out,
        account.weights,
        account.notes,
        account.rows_calibration,
        account.skipped,
    )


def _decode_account(saved: schema.Account, calibration: schema.Calibration | None) -> Account:
    return Account(
        source=saved.source,
        rows=saved.rows,
        rows_held_out=saved.rows_held_out,
        rows_dropped=saved.rows_dropped,
        missing=saved.missing,
        left_out=saved.left_out,
        weights=saved.weights,
        notes=saved.notes,
        # Formats 1 and 2 leave these rows out of the account.
        rows_calibration=calibration.rows if calibration else 0,
        skipped=saved.skipped,
    )


def _encode_inference(inference: Inference) -> schema.Inference:
    return schema.Inference(
        inference.se,
        inference.method,
        inference.df,
        inference.clusters,
        inference.samples,
        inference.variance,
        inference.correlation,
        inference.least_squares,
        [schema.FitErrors(fit.std_error, fit.root, fit.r2, fit.notes) for fit in inference.fits],
    )


def _decode_inference(saved: schema.Inference) -> Inference:
    return Inference(
        se=saved.se,
        method=saved.method,
        df=saved.df,
        clusters=saved.clusters,
        samples=saved.samples,
        variance=saved.variance,
        correlation=saved.correlation,
        least_squares=saved.least_squares,
        fits=[FitErrors(fit.std_error, fit.root, fit.r2, fit.notes) for fit in saved.fits],
    )


def _encode_calibration(calibration: Calibration) -> schema.Calibration:
    margins = [schema.Margins(pair.low, pair.high, pair.scores) for pair in calibration.margins]
    return schema.Calibration(calibration.rows, calibration.ranks, margins)


def _decode_calibration(saved: schema.Calibration) -> Calibration:
    margins = [Margins(pair.low, pair.high, pair.scores) for pair in saved.margins]
    return Calibration(saved.rows, saved.ranks, margins)


def _copied[T](record: object, kind: type[T]) -> T:
    return msgspec.convert(record, kind, from_attributes=True)
