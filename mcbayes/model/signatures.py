"""Choice, from a callable's signature, between passing one vector and passing parameters by name."""

import inspect
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CallPlan:
    """A calling convention. If it has no names, the function receives one vector.

    Attributes:
        leading: The parameters that are passed by position, before `args`.
        keywords: Pairs of an argument name and the parameter that is passed for it.
        args: The model's extra arguments, or none.
    """

    leading: tuple[str, ...] = ()
    keywords: tuple[tuple[str, str], ...] = ()
    args: tuple[Any, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """All the parameters that are passed by name."""
        return (*self.leading, *(name for _, name in self.keywords))

    def call_function(
        self, function: Callable[..., Any], get_vector: Callable[[], Any], get_value: Callable[[str], Any]
    ) -> Any:
        """Call `function` with `get_vector()`, or with `get_value(name)` for each of `names`."""
        if not self.names:
            return function(get_vector(), *self.args)
        keywords = {argument: get_value(name) for argument, name in self.keywords}
        return function(*map(get_value, self.leading), *self.args, **keywords)


def plan_call(
    function: Callable[..., Any],
    function_name: str,
    names: Sequence[str],
    args: tuple[Any, ...],
    by_name: bool | None,
    *,
    is_likelihood: bool,
) -> CallPlan:
    """Return the calling convention of `function`.

    Args:
        function: The user's callable.
        function_name: Its name in error messages.
        names: The declared parameter names.
        args: The model's extra arguments.
        by_name: The model's option.
        is_likelihood: A likelihood always receives `args` and obeys `by_name`. Any other callable receives `args`
            only if it requires them, and `by_name` only resolves an ambiguous signature.

    Raises:
        TypeError: The signature is ambiguous, or fits neither convention.
    """
    try:
        signature = inspect.signature(function)
    except TypeError, ValueError:  # compiled functions may have none
        keywords = tuple((name, name) for name in names) if by_name else ()
        return CallPlan((), keywords, args if is_likelihood else ())
    # Python normalizes identifiers: an argument typed as the micro sign is spelled as Greek mu.
    name_by_argument = {unicodedata.normalize("NFKC", name): name for name in names} | {name: name for name in names}
    for extra_args in [args] if is_likelihood else [(), args]:
        vector_plan = CallPlan(args=extra_args) if _accepts_arguments(signature, 1 + len(extra_args), ()) else None
        named_plan = _plan_named_call(signature, name_by_argument, extra_args)
        if vector_plan or named_plan:
            break

    if by_name is not None:
        preferred_plan, other_plan = (named_plan, vector_plan) if by_name else (vector_plan, named_plan)
        plan = preferred_plan or (None if is_likelihood else other_plan)
    elif vector_plan is None:
        plan = named_plan
    else:
        arguments = [p.name for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        unfilled_arguments = arguments[:1] + arguments[1 + len(vector_plan.args) :]
        matches = [argument for argument in unfilled_arguments if argument in name_by_argument]
        if not matches:
            return vector_plan
        reads_one_of_many = named_plan is not None and len(named_plan.names) == 1 and len(names) > 1
        if named_plan and arguments[0] in name_by_argument and not (is_likelihood and reads_one_of_many):
            return named_plan
        raise TypeError(
            f"{function_name} takes {signature}, which could mean one vector of all the parameters "
            f"({', '.join(names)}) or {', '.join(matches)} by name. Give Model by_name=False for the vector, or "
            "by_name=True."
        )
    if plan:
        return plan
    unknown = [p.name for p in signature.parameters.values() if p.name not in name_by_argument and p.default is p.empty]
    raise TypeError(
        f"{function_name} takes {signature}, so with {len(args)} args and by_name={by_name} it cannot be called with "
        f"one vector or by name. The parameters are {', '.join(names)}"
        + (f", and none is called {' or '.join(unknown)}" if unknown else "")
        + ". Name its arguments after parameters or take one vector, and pass any data that follow them as args=(...)."
    )


def _plan_named_call(
    signature: inspect.Signature, name_by_argument: Mapping[str, str], args: tuple[Any, ...]
) -> CallPlan | None:
    """Return the valid call by name that has the most leading parameters, if there is one."""
    arguments = signature.parameters.values()
    positional = [p.name for p in arguments if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    by_keyword = [p.name for p in arguments if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    has_var_keyword = any(p.kind is p.VAR_KEYWORD for p in arguments)
    unknown_indices = [index for index, argument in enumerate(positional) if argument not in name_by_argument]
    for leading_count in range(min(unknown_indices, default=len(positional)), -1, -1):
        filled = positional[: leading_count + len(args)]
        leading = tuple(name_by_argument[argument] for argument in positional[:leading_count])
        keywords = {key: name_by_argument[key] for key in by_keyword if key in name_by_argument and key not in filled}
        if has_var_keyword:
            used = {*leading, *keywords.values(), *filled}
            keywords |= {name: name for name in name_by_argument.values() if name not in used}
        if (leading or keywords) and _accepts_arguments(signature, leading_count + len(args), tuple(keywords)):
            return CallPlan(leading, tuple(keywords.items()), args)
    return None


def _accepts_arguments(signature: inspect.Signature, positional_count: int, keywords: Sequence[str]) -> bool:
    try:
        signature.bind(*range(positional_count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True
