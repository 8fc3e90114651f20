"""A result as a query that adds its predictions to a table."""
