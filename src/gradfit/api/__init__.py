"""What users call in Python. Options come in here, and results go out."""
