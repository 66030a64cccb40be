"""The models. These files travel with the weights, and import only torch and transformers."""
