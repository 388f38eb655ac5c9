"""The regression on all rows, which orders the candidate columns and counts them.

The gates' training proposes about a hundred candidates. This package fits one ridge regression on them. It adds up
``XᵀX``, ``Xᵀy`` and ``yᵀy`` in one pass over the rows, and reads the order, the count and any budget from those sums.

The modules, in the order in which a fit uses them:

- ``prescreening`` draws a sample of the rows, and fits the columns in ``keep``.
- ``model`` holds the two main steps, ``fit_regression`` and ``eliminate``. Start reading there.
- ``candidates`` chooses the regression's terms. It fits a ``pilot`` on the splines of ``terms``, and searches the
  ``residual`` for interactions of four types: ``products``, ``cells``, ``ratios`` and ``smooths``.
- ``screen`` admits further columns, whose effects only show on all rows.
- ``sums`` adds up the sums, and ``ridge`` solves the regression from them.
- ``elimination`` orders the gates, by backward elimination or forward selection. ``exchange`` mends that order where
  a given count would cut through a pair.
- ``count`` chooses how many columns to keep.
- ``trends`` moves back those that only trend with the target, and ``spread`` moves up those that change its spread.
- ``cap`` keeps correlated gates apart, and ``review`` compares with a set that is in use.
- ``costs`` and ``budget_search`` select within a budget.

A *term* is one predictor of the regression. A *gate* stands for a column or a feature group, and a *slot* is a gate's
position among the regression's gates. An *output* is one dimension of the encoded target. Improvements of the squared
error are often given in units of the noise variance, where they compare with a χ² statistic.
"""
