"""Which unit multiplies a contraction under a schedule, and how each operand's tile then lies."""

from kbuild import ir
from kbuild.core.records import frozen
from kbuild.core.rounding import round_up
from kbuild.ir.program import Machine
from kbuild.ir.tiles import LINE_BYTES, PIECE_BYTES, Level, MatrixUnit
from kbuild.tensor.contractions.forms import Contraction, Operand
from kbuild.tensor.schedules.schedule import Tiling
from kbuild.tensor.schedules.tiles import operands
from kbuild.tensor.schedules.tiles.by_vectors import PADDING_BYTES, Block
from kbuild.tensor.schedules.tiles.memory import Tile

# Around a softmax, threads take the scores' depth and the values' keys in slabs of so many.
SLAB, VALUES_SLAB, CPU_SLAB = 16, 8, 128


def unit_for(contraction: Contraction, machine: Machine, level: Level, may_round: bool) -> MatrixUnit | None:
    own = {one.type: one for one in machine.matrix_units if one.level == level}
    sides, is_chain = contraction.operands, bool(contraction.softmax)
    found = operands.narrow_floats(sides)
    if contraction.type != ir.F32 or (is_chain and not may_round):
        return None
    for type in sorted([*found, ir.BF16, ir.F32], key=lambda one: one.bits):
        is_exact = all(operands.is_exact_in(one, type) for one in sides)
        if type.bits == 8:
            fits = is_exact and may_round and not is_chain and len(found) == 1
        elif type == ir.F32:
            fits = not is_chain
        else:
            fits = is_exact or (may_round and (type in found or any(one.bits == 8 for one in found)))
        if fits and type in own:
            return own[type]
    return None


def rounding_of(contraction: Contraction, unit: MatrixUnit | None) -> float:
    """The relative error that it allows each product."""
    if unit is None:
        return 0.0
    is_exact = all(operands.is_exact_in(one, unit.type) for one in contraction.operands)
    return max(unit.error, 0.0 if is_exact and not contraction.softmax else unit.type.epsilon)


@frozen
class Layouts:
    contraction: Contraction
    tiling: Tiling
    machine: Machine
    unit: MatrixUnit | None

    @property
    def type(self) -> ir.Type:
        return self.unit.type if self.unit else self.contraction.type

    @property
    def score_depth(self) -> int:
        """With a unit, the scores' left side stays in shared memory whole."""
        assert self.contraction.softmax is not None
        if self.unit is None:
            return CPU_SLAB if self.machine.serial else SLAB
        extent = self.contraction.softmax.scores[0].left.depth.length
        is_known = extent.kind == "const"
        return (
            round_up(max(1, extent.data), LINE_BYTES // self.type.size_bytes)
            if is_known
            else self.tiling.columns
        )

    def _sizes(self, operand: Operand) -> tuple[int, int]:
        own, tiling = self.contraction, self.tiling
        across = {own.rows: tiling.rows, own.columns: tiling.columns, own.depth: tiling.depth}[operand.across]
        if operand.depth is not own.depth:
            return across, self.score_depth
        return across, VALUES_SLAB if own.softmax and not (self.unit or self.machine.serial) else tiling.depth

    def tile(self, operand: Operand) -> Tile:
        type, (across, depth), along = self.type, self._sizes(operand), operands.lies_along_depth(operand)
        if self.machine.serial:
            is_vectors = (operand.across is self.contraction.rows) == bool(self.contraction.softmax)
            across = across if is_vectors else round_up(across, Block.of(self.machine, type).lines)
            return Tile(
                operand,
                type,
                across,
                depth,
                along and not is_vectors,
                False,
                PADDING_BYTES // type.size_bytes,
            )
        if self.unit is None:
            # Threads that turn what they load would otherwise meet in one bank.
            return Tile(operand, type, across, depth, False, False, PIECE_BYTES // type.size_bytes * along)
        may_turn = self.unit.transposes and across * type.size_bytes % LINE_BYTES == 0
        if self.tiling.packs and not (operand.depth if along else operand.across).is_whole:
            along = not along
        return Tile(operand, type, across, depth, along or not may_turn, is_swizzled=True)

    @property
    def resident(self) -> list[Operand]:
        """Those that one tile holds for all of the depth."""
        own = self.contraction
        return [one for one in own.operands if own.softmax and self.unit and one.across is own.rows]

    @property
    def masks_by_zeros(self) -> bool:
        own = self.contraction
        ends = (*own.depth.lows, *own.depth.highs)
        is_masked = own.softmax and (
            own.softmax.mask.free or any(own.rows.indices & one.free for one in ends)
        )
        return own.masks_by_zeros or bool(is_masked and self.unit)

    @property
    def stage_bytes(self) -> int:
        return sum(self.tile(one).nbytes for one in self.contraction.operands if one not in self.resident)

    @property
    def resident_bytes(self) -> int:
        return sum(self.tile(one).nbytes for one in self.resident)
