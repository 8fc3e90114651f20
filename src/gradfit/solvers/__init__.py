"""Methods of fitting, which see the data only through `Rows`. `solve` chooses among them."""
