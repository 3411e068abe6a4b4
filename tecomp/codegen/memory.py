"""Loads and stores, of scalars and of vectors with any spacing and any mask."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tecomp.arith.polynomial import Monomial, Poly
from tecomp.codegen.builder import POINTER, Value, constant, llvm_type
from tecomp.codegen.function import FunctionWriter
from tecomp.codegen.masked_rows import MOST_LANES, load_masked_row
from tecomp.ir import dtypes, make
from tecomp.ir.expr import ONE, Call, Cast, Const, Expr, Var
from tecomp.ir.loops import Block, Buffer, Store, Transpose
from tecomp.ir.traverse import substitute
from tecomp.schedule.formula import NEARBY

_SEGMENT_BYTES = 16  # shuffles within so many bytes are the cheap ones


class MemoryWriter:
    """`value` evaluates an expression, and `vector` does so for all lanes."""

    def __init__(
        self, function: FunctionWriter, value: Callable[[Expr], Value], vector: Callable[[Expr], Value]
    ) -> None:
        self.f, self.value, self.vector = function, value, vector
        self._split: dict[tuple[Expr, Var], tuple[Poly, Poly] | None] = {}  # subscripts, by their lane

    def pointer(self, buffer: Buffer, index: Poly) -> Value:
        f, key = self.f, (buffer, index)
        pointer: Value | None = f.cached(key)
        if pointer is None:
            if () in index.terms:
                pointer = f.offset(self.pointer(buffer, index.varying), buffer.dtype, constant(index.terms[()]))
            else:
                pointer = self._advanced(buffer, index)
            if index.pure:
                f.remember(key, pointer)
        return pointer

    def _advanced(self, buffer: Buffer, index: Poly) -> Value:
        """Terms are added outermost first, so that each loop adds only its own."""
        f = self.f
        pointer, depth = f.lookup(buffer.view_of or buffer)
        groups: dict[int, dict[Monomial, int]] = {}
        for monomial, coefficient in index.terms.items():
            groups.setdefault(f.home(max(depth, *map(f.depth, monomial))), {})[monomial] = coefficient
        for level in sorted(groups):
            step = Poly(groups[level])
            advance, key = partial(self._advance, pointer, buffer.dtype, step), (pointer.text, buffer.dtype, step)
            pointer = (f.cached(key) or f.hoisted(key, level, advance)) if step.pure else advance()
        return pointer

    def _advance(self, pointer: Value, dtype: str, step: Poly) -> Value:
        f = self.f
        if f.innermost in step.free and (linear := step.linear_in(f.innermost)) and linear[0].constant != 1:
            factor, depth = linear[0].to_expr(), f.depth(f.innermost)
            if f.depth(factor) < depth:
                pointer, step = f.offset(pointer, dtype, f.multiple(depth, self.value(factor))), linear[1]
        return f.offset(pointer, dtype, self.value(step.to_expr())) if step.terms else pointer

    def _linear(self, index: Expr) -> tuple[Poly, Poly] | None:
        """The spacing of the lanes and the first one's index, if they are evenly spaced."""
        lane, varying = self.f.vector.lane, self.f.vector.varying
        if lane is None:
            return None
        if (index, lane) not in self._split:
            self._split[index, lane] = Poly.of(index).linear_in(lane)
        linear = self._split[index, lane]
        return linear if linear and linear[0].free.isdisjoint(varying) and linear[1].free.isdisjoint(varying) else None

    def _mask(self) -> Value:
        vector = self.f.vector
        return self.vector(vector.masks[-1]) if vector.masks else constant(True, "bool", vector.lanes)

    def _read(self, pointer: Value, dtype: str, lanes: int = 0) -> Value:
        return self.f.emit(f"load {llvm_type(dtype, lanes)}, {pointer}, align {dtypes.itemsize(dtype)}", dtype, lanes)

    def _write(self, pointer: Value, value: Value) -> None:
        self.f.line(f"store {value}, {pointer}, align {dtypes.itemsize(value.dtype)}")

    def _masked_read(self, kind: str, pointer: Value, dtype: str, mask: Value) -> Value:
        zero, alignment = constant(0, dtype, mask.lanes), constant(dtypes.itemsize(dtype), "int32")
        name = f"llvm.masked.{kind}.{zero.suffix}.{pointer.suffix}"
        return self.f.call(name, [pointer, alignment, mask, zero], dtype, mask.lanes)

    def _masked_write(self, kind: str, pointer: Value, value: Value, mask: Value) -> None:
        alignment = constant(dtypes.itemsize(value.dtype), "int32")
        self.f.call(f"llvm.masked.{kind}.{value.suffix}.{pointer.suffix}", [value, pointer, alignment, mask], None)

    def _is_masked_natively(self, dtype: str) -> bool:
        return self.f.target.avx512 or (self.f.target.masks and dtypes.itemsize(dtype) >= 4)

    def _is_full(self) -> Value:
        assert self.f.vector.extent is not None
        return self.value(make.le(self.f.vector.lanes, self.f.vector.extent))

    def _copy_busy_lanes(self, source: Value, destination: Value, dtype: str) -> None:
        """Of a vector that is not full: one piece for each bit of its extent."""
        f, extent = self.f, self.f.vector.extent
        assert extent is not None

        def copy(lanes: int) -> None:
            start = self.value(make.binary("and", extent, -2 * lanes))
            piece = self._read(f.offset(source, dtype, start), dtype, lanes if lanes > 1 else 0)
            self._write(f.offset(destination, dtype, start), piece)

        for bit in reversed(range(f.vector.lanes.bit_length() - 1)):
            needed = self.value(make.ne(make.binary("and", extent, 1 << bit), 0))
            f.branch(needed, partial(copy, 1 << bit), lambda: None)

    def _on_stack(self, value: Value) -> Value:
        place = self.f.at_entry(f"alloca {value.type}", POINTER)
        self._write(place, value)
        return place

    def _reversed(self, value: Value) -> Value:
        return self.f.shuffle(value, value, range(value.lanes)[::-1])

    def _each_lane(self, buffer: Buffer, spacing: Poly, first: Poly) -> list[Value]:
        """Idle lanes point to the last busy one."""
        vector, base = self.f.vector, self.pointer(buffer, first)
        pointers = [base]
        for lane in range(1, vector.lanes):
            # Each from the one before, where that can be: a register for each lane's distance would be too many.
            steps = ONE if vector.extent is None else make.minimum(make.sub(vector.extent, 1), lane)
            origin = pointers[-1] if vector.extent is None else base
            pointers.append(self.f.offset(origin, buffer.dtype, self.value(make.mul(spacing.to_expr(), steps))))
        return pointers

    def load(self, buffer: Buffer, index: Expr) -> Value:
        f, dtype = self.f, "uint8" if buffer.dtype == "bool" else buffer.dtype
        if f.varies(index):
            value = self._load_vector(buffer, index, dtype)
        else:
            value = self._read(self.pointer(buffer, Poly.of(index)), dtype)
        return f.binary("icmp ne", value, constant(0, dtype, value.lanes)) if buffer.dtype == "bool" else value

    def _load_vector(self, buffer: Buffer, index: Expr, dtype: str) -> Value:
        f, vector, lanes = self.f, self.f.vector, self.f.vector.lanes
        linear = self._linear(index)
        step = linear[0].constant if linear else None
        if linear and step == 1:
            return self._load_row(buffer, self.pointer(buffer, linear[1]), dtype)
        if linear and step == -1:
            pointer = self.pointer(buffer, linear[1] - (lanes - 1))
            if not vector.masks:
                return self._reversed(self._read(pointer, dtype, lanes))
            return self._reversed(self._masked_read("load", pointer, dtype, self._reversed(self._mask())))
        if linear and step and abs(step) <= min(NEARBY, lanes) and not vector.masks:
            return self._load_spaced(buffer, linear[1], dtype, [step * lane for lane in range(lanes)])
        is_tail = vector.masks and not vector.conditional
        if linear and step and 1 < step <= NEARBY and is_tail and self._is_masked_natively(dtype):
            return self._load_spaced_tail(buffer, linear[1], dtype, step)
        if not linear and not vector.masks and (repeated := self._repeating(index)):
            return self._load_spaced(buffer, repeated[0], dtype, repeated[1])
        if linear is None or vector.conditional:
            pointers = f.offset(f.lookup(buffer.view_of or buffer)[0], dtype, self.vector(index))
            return self._masked_read("gather", pointers, dtype, self._mask())
        spacing, first = linear

        def one_by_one() -> Value:
            return f.gather([self._read(pointer, dtype) for pointer in self._each_lane(buffer, spacing, first)])

        if step is not None or vector.masks:
            return one_by_one()
        adjacent = self.value(make.eq(spacing.to_expr(), 1))
        result: Value = f.branch(adjacent, lambda: self._read(self.pointer(buffer, first), dtype, lanes), one_by_one)
        return result

    def _repeating(self, index: Expr) -> tuple[Poly, list[int]] | None:
        """The first index and each lane's distance from it, for `base + (lane + a multiple of c) // c`."""
        vector = self.f.vector
        moving = [atom for atom in Poly.of(index).atoms() if self.f.varies(atom)]
        match moving:
            case [Call("floordiv", (numerator, Const(value=count))) as atom] if 1 < count < vector.lanes:
                scale, rest = Poly.of(index).factor_out(atom)
                linear = self._linear(numerator)
                if linear and linear[0].constant == scale.constant == 1:
                    quotient, remainder = linear[1].divide(Poly.of(count))
                    if not remainder.terms:
                        return rest + quotient, [lane // count for lane in range(vector.lanes)]
        return None

    def _load_row(self, buffer: Buffer, pointer: Value, dtype: str) -> Value:
        f, lanes = self.f, self.f.vector.lanes
        if not f.vector.masks or buffer.padded or buffer.scope == "registers":
            return self._read(pointer, dtype, lanes)
        if self._is_masked_natively(dtype) or (f.vector.conditional and lanes > MOST_LANES):
            return self._masked_read("load", pointer, dtype, self._mask())
        if f.vector.conditional:
            return load_masked_row(f, pointer, dtype, self._mask())

        def in_pieces() -> Value:
            place = self._on_stack(constant(0, dtype, lanes))
            self._copy_busy_lanes(pointer, place, dtype)
            return self._read(place, dtype, lanes)

        result: Value = f.branch(self._is_full(), lambda: self._read(pointer, dtype, lanes), in_pieces)
        return result

    def _load_spaced(self, buffer: Buffer, first: Poly, dtype: str, distances: Sequence[int]) -> Value:
        """Whole vectors cover the lanes. The last of them ends at the last element, never beyond."""
        f, lanes, low = self.f, len(distances), min(distances)
        span = max(distances) - low + 1
        width = min(lanes, 1 << (span.bit_length() - 1))
        result = Value("poison", dtype, lanes)
        for start in range(0, span, width):
            start = min(start, span - width)
            part = self._read(self.pointer(buffer, first + (low + start)), dtype, width)
            places = [distance - low - start for distance in distances]
            part = f.shuffle(part, part, [min(max(place, 0), width - 1) for place in places])
            result = f.shuffle(result, part, [lane + lanes * (0 <= at < width) for lane, at in enumerate(places)])
        return result

    def _load_spaced_tail(self, buffer: Buffer, first: Poly, dtype: str, step: int) -> Value:
        """Of a vector that is not full. Each whole vector is masked past the last busy lane's element."""
        f, (lanes, lane, extent) = self.f, (self.f.vector.lanes, self.f.vector.lane, self.f.vector.extent)
        assert lane is not None and extent is not None
        last, result = make.cast(make.mul(make.sub(extent, 1), step), "int32"), Value("poison", dtype, lanes)
        for start in range(0, (lanes - 1) * step + 1, lanes):
            mask = self.vector(make.le(make.add(Cast(lane, "int32"), start), last))
            part = self._masked_read("load", self.pointer(buffer, first + start), dtype, mask)
            places = [at * step - start for at in range(lanes)]
            result = f.shuffle(result, part, [lanes + x if 0 <= x < lanes else at for at, x in enumerate(places)])
        return result

    def _stored(self, buffer: Buffer, source: Expr) -> Value:
        value = self.vector(source)
        return self.f.convert("zext", value, "uint8") if buffer.dtype == "bool" else value

    def store(self, buffer: Buffer, index: Expr, source: Expr) -> None:
        f, vector, value = self.f, self.f.vector, self._stored(buffer, source)
        linear = self._linear(index)
        if not vector.lanes:
            self._write(self.pointer(buffer, Poly.of(index)), value)
        elif linear and linear[0].constant == 1:
            self._store_row(buffer, self.pointer(buffer, linear[1]), value)
        elif linear and not vector.conditional:
            # Idle lanes go first, so that the last busy one overwrites them.
            for lane, pointer in reversed(list(enumerate(self._each_lane(buffer, *linear)))):
                self._write(pointer, f.extract(value, lane))
        else:
            pointers = f.offset(f.lookup(buffer.view_of or buffer)[0], value.dtype, self.vector(index))
            self._masked_write("scatter", pointers, value, self._mask())
        f.stores[buffer.view_of or buffer] += 1

    def store_interleaved(self, block: Block, at: int) -> int:
        """Write the stores from `at` as one vector if they fill each other's gaps. Gives how many they were."""
        f, lanes, first = self.f, self.f.vector.lanes, block[at]
        if not isinstance(first, Store) or not lanes or f.vector.masks or not first.indices[0].pure:
            return 0
        linear = self._linear(first.indices[0])
        count = (linear[0].constant or 0) if linear else 0
        stores = [stmt for stmt in block[at : at + max(count, 0)] if isinstance(stmt, Store) and stmt.value.pure]
        places = [(stmt.buffer, (Poly.of(stmt.indices[0]) - first.indices[0]).constant) for stmt in stores]
        if not linear or not 1 < count == len(stores) or places != [(first.buffer, gap) for gap in range(count)]:
            return 0
        values = [self._stored(first.buffer, stmt.value) for stmt in stores]
        values += values[-1:] * ((1 << (count - 1).bit_length()) - count)
        while len(values) > 2:
            values = [f.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(values[::2], values[1::2], strict=True)]
        order = [lane + part * lanes for lane in range(lanes) for part in range(count)]
        self._write(self.pointer(first.buffer, linear[1]), f.shuffle(values[0], values[1], order))
        f.stores[first.buffer.view_of or first.buffer] += 1
        return count

    def _store_row(self, buffer: Buffer, pointer: Value, value: Value) -> None:
        f = self.f
        if not f.vector.masks:
            return self._write(pointer, value)
        mask = self._mask()
        if buffer.scope == "registers" or (buffer.padded and f.vector.conditional):
            return self._write(pointer, f.select(mask, value, self._read(pointer, value.dtype, value.lanes)))
        if buffer.padded:
            return self._write(pointer, f.select(mask, value, constant(0, value.dtype, value.lanes)))
        if f.vector.conditional or (f.target.quick_masked_stores and self._is_masked_natively(value.dtype)):
            return self._masked_write("store", pointer, value, mask)
        f.branch(
            self._is_full(),
            lambda: self._write(pointer, value),
            lambda: self._copy_busy_lanes(self._on_stack(value), pointer, value.dtype),
        )
        return None

    def prefetch(self, buffer: Buffer, index: Expr) -> None:
        for_reading_into_every_cache = [constant(argument, "int32") for argument in (0, 3, 1)]
        self.f.call("llvm.prefetch.p0", [self.pointer(buffer, Poly.of(index)), *for_reading_into_every_cache], None)

    def transpose(self, stmt: Transpose) -> None:
        f, side = self.f, make.constant(stmt.tile.shape[0]) or 0
        dtype = "uint8" if stmt.tile.dtype == "bool" else stmt.tile.dtype
        indices = [Poly.of(substitute(stmt.index, {stmt.row: Const(row)})) for row in range(side)]
        rows = [self._read(self.pointer(stmt.source, index), dtype, side) for index in indices]
        # First the squares that fit a segment, by interleaving; then those squares change places.
        segment = min(side, _SEGMENT_BYTES // dtypes.itemsize(dtype))
        half = segment // 2
        low = [lane - lane % segment + lane % segment // 2 + side * (lane % 2) for lane in range(side)]
        for _ in range(half.bit_length()):
            pairs = [(group + at, group + at + half) for group in range(0, side, segment) for at in range(half)]
            rows = [f.shuffle(rows[a], rows[b], [lane + up for lane in low]) for a, b in pairs for up in (0, half)]
        while segment < side:
            low = [lane - segment + side if lane & segment else lane for lane in range(side)]
            rows = [
                f.shuffle(rows[row & ~segment], rows[row | segment], [lane + (row & segment) for lane in low])
                for row in range(side)
            ]
            segment *= 2
        for number, row in enumerate(rows):
            self._write(self.pointer(stmt.tile, Poly.of(number * side)), row)
        f.stores[stmt.tile] += 1
