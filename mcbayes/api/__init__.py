"""Public entry points: option checks, method selection and assembly of the result."""
