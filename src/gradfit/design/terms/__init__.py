"""The terms of a formula, each of which learns from the training rows and gives its columns."""
