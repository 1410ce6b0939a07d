"""Numbers rounded by their uncertainty, with the same digits in plain text, TeX and HTML."""

import math
import sys
from dataclasses import dataclass
from decimal import Context, Decimal

EXACT = Context(prec=800)  # enough digits for any float at any scale
EXACT_DIGITS = 12
MAGNITUDE_DIGITS = 6  # a value is rounded to these before its exponent is taken
MIN_POSITIONAL_EXPONENT, MAX_POSITIONAL_EXPONENT = -3, 4  # beyond these, scientific notation avoids padding zeros
OFFSET_DIGITS = 15  # all that a float holds reliably
MAX_PADDING_ZEROS = 6  # in a positional offset, between its significant digits and the decimal point


@dataclass(frozen=True)
class Notation:
    """Format strings for one kind of output."""

    symmetric: str
    asymmetric: str
    power: str
    below: str
    above: str
    span: str
    word: str
    minus: str = "-"


PLAIN = Notation("{} ± {}", "{} +{} -{}", "{}e{}", "< {}", "> {}", "{} to {}", "{}")
TEX = Notation(
    r"{} \pm {}",
    "{}^{{+{}}}_{{-{}}}",
    r"{} \times 10^{{{}}}",
    "< {}",
    "> {}",
    r"{}\ \mathrm{{to}}\ {}",
    r"\mathrm{{{}}}",
)
HTML = Notation(
    "{} ± {}",
    '{}<span style="display:inline-block;vertical-align:middle;text-align:left;font-size:80%;line-height:1.1;'
    'margin-left:0.2em">+{}<br>−{}</span>',
    "{} × 10<sup>{}</sup>",
    "&lt; {}",
    "&gt; {}",
    "{} to {}",
    "{}",
    minus="−",
)


@dataclass(frozen=True)
class Precision:
    """The decimal exponents of the last printed digit, and of the common factor in scientific notation."""

    last_digit_exponent: int
    factor_exponent: int = 0

    @classmethod
    def from_uncertainty(cls, value: float, uncertainty: float, digits: int = 2) -> Precision:
        """Return the precision for `value` at which `uncertainty` has `digits` significant figures."""
        last_digit_exponent = _compute_exponent(uncertainty, digits) - digits + 1
        exponent = _compute_exponent(max(abs(value), uncertainty), MAGNITUDE_DIGITS)
        return cls(last_digit_exponent, _choose_factor_exponent(exponent, last_digit_exponent > 0))

    @classmethod
    def from_exact_value(cls, value: float) -> Precision:
        """Return the precision that shows `value` to at most EXACT_DIGITS significant figures."""
        last_digit_exponent = int(Decimal(f"{value:.{EXACT_DIGITS}g}").normalize(EXACT).as_tuple().exponent)
        exponent = _compute_exponent(abs(value), EXACT_DIGITS)
        return cls(last_digit_exponent, _choose_factor_exponent(exponent, last_digit_exponent > 2))

    def format_digits(self, value: float, notation: Notation) -> str:
        """Return `value` rounded and divided by the common factor."""
        rounded = EXACT.quantize(Decimal(value), Decimal(1).scaleb(self.last_digit_exponent, EXACT))
        return f"{rounded.scaleb(-self.factor_exponent, EXACT):zf}".replace("-", notation.minus)

    def append_exponent(self, text: str, notation: Notation, brackets: str = "{}") -> str:
        """Return `text` in the template `brackets` and times the common factor; unchanged if that is 1."""
        exponent = str(self.factor_exponent).replace("-", notation.minus)
        return notation.power.format(brackets.format(text), exponent) if self.factor_exponent else text

    def format_number(self, value: float, notation: Notation) -> str:
        """Return `value` rounded, with the common factor."""
        return self.append_exponent(self.format_digits(value, notation), notation)


def format_offset(offset: float) -> str:
    """Return an axis offset as TeX, in positional notation unless that needs over MAX_PADDING_ZEROS zeros."""
    exact = Decimal(f"{offset:.{OFFSET_DIGITS}g}").normalize(EXACT)
    last_digit, first_digit = int(exact.as_tuple().exponent), exact.adjusted()
    positional = max(last_digit, -first_digit - 1) <= MAX_PADDING_ZEROS
    return Precision(last_digit, 0 if positional else first_digit).format_number(offset, TEX)


def format_percent(prob: float) -> str:
    """Return a probability as a percentage, without trailing zeros."""
    return f"{100 * prob:.10g}%"


def _choose_factor_exponent(exponent: int, has_trailing_zeros: bool) -> int:
    is_large = exponent > MAX_POSITIONAL_EXPONENT and has_trailing_zeros
    return exponent if exponent < MIN_POSITIONAL_EXPONENT or is_large else 0


def _compute_exponent(magnitude: float, digits: int) -> int:
    """Return the decimal exponent of `magnitude` after rounding: 0.0996 to two figures is 0.10, so -1."""
    if not math.isfinite(magnitude):
        return sys.float_info.max_10_exp
    return int(f"{magnitude:.{digits - 1}e}".partition("e")[2])
