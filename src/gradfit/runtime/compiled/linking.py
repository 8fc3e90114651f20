"""Turn functions into machine code with Numba, optimising each once.

Left to itself, Numba optimises every function three times and emits its machine code, and then does
it all again inside each caller. Here every function stays as IR until an entry links it. A shared
helper is emitted once, and kernels only call it.

This overrides private methods of `numba.core.codegen`, which is why Numba's version is pinned.
"""

from collections.abc import Callable
from functools import cache
from typing import Self

from llvmlite import binding as llvm
from numba.core import config
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import CPUDispatcher

from gradfit.errors import GradfitError
from gradfit.runtime.compiled import entries
from gradfit.runtime.compiled.extension import numba_type
from gradfit.runtime.compiled.frontend import Remembering, shortened
from gradfit.runtime.compiled.machine import Code, target_machine
from gradfit.runtime.compiled.signatures import Description
from gradfit.runtime.compiled.symbols import undefined_symbols

_MACHINE = target_machine()
# These are the shared helpers that this process has compiled, by symbol.
_shared: dict[str, Code] = {}


def dispatcher_of(
    function: Callable[..., object], math: frozenset[str], allocates: bool, shared: bool
) -> CPUDispatcher:
    """Return Numba's form of a function that only compiled code calls."""
    options = {
        "nopython": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": True,
        "fastmath": set(math),
        "_nrt": allocates,
    }
    return CPUDispatcher(function, {}, options, _compiler_of(_Shared if shared else _Library))


def code_of(function: CPUDispatcher, signature: list[Description], for_python: bool) -> Code:
    """Compile a function, with an entry for Python or else for kernels."""
    if config.DISABLE_JIT:
        raise GradfitError("gradfit's kernels must be compiled. Unset NUMBA_DISABLE_JIT.")
    arguments = tuple(map(numba_type, signature))
    with global_compiler_lock:
        function.compile(arguments)
        compiled = function.overloads[arguments]
        library = _Emitted(compiled.target_context.codegen(), function.__name__)
        library.add_ir_module((entries.for_python if for_python else entries.for_kernels)(compiled))
        library.add_linking_library(compiled.library)
        library.finalize()
    return library.code


def _pass_builder() -> llvm.PassBuilder:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization, options.slp_vectorization = True, False
    options.loop_unrolling = False  # It would add a fifth to LLVM's work, and no speed.
    return llvm.create_pass_builder(_MACHINE, options)


class _Library(JITCodeLibrary):
    """One function in one signature, which stays as IR, linked with all that it calls."""

    @property
    def codegen(self) -> Self:
        return self

    def set_env(self, *_: object) -> None:
        """Python calls the function only by its entry, so it has no Python objects to set."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        """Shrink the IR, and drop the counting of references that would hinder later passes."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_simplify_cfg_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, _pass_builder())

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Emitted(_Library):
    """A function that is optimised together with its helpers, and becomes machine code."""

    def _optimize_final_module(self) -> None:
        module, builder = self._final_module, _pass_builder()
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(module, builder)
        named = [*module.functions, *module.global_variables]
        # Such a global holds an address in this process, which no other could use.
        assert not any(one.name.startswith("numba.dynamic.globals") for one in named), self.name
        lacking = undefined_symbols(content := _MACHINE.emit_object(module))
        parts = [Code((content,), tuple(symbol for symbol in lacking if symbol not in _shared))]
        parts += [_shared[symbol] for symbol in lacking if symbol in _shared]
        self.code = Code(
            *(tuple(dict.fromkeys(sum(each, ()))) for each in zip(*parts, strict=True))
        )


class _Shared(_Emitted):
    """A helper that is emitted once. The cache keeps its machine code with that of each caller."""

    def finalize(self) -> None:
        symbol = next(f.name for f in self._final_module.functions if not f.is_declaration)
        super().finalize()
        _shared[symbol] = self.code

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        return llvm.parse_assembly(str(self._codegen._create_empty_module(self.name)))


@cache
def _compiler_of(kind: type[_Library]) -> type[Compiler]:
    """Return Numba's compiler, made to put a function in this kind of library."""

    class LibraryCompiler(Compiler):
        def compile_extra(self, function: Callable[..., object]) -> CompileResult:
            self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
            self.state.typingctx = Remembering(self.state.typingctx)
            return super().compile_extra(function)

        def define_pipelines(self) -> list[PassManager]:
            return list(map(shortened, super().define_pipelines()))

    return LibraryCompiler
