"""Standard errors of quantiles with fixed effects, whose levels may have as few as two rows."""
