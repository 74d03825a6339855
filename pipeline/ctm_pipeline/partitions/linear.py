"""A linear model on partitions: each step of the fit adds up gradients and Hessians over them."""

from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs, Stage
from ctm_pipeline.dataset.resampling import coefficient_design
from ctm_pipeline.dataset.stored import StoredRows
from ctm_pipeline.models.cost import Cost, Work
from ctm_pipeline.models.linear import LinearKind
from ctm_pipeline.models.model import fit_in_one, fit_once, settled, store_rows
from ctm_pipeline.partitions.designs import WholeDesign, added, design_of_coefficients
from ctm_pipeline.partitions.inputs import each_imputation, stored_partitions, whole_of
from ctm_pipeline.partitions.stored import StoredPartition
from ctm_pipeline.partitions.whole import Sampled
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.stored_model import StoredModel
from ctmcore.data.rows import Training
from ctmcore.data.sample import Sample
from ctmcore.distributions.family import Family
from ctmcore.estimators.linear import TransformationModel
from ctmcore.fitting.linear import FittedLinear, inverse_information
from ctmcore.partitions.linear import LinearTerms, Sums, Tails, maximized, with_whole_support


class LinearOnPartitions(LinearKind):
    def stages(self) -> dict[str, Stage]:
        return {"plan": _fit_to_sample, "fit": self._fit}

    def unbinned(self, analysis: Analysis) -> Collection[str]:
        return analysis.data.covariates

    def cost_of_table(self, dataset: Sampled, settings: dict[str, Any]) -> Cost:
        of_sample = self.cost(len(dataset), dataset.X.shape[1], settings)
        fit = of_sample.refit * dataset.whole.rows / len(dataset)
        stages = {"plan": Work(of_sample.refit), "fit": Work(fit, dataset.whole.count)}
        return replace(of_sample, stages=stages)

    def _fit(self, inputs: Inputs, executor: RunExecutor) -> Outputs:
        """Each imputation gets a fit of its own, and Rubin's rules combine them."""
        each, start = list(each_imputation(inputs, executor)), executor.block("start")
        executor.keep(start, partial(_start, inputs, executor))
        fits = [
            inner.keep(inner.block("fit"), partial(_fitted, start, own, inner))
            for own, inner in each
        ]
        model = StoredModel(executor.block("model"), of_imputations=tuple(fits))
        executor.keep(model.block, partial(_combined, fits))
        is_converged = model.block.load().model_.is_converged
        cautions = Outputs(warnings=[] if is_converged else ["The fit did not converge."])
        cautions |= Outputs(warnings=list(inputs.dataset.design.cautions()))
        return self.described(executor, model) | cautions


def _fit_to_sample(inputs: Inputs, executor: RunExecutor) -> Outputs:
    """This fixes the terms, and gives the fit to all rows a start that is nearly right."""
    given = settled(inputs), replace(store_rows(inputs, executor), is_mixed=False)
    return Outputs(warnings=fit_once(executor, executor.block("sample-fit"), fit_in_one, *given))


def _start(inputs: Inputs, executor: RunExecutor) -> TransformationModel:
    """The fit to the sample, with the support that the whole table gives."""
    estimator = (block := executor.block("sample-fit")).load()
    if estimator.support is not None or estimator.family_.levels:
        return estimator
    partitions = [p for own in each_imputation(inputs, executor) for p in stored_partitions(*own)]

    def tails(ranges: np.ndarray) -> list[Tails]:
        return list(executor.map(_tails, partitions, estimator.family_, ranges))

    family = with_whole_support(estimator.family_, inputs.dataset.response, tails)
    return executor.workers.call(_in_family, block, replace(inputs.rows, is_mixed=False), family)


def _combined(blocks: list[Block]) -> TransformationModel:
    first, *others = (block.load() for block in blocks)
    models = [each.model_ for each in (first, *others)]
    return _with_model(first, FittedLinear.combined(models)) if others else first


def _fitted(start: Block, inputs: Inputs, executor: RunExecutor) -> TransformationModel:
    estimator, partitions = start.load(), stored_partitions(inputs, executor)
    model, sums = _maximized(executor, estimator, partitions)
    terms = LinearTerms.of(estimator)
    inverse, unbounded = inverse_information(sums.information / sums.weight, terms.n_baseline)

    summary, whole = inputs.dataset.summary, whole_of(inputs)
    given = coefficient_design(inputs.analysis, inputs.dataset)
    robust = given is not None or summary.effective_rows < summary.rows_used * (1 - 1e-12)
    covariance, degrees = inverse[terms.n_baseline :] / sums.rows, np.inf
    if robust:
        design = design_of_coefficients(inputs, executor)
        arguments = terms, model.coefficients, inverse / sums.weight, design
        moments = executor.map(_moments, partitions, *arguments)
        covariance = design.covariance(*added(moments))
        degrees = max(design.df(whole), 1) if given else np.inf
    scale = np.outer(terms.shift.scale, terms.shift.scale)
    spread = {"covariance": covariance / scale, "unbounded": unbounded, "robust": robust}
    fitted = _with_model(estimator, replace(model, **spread, degrees_of_freedom=degrees))
    fitted.effective_rows_ = summary.effective_rows
    return fitted


def _maximized(
    executor: RunExecutor, estimator: TransformationModel, partitions: list[StoredPartition]
) -> tuple[FittedLinear, Sums]:
    terms = LinearTerms.of(estimator)

    def sums_at(coef: np.ndarray) -> Sums:
        return Sums(*added(executor.map(_sums, partitions, terms, coef)))

    start = estimator.model_.coefficients
    coef, sums, is_converged = maximized(sums_at, start, terms.bounds)
    return estimator.model_.with_coefficients(coef, is_converged), sums


def _with_model(estimator: TransformationModel, model: FittedLinear) -> TransformationModel:
    fitted = copy(estimator)
    fitted.model_ = model
    return fitted


def _in_family(stored: Block, rows: StoredRows, family: Family) -> TransformationModel:
    estimator, (X, y, weights, groups) = stored.load(), rows.to_fit()
    sample = Sample.build(X, y, weights, groups, lambda _: estimator.features_).stacked
    sample = replace(sample, groups=None)
    terms = LinearTerms.of(estimator)
    return _with_model(estimator, FittedLinear.estimate(sample, family, terms.shift, terms.strata))


def _tails(stored: StoredPartition, family: Family, ranges: np.ndarray) -> Tails:
    return Tails.of(family, stored.read().training().response, ranges)


def _sums(stored: StoredPartition, terms: LinearTerms, coef: np.ndarray) -> Sums:
    return Sums(*added(terms.sums(run, coef) for run in _runs(stored.read().training(), terms)))


def _runs(rows: Training, terms: LinearTerms) -> Iterator[Training]:
    present = np.flatnonzero(rows.weights) if rows.weights is not None else np.arange(len(rows.X))
    size = terms.rows_at_once
    return (rows.take(present[start : start + size]) for start in range(0, len(present), size))


def _moments(
    stored: StoredPartition,
    terms: LinearTerms,
    coef: np.ndarray,
    inverse: np.ndarray,
    design: WholeDesign,
) -> tuple[np.ndarray, ...]:
    runs = design.runs(stored.read(), terms.rows_at_once)
    parts = (design.moments(run, terms.scores(run.training(), coef) @ inverse) for run in runs)
    return added(parts)
