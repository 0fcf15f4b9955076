"""The instruction table: the one description of VISA.

The assembler, the verifier, the encoder, the C++ decoder and the manual all derive from it.
Stored programs rely on it too, so a row's name, opcode, operands and meaning never change.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

MAX_RANK = 8
REGISTER_COUNT = 256


class Unit(enum.Enum):
    SCALAR = "scalar"
    DMA_IN = "dma_in"
    DMA_OUT = "dma_out"
    MATRIX = "matrix"
    VECTOR = "vector"
    LINK = "link"
    DMA_PRELOAD = "dma_preload"


class Form(enum.Enum):
    """What may be written in an operand's position. Binaries number these in order."""

    REGISTER = "register"
    SCALAR = "register or integer"
    SCALARS = "list of registers or integers, one for each axis"
    LABEL = "label"
    SRAM = "region of SRAM"
    HBM = "region of a buffer"
    SOURCE = "region of SRAM, or splat"
    SPLAT = "splat"
    TILE = "name of a tile"


class Types(enum.Enum):
    """The element types that an instruction, or one of its operands, accepts."""

    ANY = "any"
    FLOAT = "floats"
    NUMBER = "integers and floats"
    INTEGER = "integers"
    BITS = "integers and pred"
    INDEX = "i32 and i64"
    PRED = "pred"


@dataclass(frozen=True)
class Operand:
    name: str
    form: Form
    written: bool = False
    # None: the instruction's own type, on which all such operands must agree.
    types: Types | None = None


@dataclass(frozen=True)
class Instr:
    name: str
    # None: exists only in virtual VISA, and the finalizer expands it.
    opcode: int | None
    unit: Unit
    operands: tuple[Operand, ...]
    doc: str
    types: Types = Types.ANY
    # Runs at the vector engine's reduced rate whatever its type.
    slow: bool = False
    # It is the multicast form of that instruction, whose operands come first.
    multicast_of: str = ""


_RESULT = Operand("dst", Form.REGISTER, written=True)
_TARGET = Operand("target", Form.LABEL)
_DST = Operand("dst", Form.SRAM, written=True)
_SRC = Operand("src", Form.SRAM)
_HBM_DST = Operand("dst", Form.HBM, written=True)
_HBM_SRC = Operand("src", Form.HBM)
_INDEX = Operand("index", Form.SRAM, types=Types.INDEX)
_PADDING = Operand("origin", Form.SCALARS), Operand("fill", Form.SPLAT)
_FACTORS = Operand("a", Form.SRAM), Operand("b", Form.SRAM)


def _scalars(names: str) -> tuple[Operand, ...]:
    return tuple(Operand(name, Form.SCALAR) for name in names.split())


def _sources(names: str) -> tuple[Operand, ...]:
    return tuple(Operand(name, Form.SOURCE) for name in names.split())


def _scalar(name: str, opcode: int, reads: str, doc: str) -> Instr:
    return Instr(name, opcode, Unit.SCALAR, (_RESULT, *_scalars(reads)), f"dst = {doc}")


def _branch(name: str, opcode: int, test: str) -> Instr:
    return Instr(name, opcode, Unit.SCALAR, (*_scalars("a b"), _TARGET), f"Jump if {test}.")


def _map(name: str, opcode: int, reads: str, types: Types, doc: str, slow: bool = False) -> Instr:
    return Instr(name, opcode, Unit.VECTOR, (_DST, *_sources(reads)), f"dst = {doc}", types, slow)


def _math(name: str, opcode: int, doc: str, reads: str = "a") -> Instr:
    return _map(name, opcode, reads, Types.FLOAT, doc, slow=True)


def _compare(name: str, opcode: int, test: str) -> Instr:
    dst = Operand("dst", Form.SRAM, written=True, types=Types.PRED)
    return Instr(name, opcode, Unit.VECTOR, (dst, *_sources("a b")), f"dst = {test}")


def _multicast(name: str, opcode: int, plain: str, *operands: Operand) -> Instr:
    doc = (
        f"A `{plain}` that the `count` cores from `first`, `stride` apart, all make. Only `sender` "
        "reads src, and the network carries it to the rest."
    )
    group = _scalars("sender first count stride")
    return Instr(name, opcode, Unit.DMA_IN, (*operands, *group), doc, multicast_of=plain)


def _reduce(name: str, opcode: int, types: Types, step: str) -> Instr:
    operands = (_DST, _SRC, *_scalars("accumulate"))
    return Instr(name, opcode, Unit.VECTOR, operands, f"Fold src into dst with `{step}`.", types)


# fmt: off
TABLE: tuple[Instr, ...] = (
    _scalar("mov", 0x01, "a", "a"),
    _scalar("add", 0x02, "a b", "a + b, wrapping"),
    _scalar("sub", 0x03, "a b", "a - b, wrapping"),
    _scalar("mul", 0x04, "a b", "a * b, wrapping"),
    _scalar("div", 0x05, "a b", "a / b, toward zero; -1 if b is 0"),
    _scalar("rem", 0x06, "a b", "a % b, with the sign of a; a if b is 0"),
    _scalar("min", 0x07, "a b", "the lesser of a and b"),
    _scalar("max", 0x08, "a b", "the greater of a and b"),
    _scalar("and", 0x09, "a b", "a & b"),
    _scalar("or", 0x0A, "a b", "a | b"),
    _scalar("xor", 0x0B, "a b", "a ^ b"),
    _scalar("sext", 0x0C, "a bits", "the low `bits` bits of a, sign-extended"),
    _scalar("slt", 0x0D, "a b", "1 if a < b, else 0"),
    _scalar("seq", 0x0E, "a b", "1 if a == b, else 0"),
    _scalar("select", 0x0F, "test a b", "a if test is not 0, else b"),
    _scalar("coreid", 0x10, "", "the number of this core"),
    Instr("ld", 0x11, Unit.SCALAR, (_RESULT, _SRC),
          "Read the one element of src, once earlier writes to it are done. Signed integers are "
          "sign-extended; other types give their bits."),
    Instr("st", 0x12, Unit.SCALAR, (_DST, *_scalars("a")),
          "Write the low bits of a to the one element of dst."),
    _scalar("chipid", 0x13, "", "the number of this chip"),
    _scalar("assume", 0x14, "a guess", "a. A timing-only run that does not know a takes `guess`."),
    Instr("rotate", None, Unit.SCALAR, (_RESULT, *_scalars("slot"), Operand("tile", Form.TILE)),
          "dst = the byte offset of the tile's slot that follows the one at offset `slot`."),

    Instr("jump", 0x18, Unit.SCALAR, (_TARGET,), "Jump."),
    _branch("beq", 0x19, "a == b"),
    _branch("bne", 0x1A, "a != b"),
    _branch("blt", 0x1B, "a < b"),
    _branch("bge", 0x1C, "a >= b"),
    Instr("barrier", 0x1D, Unit.SCALAR, (),
          "Wait until every core has reached a barrier and finished all that it issued."),
    Instr("arrive", 0x16, Unit.SCALAR, (),
          "Go on, and reach a barrier once all that this core has issued so far is done."),
    Instr("await", 0x17, Unit.SCALAR, (),
          "Wait until every core has reached the barrier of this core's last `arrive`, if it has "
          "not waited for that one yet."),
    Instr("require", 0x1F, Unit.SCALAR, _scalars("a"),
          "Trap, as a deadlock, if a is negative. It is what is left of a semaphore that only this "
          "core signals, after a wait. A timing-only run goes on."),
    Instr("halt", 0x1E, Unit.SCALAR, (), "Stop this core, as running off the end does."),

    Instr("load", 0x20, Unit.DMA_IN, (_DST, _HBM_SRC), "dst = src"),
    Instr("loadpad", 0x21, Unit.DMA_IN, (_DST, _HBM_SRC, *_PADDING),
          "dst[i] = src[origin + i] where that lies within the extents of src, else fill. Only "
          "the elements that are read need lie within the buffer."),
    Instr("gather", 0x22, Unit.DMA_IN, (_DST, _HBM_SRC, _INDEX),
          "dst[i] = the element that lies index[i] elements past src[i]."),
    Instr("store", 0x23, Unit.DMA_OUT, (_HBM_DST, _SRC), "dst = src"),
    Instr("scatter", 0x24, Unit.DMA_OUT, (_HBM_DST, _SRC, _INDEX),
          "Write src[i] to the element that lies index[i] elements past dst[i], in row-major "
          "order. A negative index writes nothing."),
    Instr("send", 0x25, Unit.DMA_OUT, (*_scalars("channel"), _HBM_SRC),
          "Hand the contiguous region src to the host."),
    Instr("recv", 0x26, Unit.DMA_IN, (_HBM_DST, *_scalars("channel")),
          "Fill the contiguous region dst from the host."),

    _multicast("mload", 0x2C, "load", _DST, _HBM_SRC),
    _multicast("mloadpad", 0x2D, "loadpad", _DST, _HBM_SRC, *_PADDING),
    Instr("preload", 0x2E, Unit.DMA_PRELOAD, (_HBM_DST, _HBM_SRC),
          "Queue the copy dst = src. No barrier waits for it."),
    Instr("settle", 0x15, Unit.SCALAR, _scalars("left"),
          "Wait for this core's preloads, all but the `left` youngest."),

    Instr("put", 0x28, Unit.LINK, (_HBM_DST, _HBM_SRC, *_scalars("chip link")),
          "Queue on `link` a copy from src on this chip to dst on `chip`."),
    Instr("signal", 0x29, Unit.LINK, _scalars("counter chip link"),
          "Queue on `link` an increment of this core's `counter` on `chip`. It lands after all "
          "that is ahead of it in the queue."),
    Instr("hold", 0x2A, Unit.LINK, _scalars("counter count link"),
          "Expect `count` more signals on `counter`, and hold what is later queued on `link` "
          "until all that are expected have landed."),
    Instr("wait", 0x2B, Unit.LINK, _scalars("counter count"),
          "Expect `count` more signals on `counter`, and stop this core until all that are "
          "expected have landed."),

    Instr("matmul", 0x30, Unit.MATRIX,
          (Operand("dst", Form.SRAM, written=True, types=Types.NUMBER),
           Operand("lhs", Form.SRAM, types=Types.ANY), Operand("rhs", Form.SRAM, types=Types.ANY),
           *_scalars("batch_axes accumulate")),
          "dst[b, m, n] = the sum over k of lhs[b, m, k] * rhs[b, k, n], added to dst if "
          "`accumulate` is not 0. Each of b, m, n and k is any number of axes; b is "
          "`batch_axes` of them, and the ranks settle the rest. The array holds rhs."),

    _map("vmov", 0x40, "a", Types.ANY, "a, bit for bit"),
    Instr("vconvert", 0x41, Unit.VECTOR, (_DST, Operand("a", Form.SOURCE, types=Types.ANY)),
          "dst = a. Floats round to nearest even. Floats to integers truncate and saturate, and "
          "NaN gives 0. Integers wrap. To pred is a != 0."),
    Instr("viota", 0x42, Unit.VECTOR, (_DST, *_scalars("start"), Operand("steps", Form.SCALARS)),
          "dst[i] = start + the sum over axes of i * steps", Types.INDEX),
    Instr("vselect", 0x43, Unit.VECTOR,
          (_DST, Operand("test", Form.SOURCE, types=Types.PRED), *_sources("a b")),
          "dst = a where test, else b"),
    _map("vadd", 0x44, "a b", Types.NUMBER, "a + b"),
    _map("vsub", 0x45, "a b", Types.NUMBER, "a - b"),
    _map("vmul", 0x46, "a b", Types.NUMBER, "a * b"),
    _map("vfma", 0x47, "a b c", Types.FLOAT, "a * b + c, rounded once"),
    _map("vdiv", 0x48, "a b", Types.NUMBER,
         "a / b; for integers toward zero, all ones if b is 0, and a on overflow", slow=True),
    _map("vrem", 0x49, "a b", Types.NUMBER,
         "a % b, with the sign of a; for integers a if b is 0, and 0 on overflow", slow=True),
    _map("vmin", 0x4A, "a b", Types.NUMBER, "the lesser; NaN if either is, and -0 is below +0"),
    _map("vmax", 0x4B, "a b", Types.NUMBER, "the greater; NaN if either is, and +0 is above -0"),
    _map("vneg", 0x4C, "a", Types.NUMBER, "-a"),
    _map("vabs", 0x4D, "a", Types.NUMBER, "the magnitude of a"),
    _map("vfloor", 0x4E, "a", Types.FLOAT, "a rounded down"),
    _map("vround", 0x4F, "a", Types.FLOAT, "a rounded to nearest, ties to even"),
    _map("vand", 0x50, "a b", Types.BITS, "a & b"),
    _map("vor", 0x51, "a b", Types.BITS, "a | b"),
    _map("vxor", 0x52, "a b", Types.BITS, "a ^ b"),
    _map("vshl", 0x53, "a b", Types.INTEGER, "a << b; 0 if b, as unsigned, reaches the width"),
    _map("vshr", 0x54, "a b", Types.INTEGER, "a >> b, filling with zeros; likewise"),
    _map("vsra", 0x55, "a b", Types.INTEGER, "a >> b, filling with the top bit, however large b"),
    _map("vpopcnt", 0x56, "a", Types.INTEGER, "the number of set bits in a"),
    _map("vclz", 0x57, "a", Types.INTEGER, "the number of leading zeros in a"),
    _compare("veq", 0x58, "a == b"),
    _compare("vne", 0x59, "a != b"),
    _compare("vlt", 0x5A, "a < b"),
    _compare("vle", 0x5B, "a <= b"),
    _math("vsqrt", 0x60, "the square root of a"),
    _math("vrsqrt", 0x61, "1 / the square root of a"),
    _math("vcbrt", 0x62, "the cube root of a"),
    _math("vexp", 0x63, "exp(a)"),
    _math("vexp2", 0x64, "2 to the power a"),
    _math("vexpm1", 0x65, "exp(a) - 1"),
    _math("vlog", 0x66, "log(a)"),
    _math("vlog2", 0x67, "log(a) / log(2)"),
    _math("vlog1p", 0x68, "log(1 + a)"),
    _math("vlogistic", 0x69, "1 / (1 + exp(-a))"),
    _math("vtanh", 0x6A, "tanh(a)"),
    _math("verf", 0x6B, "erf(a)"),
    _math("vsin", 0x6C, "sin(a)"),
    _math("vcos", 0x6D, "cos(a)"),
    _math("vtan", 0x6E, "tan(a)"),
    _math("vpow", 0x6F, "a to the power b", reads="a b"),
    _math("vatan2", 0x70, "the angle of the point (b, a)", reads="a b"),

    # A reduction's dst has the extents of its sources, and stride 0 on the axes that it folds.
    # It starts from the identity, or from dst if `accumulate` is not 0.
    _reduce("radd", 0x78, Types.NUMBER, "vadd"),
    _reduce("rmul", 0x79, Types.NUMBER, "vmul"),
    _reduce("rmin", 0x7A, Types.NUMBER, "vmin"),
    _reduce("rmax", 0x7B, Types.NUMBER, "vmax"),
    _reduce("rand", 0x7C, Types.BITS, "vand"),
    _reduce("ror", 0x7D, Types.BITS, "vor"),
    _reduce("rxor", 0x7E, Types.BITS, "vxor"),
    Instr("rdot", 0x7F, Unit.VECTOR, (_DST, *_FACTORS, *_scalars("accumulate")),
          "Fold a * b into dst with fused multiply-adds.", Types.NUMBER),
)
# fmt: on

INSTRUCTIONS: dict[str, Instr] = {instr.name: instr for instr in TABLE}
# For each instruction that has a multicast form, the name of that form.
MULTICASTS = {instr.multicast_of: instr.name for instr in TABLE if instr.multicast_of}
