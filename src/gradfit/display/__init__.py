"""A result as people read it: as text, in a notebook, as an export and as a report."""
