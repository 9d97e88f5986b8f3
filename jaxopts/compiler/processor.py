"""LLVM's optimiser and code generator, for one kind of processor."""

import dataclasses
from typing import Any

import llvmlite.binding as llvm


@dataclasses.dataclass(frozen=True)
class Processor:
    """What code is generated for, in LLVM's terms."""

    triple: str
    name: str
    features: str = ""
    level: int = 2  # of optimisation, which changes no result

    @property
    def lanes(self) -> int:
        """The runs that a CPU best steps together: a vector of float32, and at least 8.

        Unoptimised code is meant to compile quickly, and its length grows with the lanes.
        """
        return max(8, self.permutes) if self.level else 4

    @property
    def permutes(self) -> int:
        """The float32 in its widest vector, if it is an x86 that can permute one; or else 0."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx2" in features else 0

    def machine(self) -> Any:
        """LLVM's code generator for it."""
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, self.level, jit=True)

    def optimised(self, text: str) -> Any:
        """The LLVM module of a text, ready for the code generator."""
        machine, module = self.machine(), llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The code is vectorised already.
        tuning = llvm.create_pipeline_tuning_options(speed_level=self.level)
        tuning.loop_vectorization = tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return module

    def assembly(self, text: str) -> str:
        """The instructions that a module's text becomes."""
        return self.machine().emit_assembly(self.optimised(text))

    def object_code(self, text: str) -> bytes:
        """The machine code that a module's text becomes."""
        return self.machine().emit_object(self.optimised(text))

    def load(self, code: bytes, function: str) -> int:
        """Puts machine code into this process for good, and gives the address of a function."""
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        address = engine.get_function_address(function)
        engine.detach()
        return address
