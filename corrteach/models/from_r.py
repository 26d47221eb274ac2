"""What to tell someone who writes an argument or a family of R's: its name here, or where to go for it."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from corrteach.arguments import choose, nearest_first
from corrteach.errors import InputError
from corrteach.solvers.families import FAMILIES

Fitting = TypeVar("Fitting", bound=Callable[..., Any])

# Names are in lower case, with no dots or underscores.
ARGUMENTS = {
    "ziformula zi zeros": 'Extra zeros are zeros="~ x", in glm and glmm.',
    "dispformula dispersion": 'dispersion="~ x" is in gls and lmm; for other families, use glmmTMB in R.',
    "correlation": "ar1 and spatial go in correlation= of gls, lmm and glmm; a tree in pgls, or in cov=.",
    "weights": "lm, glm, lmm and glmm take weights=; pgls takes se=, and meta vi=.",
    "se sei measurementerror mev": "Known standard errors are se= in pgls; meta takes their squares, vi=.",
    "family link": "Families and links are for glm, glmm and pglmm; for a 0 or 1 on a tree, use plog.",
    "random": "Random terms go in the formula of lmm, glmm or meta, as in y ~ x + (1|group).",
    "offset": "Write it in the formula: + offset(log(effort)).",
    "mods": "Write the moderators in the formula: y ~ x.",
    "subset": 'Choose the rows first, as in data.query("year > 2000").',
    "naaction": "Rows with a missing value are always dropped, and counted in the printed fit.",
    "contrasts": "Factors have treatment contrasts; anova, means and contrasts do not depend on the coding.",
    "control start optimizer": "The search needs no tuning; see fit.health for how it ended.",
    "nagq": "glmm uses the Laplace approximation. For quadrature, use lme4 or GLMMadaptive in R.",
    "reml method": "lmm, gls, pgls, pglmm and meta take reml=; for a GLMM by REML, use glmmTMB in R.",
    "phy tree pedigree ginverse covranef cov r": 'pgls takes tree=; mixed models take cov={"species": tree}.',
    "lambda": 'To hold λ fixed, use pgls(formula, data, tree.transform_lambda(0.5), model="BM").',
    "boot": "Fit first, then call bootstrap(fit).",
    "prior priors bayes": "Fit first, then call posterior(fit); for other Bayesian models, use brms in R.",
    "test": "Fit first, then call anova(fit).",
}
OTHER_FAMILIES = {
    "nb negbin negbinom negativebinomial nbinom": 'Here it is family="nbinom2".',
    "betafamily betar": 'Here it is family="beta".',
    "bernoulli logistic": 'Here it is family="binomial".',
    "normal": 'Here it is family="gaussian".',
    "zip zinb zipoisson zinbinom zeroinflatedpoisson": 'Use "poisson" or "nbinom2" with zeros="~ 1".',
    "zigamma hurdlegamma": 'Use family="gamma", link="log", zeros="~ 1".',
    "lognormal": "Put log(y) in the formula of lm or lmm.",
    "tweedie": 'Use glmmTMB in R; or for amounts with zeros, family="gamma", link="log", zeros="~ 1".',
    "truncatedpoisson truncatednbinom1 truncatednbinom2 hurdle": "corrteach lacks it: use glmmTMB in R.",
    "compois genpois t tfamily student skewnormal": "corrteach lacks it: use glmmTMB in R.",
    "inversegaussian quasi": "corrteach lacks it: use glm or lme4 in R.",
    "ordinal cumulative multinomial categorical": "corrteach lacks it: use ordinal, MCMCglmm or brms in R.",
}
LACKING = 'For what corrteach lacks, see "When to leave for R" in the manual.'


def explains_arguments(model: Fitting) -> Fitting:
    """A model function that refuses a wrong call with an InputError, in place of Python's TypeError."""
    signature = inspect.signature(model)

    @wraps(model)
    def checked(*arguments: Any, **options: Any) -> Any:
        for name in options:
            if name not in signature.parameters:
                own = [one for one in signature.parameters if _plain(one) == _plain(name)]
                advice = f"Write {own[0]}=." if own else _advice(name, ARGUMENTS)
                known = nearest_first(name, signature.parameters)
                raise InputError(f"{model.__name__} has no argument {name}=. {advice} It takes: {known}.")
        try:
            signature.bind(*arguments, **options)
        except TypeError as error:
            raise InputError(f"{model.__name__}({', '.join(signature.parameters)}): {error}.") from None
        return model(*arguments, **options)

    return cast(Fitting, checked)


def family_name(family: Any) -> str:
    """The family's name as `FAMILIES` spells it."""
    try:
        return choose("family", family, FAMILIES)
    except InputError as error:
        name, bracket, _ = str(family).partition("(")
        advice = _advice(name, OTHER_FAMILIES)
        if bracket and _plain(name) in FAMILIES:
            advice = f'Write family="{_plain(name)}", and give any link in link=.'
        raise InputError(f"{error} {advice}") from None


def _advice(name: str, table: dict[str, str]) -> str:
    return next((advice for names, advice in table.items() if _plain(name) in names.split()), LACKING)


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
