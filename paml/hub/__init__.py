"""Models on their way out and in: cards, publishing, and ALBEF's checkpoints."""
