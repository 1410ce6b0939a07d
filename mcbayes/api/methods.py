"""The registry of inference methods. A new method is one class that implements `InferenceMethod`, and one entry."""

import inspect
import numbers
import pkgutil
from dataclasses import dataclass
from typing import Any

from mcbayes.inference.common.protocols import InferenceMethod
from mcbayes.inference.common.warm_start import WarmStart


@dataclass(frozen=True)
class MethodRegistration:
    """A method's class, as "module:name" so that it is imported only when chosen, and the options that it takes."""

    class_path: str
    option_names: tuple[str, ...]


METHOD_REGISTRY = {
    "exact": MethodRegistration("mcbayes.inference.conjugate.method:ConjugateMethod", ("ess",)),
    "ensemble": MethodRegistration(
        "mcbayes.inference.mcmc.sampler:EnsembleMethod", ("ess", "search", "moves", "warm_start")
    ),
    "gradient": MethodRegistration("mcbayes.inference.gradient.method:GradientMethod", ("ess", "search", "warm_start")),
    "blocked": MethodRegistration("mcbayes.inference.blocked.method:BlockedMethod", ("ess", "is_automatic")),
    "latent": MethodRegistration("mcbayes.inference.latent.method:LatentMethod", ("ess", "search", "is_automatic")),
    "quadrature": MethodRegistration("mcbayes.inference.quadrature.method:QuadratureMethod", ("ess", "search")),
    "surrogate": MethodRegistration("mcbayes.inference.surrogate.method:SurrogateMethod", ("ess", "search")),
}


@dataclass(frozen=True)
class MethodOptions:
    """The arguments of `sample` that configure a method."""

    ess: float
    search: float
    moves: Any
    is_automatic: bool = False
    warm_start: WarmStart | None = None

    def validate_method(self, name: str) -> None:
        """Raise ValueError if `name` is not "auto" or registered, or if its method does not take a given option."""
        names = ("auto", *METHOD_REGISTRY)
        if name not in names:
            raise ValueError(f"method must be one of {', '.join(map(repr, names))}, not {name!r}.")
        given_options = {"moves": self.moves is not None, "search": self.search != 1}
        for option, is_given in given_options.items():
            if is_given and name != "auto" and option not in METHOD_REGISTRY[name].option_names:
                raise ValueError(f"method={name!r} has no use for {option}. Leave it out, or use method='ensemble'.")

    def create_method(self, name: str) -> InferenceMethod:
        """Import the method registered under `name`, and construct it with its options."""
        registration = METHOD_REGISTRY[name]
        method_class = pkgutil.resolve_name(registration.class_path)
        return method_class(**{option: getattr(self, option) for option in registration.option_names})

    def format_settings(self, name: str) -> dict[str, str]:
        """Return the settings that a resumed run must repeat. Checkpoints store this text."""
        settings = {"method": name, "moves": _format_moves(self.moves), "search": f"{self.search:g}"}
        return settings | ({"start posterior": self.warm_start.compute_digest()} if self.warm_start else {})


def _format_moves(moves: Any) -> str:
    """Format emcee moves, with their weights and options, identically in every process."""
    if moves is None or isinstance(moves, numbers.Real | str):
        return str(moves)
    if isinstance(moves, list | tuple):
        return f"[{', '.join(map(_format_moves, moves))}]"
    options = ((name, getattr(moves, name, None)) for name in inspect.signature(type(moves).__init__).parameters)
    option_text = ", ".join(f"{name}={value}" for name, value in options if isinstance(value, numbers.Real | str))
    return f"{type(moves).__name__}({option_text})"
