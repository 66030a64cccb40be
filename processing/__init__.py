"""Photos and text to tensors, and outputs to pixels. These files travel with the weights."""
