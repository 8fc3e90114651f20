"""What gradfit raises and warns."""


class GradfitError(ValueError):
    """A mistake in what gradfit was given. The message names the cause and the place."""


class DataError(GradfitError):
    """The data cannot be fitted as they are."""


class OptionError(GradfitError):
    """An option has a value that it cannot take."""


class ConvergenceWarning(UserWarning):
    """A fit could not show that it had reached the optimum."""
