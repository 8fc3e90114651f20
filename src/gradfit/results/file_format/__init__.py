"""The model file: readable JSON, with a format number. `docs/model-files.md` describes it.

The types in `schema` are the format, and nothing outside this package uses them. So the live types
can change freely, while a change to the schema needs a new format number and a migration.
"""
