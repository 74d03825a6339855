"""Boosted conditional transformation models: their terms, and fitting as pure blocks."""

from ctmcore.boosting.model import BoostedModel
from ctmcore.boosting.plan import BoostingPlan
from ctmcore.boosting.terms import Factor, Graph, Linear, Product, Spline, Term

__all__ = ["BoostedModel", "BoostingPlan", "Factor", "Graph", "Linear", "Product", "Spline", "Term"]
