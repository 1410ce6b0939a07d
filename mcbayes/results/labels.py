"""Escaping of users' names and labels, which are literal text except for `$math$`."""

import html
import re
import unicodedata

# As in Pandoc, a closing dollar follows no space and precedes no digit, so that "$5 to $10" is not math.
MATH = re.compile(r"(?<!\\)\$((?:[^$\\]|\\.)*(?:[^$\\\s]|\\.))\$(?!\d)")

_TEXT_COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_TEXT_ESCAPES = {character: "\\" + character for character in "_%$&#{}"} | {
    character: rf"\text{command}{{}}" for character, command in _TEXT_COMMANDS.items()
}
_MATH_COMMANDS = {
    letter: getattr(str, "title" if letter.isupper() else "lower")(unicodedata.name(letter).split()[-1])
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
} | {"λ": "lambda", "Λ": "Lambda", "µ": "mu", "ħ": "hbar", "ℓ": "ell", "☉": "odot", "⊙": "odot", "⊕": "oplus"}
_SYMBOL_ESCAPES = (
    {symbol: rf"\ensuremath{{\{name}}}" for symbol, name in _MATH_COMMANDS.items()}
    | {symbol: rf"\ensuremath{{{{}}_{digit}}}" for digit, symbol in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {symbol: rf"\ensuremath{{{{}}^{sign}}}" for sign, symbol in zip("0123456789-+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", strict=True)}
)


def split_math(label: str) -> list[tuple[str, bool]]:
    """Return the parts of `label` in order, each with whether it is between dollar signs."""
    return [(part, bool(index % 2)) for index, part in enumerate(MATH.split(label)) if part]


def escape_latex(label: str) -> str:
    """Return `label` for pdfLaTeX without packages, which has no Greek letters in text mode."""
    parts = [
        "$" + re.sub(r"(?<!\\)([%#&])", r"\\\1", part) + "$"
        if is_math
        else part.translate(str.maketrans(_TEXT_ESCAPES))
        for part, is_math in split_math(label)
    ]
    return "".join(parts).translate(str.maketrans(_SYMBOL_ESCAPES))


def escape_html(label: str) -> str:
    """Return `label` for an HTML element that MathJax ignores, with MathJax enabled for its math."""
    return "".join(
        f'<span class="tex2jax_process mathjax_process">${html.escape(part)}$</span>' if is_math else html.escape(part)
        for part, is_math in split_math(label)
    )
