"""Code that asks the CPU which features it has: for this process, and inside an exported model."""

from armjit.backends.cpu_acc.instruction_sets import FEATURES, InstructionSet
from armjit.backends.cpu_acc.native.target import function_attributes
from armjit.backends.cpu_acc.staging import I32, I64, POINTER, Code, Value, Variable
from armjit.backends.cpu_acc.staging.code import byte_string
from armjit.backends.cpu_acc.staging.values import BOOL
from armjit.system.platform import LINUX, MACOS

_EAX, _EBX, _ECX, _EDX, _XCR0 = range(5)
# Where cpuid reports each feature: the leaf, the subleaf, the register and the bit.
_CPUID_BITS = {
    "fma": (1, 0, _ECX, 12),
    "f16c": (1, 0, _ECX, 29),
    "avx2": (7, 0, _EBX, 5),
    "bmi2": (7, 0, _EBX, 8),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vnni": (7, 0, _ECX, 11),
    "avxvnni": (7, 1, _EAX, 4),
    "avx512bf16": (7, 1, _EAX, 5),
    "amx-bf16": (7, 0, _EDX, 22),
    "amx-tile": (7, 0, _EDX, 24),
    "amx-int8": (7, 0, _EDX, 25),
}
_OSXSAVE_BIT = 27
_AVX_STATE, _AVX512_STATE, _AMX_STATE = 0x06, 0xE6, 0x60000
"""The bits of XCR0 that say that the system saves these registers when it switches threads."""
_ASK_FOR_AMX = 158, 0x1023, 18
"""Linux's arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA). It holds for all threads of the process."""
# A function of the leaf, the subleaf and the register. It is machine code, since llvmlite can assemble only
# for the host.
_READ_REGISTER = bytes.fromhex(
    "53"  # push rbx
    "4189d0 89f8 89f1"  # mov r8d, edx; mov eax, edi; mov ecx, esi
    "4183f804 7415"  # cmp r8d, 4; je to xgetbv
    "0fa2"  # cpuid
    "4183f801 0f44c3 0f47c1"  # cmp r8d, 1; cmove eax, ebx; cmova eax, ecx
    "4183f803 0f44c2"  # cmp r8d, 3; cmove eax, edx
    "5b c3"  # pop rbx; ret
    "0f01d0 5b c3"  # xgetbv; pop rbx; ret
)

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# Linux's vector and bit for each of Arm's features, and a Mac's name for it.
_ARM_FEATURES = {
    "dotprod": (_AT_HWCAP, 20, "DotProd"),
    "i8mm": (_AT_HWCAP2, 13, "I8MM"),
    "bf16": (_AT_HWCAP2, 14, "BF16"),
}


def feature_mask(*names: str) -> int:
    return sum(1 << FEATURES.index(name) for name in names if name in FEATURES)


def _x86_features(code: Code, wants_amx: bool) -> Value:
    convention = "x86_64_sysvcc i32 @read_register"
    code.declarations["read_register"] = (
        f"define internal {convention}(i32, i32, i32) naked noinline nounwind "
        f"prologue {byte_string(_READ_REGISTER)} {{ unreachable }}"
    )

    def read(*operands: int) -> Value:
        return code.emit(f"call {convention}({', '.join(f'i32 {n}' for n in operands)})", I32)

    found = Variable(code.constant(0, I32))
    with code.when((read(0, 0, _EAX) >= 7) & (read(1, 0, _ECX) >> _OSXSAVE_BIT & 1).differs(0)):
        saved, words = read(0, 0, _XCR0), {place[:3]: None for place in _CPUID_BITS.values()}
        registers = {place: read(*place) for place in words}
        for name, place in _CPUID_BITS.items():
            needed = _AVX512_STATE if name.startswith("avx512") else _AVX_STATE
            needed = _AMX_STATE if name.startswith("amx") else needed
            is_usable = (saved & needed).equals(needed).to(I32) & registers[place[:3]] >> place[3]
            found.value |= is_usable * feature_mask(name)
    amx, is_granted = feature_mask("amx-tile"), Variable(code.constant(0, BOOL))
    if wants_amx and code.isa.platform.system == LINUX:
        with code.when((found.value & amx).differs(0)):
            is_granted.value = code.call("syscall", I64, 0, *map(code.constant, _ASK_FOR_AMX)).equals(0)
    return is_granted.value.where(found.value, found.value & ~amx)


def _arm_features(code: Code) -> Value:
    found = code.constant(feature_mask("neon"), I32)
    for name, (vector, bit, apples_name) in _ARM_FEATURES.items():
        if code.isa.platform.system == MACOS:
            key = code.data(f"has_{name}", f"hw.optional.arm.FEAT_{apples_name}\0".encode())
            value, size = code.stack(4), code.stack(8)
            value.store(code.constant(0, I32))
            size.store(code.constant(4))
            code.call(
                "sysctlbyname", I32, 0, key, value, size, Value(code, "null", POINTER), code.constant(0)
            )
            flag = value.load(I32).differs(0).to(I32)
        else:
            flag = (code.call("getauxval", I64, 0, code.constant(vector)) >> bit & 1).to(I32)
        found |= flag * feature_mask(name)
    return found


def present_features(code: Code, wants_amx: bool) -> Value:
    """A bit for each of `FEATURES`. A process must ask for AMX, which it then has for good."""
    return _arm_features(code) if code.isa.platform.is_arm else _x86_features(code, wants_amx)


def feature_test(symbol: str, isa: InstructionSet) -> str:
    """A module with a function that returns `present_features`."""
    code = Code(isa)
    code.do(f"ret {present_features(code, wants_amx=True)}")
    return code.as_function(f"i32 @{symbol}() nounwind {function_attributes(isa)}")
