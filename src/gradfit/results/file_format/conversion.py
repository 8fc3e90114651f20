"""Between the live types and the schema. Each `encode` stands beside its `decode`.

Scores, accounts, penalties and coverages are copied field by field, since users see the same names
on both sides.
"""

import math

import numpy as np
from msgspec.structs import asdict, replace

from gradfit.design.account import Account
from gradfit.design.terms.recipe import Recipe
from gradfit.design.training_rows import RowChoices
from gradfit.history import Checkpoints, Epoch, History
from gradfit.inference.confidence import ConfidenceCurve
from gradfit.inference.records import Calibration, FitErrors, Inference, Margins
from gradfit.inference.scores import Score
from gradfit.losses.function import LossFunction
from gradfit.results.column_sizes import ColumnSizes
from gradfit.results.coverage import Coverage
from gradfit.results.file_format import schema
from gradfit.results.file_format.checks import (
    check_curves,
    check_groups,
    check_model,
    cluster_counts,
)
from gradfit.results.file_format.first_stage import decode_first_stage, encode_first_stage
from gradfit.results.file_format.nulls import with_nulls
from gradfit.results.file_format.recipes import (
    decode_conventions,
    decode_recipe,
    encode_conventions,
    encode_recipe,
)
from gradfit.results.grouped_result import GroupedResult
from gradfit.results.result import PenaltySettings, Result, Retransformation, Spread
from gradfit.runtime.arrays import Floats
from gradfit.smooths import SmoothFit
from gradfit.solvers.fit import Fit, PenaltyPath


def encode_model(result: Result) -> schema.Model:
    return schema.Model(
        kind=schema.KIND,
        format=schema.FORMAT,
        gradfit_version=result.version,
        target=result.target,
        loss=result.loss,
        solver=result.solver,
        terms=result.terms,
        redundant=result.redundant,
        fits=[_encode_fit(fit) for fit in result.fits],
        scores=[schema.Score(**vars(score)) for score in result.scores],
        data=schema.Account(**vars(result.data)),
        recipe=encode_recipe(result.recipe),
        inference=_encode_inference(result.inference) if result.inference else None,
        calibration=_encode_calibration(result.calibration) if result.calibration else None,
        penalty=schema.Penalty(**vars(result.penalty)) if result.penalty else None,
        unidentified=result.unidentified,
        coverage=schema.Coverage(**vars(result.coverage)) if result.coverage else None,
        retransformation=schema.Retransformation(**vars(result.retransformation)),
        spread=_encode_spread(result.spread) if result.spread else None,
        row_choices=schema.RowChoices(**vars(result.row_choices)) if result.row_choices else None,
        averages={
            name: schema.Average(places.tolist(), _encode_matrix(values))
            for name, (places, values) in result.averages.items()
        },
        column_sizes=_encode_sizes(result.column_sizes),
        labels=dict(result.labels),
    )


def decode_model(saved: schema.Model) -> Result:
    recipe = decode_recipe(saved.recipe, len(saved.terms))
    check_model(saved, [effect.count for effect in recipe.effects])
    check_curves(saved, recipe)
    # Formats 1 and 2 leave the calibration rows out of the account.
    account = replace(
        saved.data, rows_calibration=saved.calibration.rows if saved.calibration else 0
    )
    return Result(
        version=saved.gradfit_version,
        target=saved.target,
        loss=saved.loss,
        solver=saved.solver,
        terms=saved.terms,
        redundant=saved.redundant,
        unidentified=saved.unidentified,
        fits=[_decode_fit(fit, saved.loss, saved.terms) for fit in saved.fits],
        scores=[Score(**asdict(score)) for score in saved.scores],
        data=Account(**asdict(account)),
        recipe=recipe,
        inference=_decode_inference(saved.inference, recipe) if saved.inference else None,
        calibration=_decode_calibration(saved.calibration) if saved.calibration else None,
        coverage=Coverage(**asdict(saved.coverage)) if saved.coverage else None,
        penalty=PenaltySettings(**asdict(saved.penalty)) if saved.penalty else None,
        retransformation=Retransformation(**asdict(saved.retransformation)),
        spread=_decode_spread(saved.spread) if saved.spread else None,
        row_choices=RowChoices(**asdict(saved.row_choices)) if saved.row_choices else None,
        averages={
            name: (np.array(one.places, np.int64), np.frombuffer(one.values, "<f8"))
            for name, one in saved.averages.items()
        },
        column_sizes=_decode_sizes(saved.column_sizes, len(saved.terms)),
        labels=saved.labels,
    )


def encode_groups(grouped: GroupedResult) -> schema.GroupedModel:
    models = {k: encode_model(result) for k, result in grouped.results.items()}
    return schema.GroupedModel(
        kind=schema.GROUPS_KIND,
        format=schema.GROUPS_FORMAT,
        gradfit_version=grouped.version,
        by=grouped.by,
        source=grouped.source,
        rows_ungrouped=grouped.rows_ungrouped,
        notes=grouped.notes,
        groups=[
            schema.Group(list(label), models.get(k), grouped.failures.get(k))
            for k, label in enumerate(grouped.labels)
        ],
        skipped=grouped.skipped,
        conventions=encode_conventions(grouped.conventions),
    )


def decode_groups(saved: schema.GroupedModel) -> GroupedResult:
    check_groups(saved)
    results, failures = {}, {}
    for k, group in enumerate(saved.groups):
        if group.model is None:
            failures[k] = group.failure or ""
            continue
        try:
            results[k] = decode_model(group.model)
        except ValueError as error:
            raise ValueError(str(error).replace("`$", f"`$.groups[{k}].model")) from None
    return GroupedResult(
        version=saved.gradfit_version,
        by=saved.by,
        labels=[tuple(group.label) for group in saved.groups],
        results=results,
        failures=failures,
        source=saved.source,
        rows_ungrouped=saved.rows_ungrouped,
        skipped=saved.skipped,
        notes=saved.notes,
        conventions=decode_conventions(saved.conventions),
    )


def _encode_fit(fit: Fit) -> schema.Fit:
    return schema.Fit(
        quantile=fit.quantile,
        intercept=fit.intercept,
        coef=fit.coef.tolist(),
        loss=fit.loss,
        gap=fit.gap if math.isfinite(fit.gap) else None,
        converged=bool(fit.converged),
        n_iter=fit.n_iter,
        width=float(fit.criterion.width) or None,
        history=_encode_history(fit.history),
        alpha=fit.alpha,
        penalty=fit.penalty,
        path=_encode_path(fit.path) if fit.path else None,
        effects=list(map(_encode_matrix, fit.effects)),
        smooths=list(map(_encode_smooth, fit.smooths)),
        bandwidth=fit.bandwidth,
        is_unique=fit.is_unique,
    )


def _decode_fit(saved: schema.Fit, loss: str, terms: list[str]) -> Fit:
    coef = np.array(saved.coef, np.float64)
    return Fit(
        quantile=saved.quantile,
        criterion=_decode_loss(loss, saved),
        intercept=saved.intercept,
        coef=coef,
        loss=saved.loss,
        gap=math.inf if saved.gap is None else saved.gap,
        converged=saved.converged,
        n_iter=saved.n_iter,
        history=_decode_history(saved.history, terms)
        if saved.history
        else History.unrecorded(saved.loss, saved.intercept, coef, terms),
        alpha=saved.alpha,
        penalty=saved.penalty,
        path=_decode_path(saved.path, saved.alpha, terms) if saved.path else None,
        effects=tuple(np.frombuffer(values, "<f8") for values in saved.effects),
        smooths=tuple(map(_decode_smooth, saved.smooths)),
        bandwidth=saved.bandwidth,
        is_unique=saved.is_unique,
    )


def _encode_smooth(smooth: SmoothFit) -> schema.SmoothFit:
    errors = None if smooth.std_errors is None else _encode_matrix(smooth.std_errors)
    return schema.SmoothFit(smooth.df, smooth.mean, smooth.deviation, errors)


def _decode_smooth(saved: schema.SmoothFit) -> SmoothFit:
    errors = None if saved.std_errors is None else np.frombuffer(saved.std_errors, "<f8")
    return SmoothFit(saved.df, saved.mean, saved.deviation, errors)


def _encode_spread(spread: Spread) -> schema.Spread:
    return schema.Spread(_encode_matrix(spread.shares), spread.deviations.tolist())


def _decode_spread(saved: schema.Spread) -> Spread:
    return Spread(np.frombuffer(saved.shares, "<f8"), np.array(saved.deviations, np.float64))


def _decode_loss(name: str, saved: schema.Fit) -> LossFunction:
    try:
        return LossFunction.named(name, saved.quantile, saved.width or 0.0)
    except KeyError:
        raise ValueError(f"Invalid enum value {name!r} - at `$.loss`") from None


def _encode_history(history: History) -> schema.History | None:
    if math.isnan(history[0].seconds):  # Only `History.unrecorded` has no time.
        return None
    first = history.first_epoch
    return schema.History(
        loss=history.loss.tolist(),
        validation_loss=with_nulls(history.validation_loss),
        step=with_nulls(history.step),
        seconds=history.seconds.tolist(),
        planes=history.planes.tolist(),
        start=history.start.tolist(),
        updates=history.updates.tolist(),
        start_loss=history.start_loss if math.isfinite(history.start_loss) else None,
        first_epoch=first
        and schema.Checkpoints(first.epoch.tolist(), with_nulls(first.loss), first.planes.tolist()),
    )


def _decode_history(saved: schema.History, terms: list[str]) -> History:
    columns = np.array([saved.loss, saved.validation_loss, saved.step, saved.seconds], np.float64)
    epochs = [
        Epoch._make([k, *values, beta[0], np.array(beta[1:])])
        for k, (values, beta) in enumerate(zip(columns.T.tolist(), saved.planes, strict=True), 1)
    ]
    updates = np.array(saved.updates).reshape(-1, len(saved.start))
    start_loss = math.nan if saved.start_loss is None else saved.start_loss
    history = History(epochs, np.array(saved.start), updates, terms, start_loss)
    if first := saved.first_epoch:
        planes = np.array(first.planes).reshape(-1, len(saved.start))
        history.first_epoch = Checkpoints(
            np.array(first.epoch), np.array(first.loss, np.float64), planes
        )
    return history


def _encode_path(path: PenaltyPath) -> schema.Path:
    means, errors = np.array([path.validation_losses, path.validation_errors]).tolist()
    return schema.Path(
        alphas=path.alphas.tolist(),
        losses=path.losses.tolist(),
        gaps=with_nulls(path.gaps),
        validation_losses=means,
        validation_errors=errors,
        planes=_encode_matrix(np.column_stack([path.intercepts, path.coefs])),
    )


def _decode_path(saved: schema.Path, alpha: float, terms: list[str]) -> PenaltyPath:
    betas = _decode_matrix(saved.planes, len(saved.alphas))
    return PenaltyPath(
        alphas=np.array(saved.alphas),
        coefs=betas[:, 1:],
        intercepts=betas[:, 0],
        losses=np.array(saved.losses),
        gaps=np.array(saved.gaps, np.float64),
        validation_losses=np.array(saved.validation_losses),
        validation_errors=np.array(saved.validation_errors),
        alpha=alpha,
        terms=terms,
    )


def _encode_inference(inference: Inference) -> schema.Inference:
    correlation, least_squares = inference.correlation, inference.least_squares
    return schema.Inference(
        se=inference.se,
        method=inference.method,
        df=inference.df,
        clusters=list(inference.clusters),
        samples=inference.samples,
        variance=inference.variance,
        correlation=None if correlation is None else _encode_matrix(correlation),
        least_squares=None if least_squares is None else least_squares.tolist(),
        fits=[_encode_errors(errors) for errors in inference.fits],
        cluster_names=list(inference.cluster_names),
        singletons=inference.singletons,
        residual_df=inference.residual_df,
        first_stage=encode_first_stage(inference.first_stage),
    )


def _decode_inference(saved: schema.Inference, recipe: Recipe) -> Inference:
    correlation, least_squares = saved.correlation, saved.least_squares
    return Inference(
        se=saved.se,
        method=saved.method,
        df=saved.df,
        clusters=tuple(cluster_counts(saved)),
        samples=saved.samples,
        variance=saved.variance,
        correlation=None if correlation is None else _decode_matrix(correlation, len(saved.fits)),
        least_squares=np.array(least_squares) if least_squares else None,
        fits=[_decode_errors(errors) for errors in saved.fits],
        cluster_names=tuple(saved.cluster_names),
        singletons=saved.singletons,
        residual_df=saved.residual_df,
        first_stage=decode_first_stage(saved.first_stage, recipe),
    )


def _encode_errors(errors: FitErrors) -> schema.FitErrors:
    root, rows = None, None
    if errors.root is not None and errors.root.size:
        used = np.flatnonzero(errors.root.any(axis=1))
        rows = used.tolist() if 0 < 2 * len(used) < len(errors.root) else None
        root = _encode_matrix(errors.root if rows is None else errors.root[rows])
    std_error = with_nulls(errors.std_error)
    curves = [_encode_confidence(curve) if curve else None for curve in errors.confidence]
    return schema.FitErrors(
        std_error,
        root,
        errors.r2,
        errors.notes,
        errors.within_r2,
        rows,
        curves,
        errors.method,
        dict(errors.noted_terms),
    )


def _decode_errors(saved: schema.FitErrors) -> FitErrors:
    rows, width = saved.root_rows, len(saved.std_error)
    root = None if saved.root is None else _decode_matrix(saved.root, len(rows) if rows else width)
    if root is not None and rows:
        root, some = np.zeros((width, root.shape[1])), root
        root[rows] = some
    std_error = np.array(saved.std_error, np.float64)
    curves = tuple(_decode_confidence(curve) if curve else None for curve in saved.confidence)
    return FitErrors(
        std_error,
        root,
        saved.r2,
        saved.notes,
        saved.within_r2,
        curves,
        saved.method,
        saved.noted_terms,
    )


def _encode_confidence(curve: ConfidenceCurve) -> schema.ConfidenceCurve:
    points = np.array([curve.values, curve.statistics])
    return schema.ConfidenceCurve(_encode_matrix(points), curve.df)


def _decode_confidence(saved: schema.ConfidenceCurve) -> ConfidenceCurve:
    values, statistics = _decode_matrix(saved.points, 2)
    return ConfidenceCurve(values, statistics, saved.df)


def _encode_sizes(sizes: ColumnSizes | None) -> bytes | None:
    return _encode_matrix(np.array([sizes.centres, sizes.deviations])) if sizes else None


def _decode_sizes(saved: bytes | None, width: int) -> ColumnSizes | None:
    if saved is None:
        return None
    return ColumnSizes(*np.frombuffer(saved, "<f8").reshape(2, width))


def _encode_calibration(calibration: Calibration) -> schema.Calibration:
    margins = [schema.Margins(m.low, m.high, m.scores.tolist()) for m in calibration.margins]
    ranks = calibration.ranks.tolist()
    return schema.Calibration(calibration.rows, ranks, margins, calibration.is_scaled)


def _decode_calibration(saved: schema.Calibration) -> Calibration:
    margins = [Margins(m.low, m.high, np.array(m.scores)) for m in saved.margins]
    return Calibration(saved.rows, np.array(saved.ranks), margins, saved.is_scaled)


def _encode_matrix(matrix: Floats) -> bytes:
    return matrix.astype("<f8", copy=False).tobytes()


def _decode_matrix(content: bytes, rows: int) -> Floats:
    return np.frombuffer(content, "<f8").reshape(rows, -1)
