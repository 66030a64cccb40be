"""The models. These files travel with the weights, and import only torch and transformers."""

from .detector_owl import MODEL_TYPES  # noqa: F401  a detector's file registers it
