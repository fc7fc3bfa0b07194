"""What every stage of one model's compilation may ask."""

from dataclasses import dataclass, field

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.weights import WeightCache


@dataclass(frozen=True)
class Settings:
    isa: InstructionSet
    threads: int = 1
    winograd: bool = True
    """Whether float convolutions may use Winograd's method without asking for it."""
    checking: bool = False
    """Whether users' functions check their indices."""
    exporting: bool = False
    """Whether the code is for an object file, and perhaps another machine, and so is not loaded."""
    weights: WeightCache = field(default_factory=WeightCache)
    bfloat16: bool = False
    """Whether float32 products may round their operands to bfloat16."""
