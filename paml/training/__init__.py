"""What the training loop needs around it: recipes, batches, caches and checkpoints."""
