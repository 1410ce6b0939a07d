"""Serialization schemas of the model's records."""

from mcbayes.model.variable import Variable
from mcbayes.serialization.schema import Schema

MODEL_SCHEMAS = (
    Schema(
        Variable,
        "Variable",
        {
            "name": "name",
            "role": "role",
            "bounds": "bounds",
            "periodic": "periodic",
            "integer": "integer",
            "label": "label",
            "unit": "unit",
            "prior": "prior",
            "value": "value",
        },
    ),
)
