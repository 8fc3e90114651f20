"""The table for a paper: one description of it, and a writer for each format."""
