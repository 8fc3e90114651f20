"""Methods of fitting, one to a file. They see the data only through `Rows`."""
