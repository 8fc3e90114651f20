"""The flat names of the options, until every caller reads them from a section."""

from typing import TYPE_CHECKING, Any

from gradfit.options.sections import SolverOptions
from gradfit.options.spec import SECTIONS, Spec

if TYPE_CHECKING:
    Options = Any
else:
    Options = Spec.of
    _plain = Spec.__init__

    def _init(self, *sections, **given):
        flat = {name: given.pop(name) for name in list(given) if name not in SECTIONS}
        flat |= {"solver": given.pop("solver")} if isinstance(given.get("solver"), str) else {}
        _plain(self, *sections, **given)
        if flat:
            self.__dict__.update(self.replace(**flat).__dict__)

    def _flat(self, name):
        for section in SECTIONS if not name.startswith("_") else ():
            if hasattr(self.__dict__.get(section), name):
                return getattr(self.__dict__[section], name)
        if name == "penalised":
            return self.penalty.is_active
        raise AttributeError(name)

    Spec.__init__, Spec.__getattr__ = _init, _flat
    # `options.solver` was the solver's name.
    SolverOptions.__eq__ = lambda self, other: self.solver == other or self is other
    SolverOptions.__hash__ = lambda self: hash(self.solver)
