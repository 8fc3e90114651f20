"""What a fit is, how it is saved, and what it predicts."""
