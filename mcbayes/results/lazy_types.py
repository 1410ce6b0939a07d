"""Aliases for types that are slow to import. They are evaluated lazily, so `inspect.signature` does not need them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib import figure

    from mcbayes.distributions import closed_form
    from mcbayes.model import model, parameter
    from mcbayes.results import joint_region, marginal, parameter_summary, tables

type DataFrame = pd.DataFrame
type Series = pd.Series
type Figure = figure.Figure
type ClosedForm = closed_form.ClosedForm
type Model = model.Model
type Derived = parameter.Derived
type JointRegion = joint_region.JointRegion
type Marginal = marginal.Marginal
type RegionKind = parameter_summary.RegionKind
type SummaryTable = tables.SummaryTable
