"""A model in words, and as equations. Both come from the model alone, and need no rows."""
# ruff: noqa: RUF001

from longmix import Fit
from longmix.errors import counted, listing
from longmix.results import number

MAX_TERMS = 24
STRUCTURES = {
    "ar1": "a first-order autoregressive",
    "ar": "an autoregressive",
    "arma11": "an ARMA(1,1)",
    "ou": "an exponentially decaying",
    "expou": "an exponentially decaying",
    "cs": "a compound-symmetric",
    "toeplitz": "a Toeplitz",
    "unstructured": "an unstructured",
    "antedependence": "an antedependent",
}
METHODS = {"reml": "restricted maximum likelihood (REML)", "ml": "maximum likelihood"}


def _and(items: list[str]) -> str:
    if len(items) > MAX_TERMS:
        return listing(items, MAX_TERMS)
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _is_sum(fit: Fit) -> bool:
    """Whether the response is the sum of its terms and a normal residual."""
    model = fit.design.model
    normal = model.family_name == "gaussian" or model.family.shares_scale
    return normal and model.family.link == "identity"


def describe(fit: Fit) -> list[str]:
    """Sentences that say what the model assumes and how it was fitted."""
    design, model, spec = fit.design, fit.design.model, fit.design.model.spec
    family, link = model.family_name.replace("_", " "), model.family.link
    family = {"gaussian": "normal", "poisson": "Poisson"}.get(family, family)
    given = ", given the terms below" * bool(design.groupings)
    words = [f"The response {design.response.name} follows the {family} family{given}."]
    if (call := model.formula.response_call) and call.function == "censored":
        words.append("Censored rows enter by the probability of their bounds.")
    subject = "The response" if link == "identity" else f"Through the {link} link, the response"
    effects = list(model.formula.fixed.variables)
    effects += [f"the term {call.label}" for call in model.formula.terms]
    words.append(f"{subject} depends on {_and(effects) or 'no predictor'}.")
    for block in design.written:
        names = ["intercept" if n == "Intercept" else f"effect of {n}" for n in block.effects.names]
        joint = (", uncorrelated" if block.term.diagonal else ", correlated") * (len(names) > 1)
        words.append(
            f"Each of the {counted(block.grouping.size, 'level')} of {block.grouping.name} has its "
            f"own {_and(names)}, drawn from a normal distribution{joint}."
        )
    for term in model.formula.serial:
        what = "the residuals have" if _is_sum(fit) else "a latent normal process has"
        what = f"the effect of {term.by} varies, with" if term.by else what
        extras = ["a variance for each visit"] * term.heterogeneous
        extras += [f"separate parameters for each {term.strata}"] * bool(term.strata)
        extras += ["independent noise besides"] * term.nugget
        words.append(
            f"Within each {':'.join(term.group)}, {what} "
            f"{STRUCTURES.get(term.structure, f'the {term.structure}')} correlation over "
            f"{term.time}{', with ' * bool(extras)}{_and(extras)}."
        )
    for name, text in spec.predictors.items():
        words.append(f"The {name.replace('_', ' ')} follows the formula {text}.")
    if spec.weights:
        words.append(f"Rows are weighted by {spec.weights}.")
    method = METHODS[fit.method]
    if fit.approximation != "exact" and design.groupings:
        method += f", with the approximation '{fit.approximation}'"
    if spec.penalty is not None:
        method += f", under the penalty {spec.penalty}"
    words.append(f"The estimates are by {method}.")
    return words


def _sum(terms: list[tuple[float, str]]) -> str:
    parts = [
        f"{'−' if value < 0 else '+'} {number(abs(value))}" + f" × {name}" * (name != "Intercept")
        for value, name in terms[:MAX_TERMS]
    ]
    if len(terms) > MAX_TERMS:
        parts.append(f"+ … ({len(terms) - MAX_TERMS:,} more)")
    return " ".join(parts)


def equation(fit: Fit) -> list[str]:
    """Lines of text: the response's distribution, its predictor with the estimates, and the
    distribution of each latent term. Coefficients that are aliased or exactly 0 are left out.
    """
    design, model, name = fit.design, fit.design.model, fit.design.response.name
    coef = fit.coef.iloc[: len(fit.coef) - design.fixed.added].dropna()
    terms = [_sum([(value, str(key)) for key, value in coef.items() if value])]
    terms += [f"+ {own.text.removeprefix('0 + ')}" for own in model.formula.offsets]
    terms += [f"+ {call.label}" for call in model.formula.terms]
    laws, count, residual = [], 0, []
    for block in design.written:
        names, group = block.effects.names, block.grouping.name
        symbols = [f"b{count + at}" for at in range(len(names))]
        count += len(names)
        for symbol, effect in zip(symbols, names, strict=True):
            terms.append(f"+ {symbol}[{group}]" + f" × {effect}" * (effect != "Intercept"))
        shape = "" if len(names) == 1 else "diagonal " if block.term.diagonal else "unstructured "
        spread = f"{shape}covariance" if shape else "variance"
        vector = symbols[0] if len(names) == 1 else f"({', '.join(symbols)})"
        laws.append(f"{vector}[{group}] ~ Normal(0, {spread} of {block.term.label})")
    for at, term in enumerate(model.formula.serial, 1):
        if _is_sum(fit) and not term.by:
            residual.append(term.label)
        else:
            terms.append(
                f"+ u{at}[{':'.join(term.group)}, {term.time}]" + f" × {term.by}" * bool(term.by)
            )
            laws.append(f"u{at} ~ Normal(0, covariance of {term.label})")
    predictor = " ".join(filter(None, terms)).removeprefix("+ ") or "0"
    family = model.family_name.replace("_", " ").capitalize()
    own = [f"{key} = {number(value)}" for key, value in fit.family_parameters.items()]
    if model.family.shares_scale:
        laws.append(
            f"One scale multiplies all of a subject's random terms: {family}({listing(own)})"
        )
    if _is_sum(fit):
        spread = f"covariance of {' + '.join(residual)}" if residual else "σ²"
        if not residual and "dispersion" in model.spec.predictors:
            laws.append(f"log σ {model.spec.predictors['dispersion']}")
        elif not residual:
            spread = f"{number(fit.sigma)}²"
        spread += f" / {model.spec.weights}" * bool(model.spec.weights)
        return [f"{name} = {predictor} + ε", f"ε ~ Normal(0, {spread})", *laws]
    symbol, left = "η", "η"
    if model.family.exponential_dispersion and model.spec.predictors.keys() <= {"dispersion"}:
        symbol, left = "μ", "μ" if model.family.link == "identity" else f"{model.family.link}(μ)"
    return [f"{name} ~ {family}({listing([symbol, *own], 8)})", f"{left} = {predictor}", *laws]
