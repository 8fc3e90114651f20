"""Turn Numba's LLVM IR into machine code, optimising each function once.

Left to itself, Numba optimises every function three times and emits its machine code, and then does
it all again inside each caller. Here a helper stays as IR until a kernel links it. A shared helper
is emitted once, and kernels only call it.

This overrides private methods of `numba.core.codegen`, which is why Numba's version is pinned.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Self

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

from gradfit.runtime.compiled.frontend import shortened

# The shared helpers that this process has loaded, by symbol. Their memory lasts while they do.
_loaded: dict[str, JITCodeLibrary] = {}


def _load_shared(symbol: str, code: object, callees: tuple[Callable[[], None], ...]) -> None:
    if symbol not in _loaded:
        for load in callees:
            load()
        _loaded[symbol] = cpu_target.target_context.codegen().unserialize_library(code)


class _Library(JITCodeLibrary):
    """The code of one function in one signature."""

    def _pass_builder(self) -> llvm.PassBuilder:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.slp_vectorization = True, False
        options.loop_unrolling = False  # It would add a fifth to LLVM's work, and no speed.
        return llvm.create_pass_builder(self._codegen._tm, options)

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        """Shrink the IR, and drop the counting of references that would hinder later passes."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_simplify_cfg_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._pass_builder())


class _Uncalled(_Library):
    """Python never calls this function, so it has no environment of Python objects to set."""

    @property
    def codegen(self) -> Self:
        return self

    def set_env(self, *_: object) -> None:
        pass


class HelperCode(_Uncalled):
    """A function that stays as IR, linked with all that it calls."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCode(_Library):
    """A function that is optimised together with its helpers, and emitted."""

    def _optimize_final_module(self) -> None:
        builder = self._pass_builder()
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)

    def _get_compiled_object(self) -> object:
        # A Ctrl-C while LLVM runs is lost in the callback that should have kept the object.
        if self._compiled_object is None:
            raise KeyboardInterrupt
        return self._compiled_object


class SharedCode(KernelCode, _Uncalled):
    """A helper that is emitted once. The cache keeps its machine code with that of each caller."""

    _reload_init: set[Callable[[], None]]

    def finalize(self) -> None:
        symbol = next(f.name for f in self._final_module.functions if not f.is_declaration)
        super().finalize()
        _loaded[symbol] = self
        # Numba passes these on to each caller, and calls them before it loads one from the cache.
        code, callees = self.serialize_using_object_code(), tuple(self._reload_init)
        self._reload_init = {partial(_load_shared, symbol, code, callees)}

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        return llvm.parse_assembly(str(self._codegen._create_empty_module(self.name)))


@cache
def compiler_of(kind: type[_Library]) -> type[Compiler]:
    """Return Numba's compiler, made to put a function in this kind of library."""

    class LibraryCompiler(Compiler):
        def compile_extra(self, function: Callable[..., object]) -> CompileResult:
            self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

        def define_pipelines(self) -> list[PassManager]:
            return list(map(shortened, super().define_pipelines()))

    return LibraryCompiler
