"""The scikit-learn estimators, which take arrays of numbers in place of tables."""
