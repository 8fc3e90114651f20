"""Average marginal effects and predictions, and combinations of terms, as frames."""
