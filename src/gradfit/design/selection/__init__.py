"""`curves=True`: choose the terms of a formula, and the scale of y, from some training rows."""
