"""LLVM values that behave as numbers, so that code which emits vector instructions reads as arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

INT32, INT64 = ir.IntType(32), ir.IntType(64)


def float_type(itemsize: int) -> ir.Type:
    return ir.FloatType() if itemsize == 4 else ir.DoubleType()


def _suffix(kind: ir.Type) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


class Value:
    """A float, integer, mask or pointer, scalar or vector. Python numbers take the type of the other operand."""

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value) -> None:
        self.builder, self.raw = builder, raw

    @property
    def element(self) -> ir.Type:
        return self.raw.type.element if isinstance(self.raw.type, ir.VectorType) else self.raw.type

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, ir.FloatType | ir.DoubleType)

    @property
    def itemsize(self) -> int:
        return (4 if isinstance(self.element, ir.FloatType) else 8) if self.is_float else self.element.width // 8

    @property
    def lanes(self) -> int:
        return int(self.raw.type.count)

    def _new(self, raw: ir.Value) -> Value:
        return Value(self.builder, raw)

    def _shaped(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.lanes) if isinstance(self.raw.type, ir.VectorType) else element

    def like(self, other: Value | float) -> Value:
        """`other` itself if it is a value, or else a constant of this value's type."""
        if isinstance(other, Value):
            return other
        scalar = self.element(float(other) if self.is_float else int(other))
        is_vector = isinstance(self.raw.type, ir.VectorType)
        return self._new(self.raw.type([scalar] * self.lanes) if is_vector else scalar)

    def _binary(self, for_floats: str, for_integers: str, other: Value | float) -> Value:
        operands = self.raw, self.like(other).raw
        if self.is_float:  # "contract" permits fused multiply-adds and, unlike fastmath, keeps NaN
            return self._new(getattr(self.builder, for_floats)(*operands, flags=["contract"]))
        return self._new(getattr(self.builder, for_integers)(*operands))

    def __add__(self, other: Value | float) -> Value:
        if self.raw.type.is_pointer:
            return self._new(self.builder.gep(self.raw, [other.raw if isinstance(other, Value) else INT64(other)]))
        return self._binary("fadd", "add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._binary("fsub", "sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._binary("fmul", "mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary("fdiv", "sdiv", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Value:
        return self._new(self.builder.fneg(self.raw) if self.is_float else self.builder.neg(self.raw))

    def __abs__(self) -> Value:
        return self.call("fabs")

    def __and__(self, other: Value | int) -> Value:
        return self._new(self.builder.and_(self.raw, self.like(other).raw))

    def __or__(self, other: Value | int) -> Value:
        return self._new(self.builder.or_(self.raw, self.like(other).raw))

    def __xor__(self, other: Value | int) -> Value:
        return self._new(self.builder.xor(self.raw, self.like(other).raw))

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Value | int) -> Value:
        return self._new(self.builder.shl(self.raw, self.like(other).raw))

    def __rshift__(self, other: Value | int) -> Value:
        """A logical shift: zeros come in."""
        return self._new(self.builder.lshr(self.raw, self.like(other).raw))

    def compare(self, operator: str, other: Value | float) -> Value:
        """A mask. As in NumPy, NaN satisfies only "!="."""
        for_floats = self.builder.fcmp_unordered if operator == "!=" else self.builder.fcmp_ordered
        emit = for_floats if self.is_float else self.builder.icmp_signed
        return self._new(emit(operator, self.raw, self.like(other).raw))

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("<", other)

    def __le__(self, other: Value | float) -> Value:
        return self.compare("<=", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.compare(">", other)

    def __ge__(self, other: Value | float) -> Value:
        return self.compare(">=", other)

    def call(self, name: str, *others: Value | float) -> Value:
        """Apply an LLVM intrinsic, such as "sqrt", whose operands and result share this value's type."""
        operands = [self.raw, *(self.like(other).raw for other in others)]
        return call(self.builder, f"llvm.{name}.{_suffix(self.raw.type)}", self.raw.type, *operands)

    def fma(self, factor: Value | float, addend: Value | float) -> Value:
        """`self * factor + addend`, fused where the processor can."""
        return self.call("fmuladd", factor, addend)

    def at_least(self, floor: Value | float) -> Value:
        """One instruction, and NaN in this value comes through."""
        return where(self < floor, floor, self)

    def at_most(self, ceiling: Value | float) -> Value:
        return where(self > ceiling, ceiling, self)

    def as_integers(self) -> Value:
        """The same bits."""
        return self._new(self.builder.bitcast(self.raw, self._shaped(ir.IntType(8 * self.itemsize))))

    def as_floats(self) -> Value:
        return self._new(self.builder.bitcast(self.raw, self._shaped(float_type(self.itemsize))))

    def as_pointer(self, element: ir.Type) -> Value:
        """An integer as an address."""
        return self._new(self.builder.inttoptr(self.raw, element.as_pointer()))

    def convert(self, element: ir.Type) -> Value:
        """The same numbers in another element type. Integers are signed."""
        if element == self.element:
            return self
        result = self._new(element(None))
        wider = result.itemsize > self.itemsize
        if self.is_float:
            name = ("fpext" if wider else "fptrunc") if result.is_float else "fptosi"
        else:
            name = "sitofp" if result.is_float else "sext" if wider else "trunc"
        return self._new(getattr(self.builder, name)(self.raw, self._shaped(element)))

    def splat(self, lanes: int) -> Value:
        single = self.builder.insert_element(ir.VectorType(self.raw.type, 1)(None), self.raw, INT32(0))
        return self._new(single).shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """The chosen lanes of this vector followed by `other`."""
        mask = ir.VectorType(INT32, len(picks))(list(picks))
        return self._new(self.builder.shuffle_vector(self.raw, (other or self).raw, mask))

    def lane(self, index: int) -> Value:
        return self._new(self.builder.extract_element(self.raw, INT32(index)))

    def _typed(self, lanes: int | None) -> ir.Value:
        if lanes is None:
            return self.raw
        return self.builder.bitcast(self.raw, ir.VectorType(self.raw.type.pointee, lanes).as_pointer())

    def load(self, lanes: int | None = None, mask: Value | None = None) -> Value:
        """Read a scalar or an unaligned vector. Lanes outside `mask` are not touched, and read as zero."""
        pointer = self._typed(lanes)
        if mask is None:
            return self._new(self.builder.load(pointer, align=1))
        kind = pointer.type.pointee
        name = f"llvm.masked.load.{_suffix(kind)}.p0"
        return call(self.builder, name, kind, pointer, INT32(1), mask.raw, kind(None))

    def store(self, value: Value, mask: Value | None = None) -> None:
        pointer = self.builder.bitcast(self.raw, value.raw.type.as_pointer())
        if mask is None:
            self.builder.store(value.raw, pointer, align=1)
        else:
            name = f"llvm.masked.store.{_suffix(value.raw.type)}.p0"
            call(self.builder, name, ir.VoidType(), value.raw, pointer, INT32(1), mask.raw)


class Variable:
    """A value that a loop changes. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once(self._builder, initial.raw.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    def set(self, value: Value) -> None:
        self._builder.store(value.raw, self._slot)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> Value:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return Value(builder, builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands))


def where(mask: Value, chosen: Value | float, otherwise: Value | float) -> Value:
    """At least one of the two alternatives is a `Value`."""
    typed = chosen if isinstance(chosen, Value) else otherwise
    assert isinstance(typed, Value)
    return Value(mask.builder, mask.builder.select(mask.raw, typed.like(chosen).raw, typed.like(otherwise).raw))


def gather(pointers: Sequence[Value]) -> Value:
    vector = pointers[0].load().splat(len(pointers))
    for lane, pointer in enumerate(pointers[1:], 1):
        vector = Value(vector.builder, vector.builder.insert_element(vector.raw, pointer.load().raw, INT32(lane)))
    return vector


def scatter(vector: Value, pointers: Sequence[Value]) -> None:
    for lane, pointer in enumerate(pointers):
        pointer.store(vector.lane(lane))


def turned(vectors: Sequence[Value]) -> list[Value]:
    """A square transposed, by swapping the off-diagonal quarters of ever smaller squares."""
    square = list(vectors)
    size = lanes = len(square)
    while size := size // 2:
        upper = [i - size + lanes if i & size else i for i in range(lanes)]
        for i in (i for i in range(lanes) if not i & size):
            x, y = square[i], square[i + size]
            square[i], square[i + size] = x.shuffle(upper, y), x.shuffle([lane + size for lane in upper], y)
    return square


def lane_numbers(builder: ir.IRBuilder, lanes: int) -> Value:
    return Value(builder, ir.VectorType(INT32, lanes)(list(range(lanes))))


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes."""
    return lane_numbers(count.builder, lanes) < count.convert(INT32).splat(lanes)


@contextmanager
def loop(start: Value | int, stop: Value, step: int = 1) -> Iterator[Value]:
    """`for index in range(start, stop, step)`. LLVM is told not to unroll it, which only costs compile time."""
    builder, index = stop.builder, Variable(stop.like(start))
    test, body, end = (builder.append_basic_block(name) for name in ("test", "body", "end"))
    builder.branch(test)
    builder.position_at_end(test)
    current = index.get()
    builder.cbranch((current < stop).raw, body, end)
    builder.position_at_end(body)
    yield current
    index.set(current + step)
    hints = builder.module.add_metadata([body.parent.name + body.name])
    hints.operands = (hints, builder.module.add_metadata(["llvm.loop.unroll.disable"]))  # LLVM wants it to name itself
    builder.branch(test).set_metadata("llvm.loop", hints)
    builder.position_at_end(end)


@contextmanager
def function(module: ir.Module, name: str, *arguments: ir.Type) -> Iterator[list[Any]]:
    """Define a function that returns nothing, and give its arguments as values."""
    definition = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name)
    definition.attributes.add("noinline")
    definition.attributes.add("nounwind")
    builder = ir.IRBuilder(definition.append_basic_block())
    yield [Value(builder, argument) for argument in definition.args]
    builder.ret_void()
