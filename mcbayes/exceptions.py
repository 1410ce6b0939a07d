"""The package's error and warning classes.

Each derives from the built-in class that a caller would otherwise catch, which is ValueError for an invalid model.
"""


class ReturnValueError(TypeError, ValueError):
    """A user's function returned the wrong type, or the wrong number of values.

    This is an error in the function as a whole, so prior analysis does not treat it as an edge of the support.
    """


class SingularInformationError(ReturnValueError):
    """The Fisher information matrix is singular, so the model has no Jeffreys prior."""


class SkippedRowsError(ValueError):
    """A reduction in a log-density skips NaN or masked rows, and the correct value cannot be determined."""


class NotConjugateError(ValueError):
    """The model has no closed-form posterior. Another inference method can still fit it."""


class NotHierarchicalError(ValueError):
    """Blocked updates do not suit the model, for the reason in the only argument. Another method can still fit it."""

    def __str__(self) -> str:
        return f"method='blocked' cannot sample this model, because {self.args[0]}. Use method='ensemble'."


class NotLatentError(ValueError):
    """The latent method does not suit the model, for the reason in the only argument. Another can still fit it."""

    def __str__(self) -> str:
        return f"method='latent' cannot sample this model, because {self.args[0]}. Use method='ensemble'."


class ImproperPosteriorError(ValueError):
    """The posterior cannot be normalized, so no inference method can fit the model."""


class DivergentIntegralError(ValueError):
    """Quadrature diverges in one parameter, whose name is the only argument."""

    def __str__(self) -> str:
        name = self.args[0]
        return (
            f"The posterior is improper: its integral over {name} does not converge within the range of floating "
            f"point. Give {name} a proper prior, or sample its logarithm if it has a pole as steep as x^-0.995."
        )


class UnreliableReweightingError(ValueError):
    """Importance weights cannot convert the existing draws to the new posterior.

    Args:
        reason: A clause that states the cause.
        remedy: A sentence that states what to do.
    """

    def __init__(self, reason: str, remedy: str = "Sample the new model instead.") -> None:
        super().__init__(reason, remedy)
        self.reason = reason

    def __str__(self) -> str:
        return "Reweighting cannot be trusted: {}. {}".format(*self.args)


class EmulationError(RuntimeError):
    """No validated emulator was found, so the surrogate method samples exactly. The message is a clause."""


class UnknownNameError(KeyError, ValueError):
    """A result has no variable of the requested name."""

    __str__ = ValueError.__str__  # KeyError would print the repr of the message


class DecodeError(ValueError):
    """Stored content is malformed, or does not match the schemas."""


class RunStoppedError(RuntimeError):
    """A run reached a limit or was interrupted. The message is a clause, such as "max_calls=500 was reached"."""


class WorkerTracebackError(Exception):
    """The traceback of an exception in a worker, which is attached to that exception as its cause."""


class ConvergenceWarning(UserWarning):
    """The result failed a convergence diagnostic. `diagnostics.problems` lists the failures."""
