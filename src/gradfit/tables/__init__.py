"""Files and frames become typed columns in blocks, and are written back."""
