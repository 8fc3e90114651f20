"""The linear algebra that the solvers share: factorisations, bases, and penalised quadratics."""
