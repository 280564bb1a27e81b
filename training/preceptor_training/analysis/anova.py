"""Compares groups on one outcome, by one-way ANOVA or ANCOVA with pairwise contrasts.

Least squares fits y = mean[group] + slope * (x - mean(x)) + error to the units, which are students or class
means, and an F test asks whether the groups' means are equal. The contrasts' p values are corrected as in
Holm (1979), and their effect size is the g of Hedges (1981).
"""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field
from scipy import special, stats
from statsmodels.regression.linear_model import OLS, RegressionResults
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.oneway import anova_oneway, confint_noncentrality

ALPHA = 0.05
LARGEST_NONCENTRALITY = 5000  # the search for an interval stops at twice this


class Group(BaseModel):
    """One group's descriptive statistics, with the 95% interval of its mean."""

    n: int = Field(description="Units: students, or classes where those were randomised")
    students: int
    mean: float | None = None
    sd: float | None = None
    se: float | None = None
    low: float | None = None
    high: float | None = None
    adjusted_mean: float | None = Field(None, description="At the covariate's overall mean")


class Check(BaseModel):
    """A further test, of an assumption or under other assumptions."""

    test: str
    statistic: float
    df: float
    df_error: float | None = None
    p: float


class PairwiseContrast(BaseModel):
    """The difference between two groups, with 95% intervals."""

    first: str
    second: str
    difference: float = Field(description="First less second, adjusted for the covariate if there is one")
    low: float
    high: float
    t: float
    df: int
    p: float
    p_holm: float = Field(1, description="Corrected for all the pairs")
    g: float = Field(description="Hedges' g: the difference in pooled standard deviations of students")
    g_low: float
    g_high: float


class Anova(BaseModel):
    """One outcome's comparison of the groups. The test's fields are None where the data allow no test."""

    outcome: str
    covariate: str | None = None
    groups: dict[str, Group]
    test: str | None = None
    f: float | None = None
    df: tuple[int, int] | None = None
    p: float | None = None
    eta_squared: float | None = Field(None, description="Partial, in an ANCOVA")
    eta_squared_low: float | None = None
    eta_squared_high: float | None = None
    contrasts: list[PairwiseContrast] = []
    checks: list[Check] = []
    untested: str | None = Field(None, description="Why there is no test")

    @property
    def rests_on_equal_spreads(self) -> bool:
        """Whether the ANOVA finds a difference that Welch's test does not."""
        checks = {check.test: check.p for check in self.checks}
        anova = checks.get("ANOVA", self.p)
        return anova is not None and anova < ALPHA <= checks.get("Welch's ANOVA", 0)


def compare(students: pd.DataFrame, names: list[str], outcome: str, covariate: str | None = None) -> Anova:
    """`students` has the columns group, unit and y, and x for a covariate. Incomplete rows are left out."""
    students = students.dropna()
    units = students.groupby(["group", "unit"]).mean().reset_index()
    if "x" not in units or units["x"].nunique() < 2:
        units, covariate = units.drop(columns="x", errors="ignore"), None
    groups = {name: _describe(units["y"][units["group"] == name], students, name) for name in names}
    result = Anova(outcome=outcome, covariate=covariate, groups=groups)
    present = [name for name in names if groups[name].n]
    fit = _fit(units, present) if len(present) > 1 else "fewer than two groups have values"
    if isinstance(fit, str):
        return result.model_copy(update={"untested": fit})

    if covariate:
        for name, mean in zip(present, fit.params, strict=False):
            groups[name].adjusted_mean = float(mean)
    whole = _between_groups(fit, len(present), "ANCOVA" if covariate else "ANOVA")
    result.test, result.f, result.p = whole.test, whole.statistic, whole.p
    result.df = between, within = len(present) - 1, int(fit.df_resid)
    result.eta_squared = between * result.f / (between * result.f + within)
    if between * result.f < LARGEST_NONCENTRALITY:
        ends = confint_noncentrality(max(result.f, 1e-9), result.df, ALPHA).round(12)
        low, high = (ends / (ends + between + within + 1)).tolist()
        # An F near 0 gives an upper limit of 0, which would claim certainty, so none is reported.
        result.eta_squared_low, result.eta_squared_high = low, high if high >= result.eta_squared else None
    result.contrasts = _contrasts(units, students, present)
    result.checks = _checks(units, present, fit)
    return result


def _describe(values: pd.Series, students: pd.DataFrame, name: str) -> Group:
    group = Group(n=len(values), students=int((students["group"] == name).sum()))
    if len(values):
        group.mean = mean = float(values.mean())
    if len(values) > 1:
        group.sd, group.se = float(values.std()), float(values.sem())
        margin = float(stats.t.isf(ALPHA / 2, len(values) - 1)) * group.se
        group.low, group.high = mean - margin, mean + margin
    return group


def _fit(units: pd.DataFrame, names: list[str]) -> RegressionResults | str:
    """Fit a mean for each group and one slope for the covariate, or say why nothing can be tested."""
    design = (units[["group"]].to_numpy() == np.array(names, dtype=object)).astype(float)
    if "x" in units:
        if units.groupby("group")["x"].nunique().max() == 1:
            return "the covariate does not vary within any group, so it cannot be told from the group"
        design = np.column_stack([design, (units["x"] - units["x"].mean()) / units["x"].std()])
    if len(units) <= design.shape[1]:
        return "there are too few units to measure the spread within groups"
    fit = OLS(units["y"].to_numpy(), design).fit()
    if fit.ssr <= 1e-24 * (units["y"] ** 2).sum():
        return "the outcome does not vary within groups" + (", beyond the covariate" if "x" in units else "")
    return fit


def _between_groups(fit: RegressionResults, groups: int, name: str) -> Check:
    test = fit.f_test(np.diff(np.eye(groups, len(fit.params)), axis=0))
    return Check(test=name, statistic=test.fvalue, df=test.df_num, df_error=test.df_denom, p=test.pvalue)


def _contrasts(units: pd.DataFrame, students: pd.DataFrame, names: list[str]) -> list[PairwiseContrast]:
    """Each pair is fitted alone, so that a third group's spread cannot hide or feign a difference."""
    contrasts = []
    for first, second in combinations(names, 2):
        pair = [first, second]
        fit = _fit(units[units["group"].isin(pair)], pair)
        if isinstance(fit, str):
            continue
        test = fit.t_test(np.array([1, -1, 0])[: len(fit.params)])
        difference, error, (low, high) = test.effect.item(), test.sd.item(), test.conf_int(ALPHA)[0]
        scores = students[students["group"].isin(pair)].groupby("group")["y"]
        freedom = scores.size().sum() - 2
        pooled = np.sqrt((scores.var(ddof=0) * scores.size()).sum() / freedom)
        to_g = (1 - 3 / (4 * freedom - 1)) * error / pooled  # from t, with Hedges' correction
        ends = special.nctdtrinc(fit.df_resid, [1 - ALPHA / 2, ALPHA / 2], difference / error)
        contrasts.append(
            PairwiseContrast(
                first=first,
                second=second,
                difference=difference,
                low=low,
                high=high,
                t=difference / error,
                df=int(fit.df_resid),
                p=test.pvalue.item(),
                g=to_g * difference / error,
                g_low=to_g * ends[0],
                g_high=to_g * ends[1],
            )
        )
    corrected = multipletests([c.p for c in contrasts], method="holm")[1] if contrasts else []
    for contrast, p in zip(contrasts, corrected, strict=True):
        contrast.p_holm = float(p)
    return contrasts


def _checks(units: pd.DataFrame, names: list[str], fit: RegressionResults) -> list[Check]:
    """Test the groups under weaker assumptions, and test whether they share the covariate's slope."""
    samples = [units["y"][units["group"] == name].to_numpy() for name in names]
    checks = []
    with warnings.catch_warnings(action="ignore"):  # what a degenerate sample spoils is dropped below
        if "x" in units:
            plain = _fit(units.drop(columns="x"), names)
            checks += [] if isinstance(plain, str) else [_between_groups(plain, len(names), "ANOVA")]
            means, slope = np.hsplit(fit.model.exog, [len(names)])
            apart = OLS(fit.model.endog, np.hstack([means, means * slope])).fit()
            f, p, df = apart.compare_f_test(fit)
            checks.append(Check(test="Equal slopes", statistic=f, df=df, df_error=apart.df_resid, p=p))
        welch, ranks = anova_oneway(samples, use_var="unequal"), stats.kruskal(*samples)
    between = len(names) - 1
    f, df_error = welch.statistic, welch.df_denom
    checks.append(Check(test="Welch's ANOVA", statistic=f, df=between, df_error=df_error, p=welch.pvalue))
    checks.append(Check(test="Kruskal-Wallis", statistic=ranks.statistic, df=between, p=ranks.pvalue))
    return [check for check in checks if np.isfinite([check.statistic, check.p]).all()]
