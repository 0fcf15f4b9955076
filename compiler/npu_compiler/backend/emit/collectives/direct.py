"""A direct exchange. The first core of each chip queues all of it at once."""

from __future__ import annotations

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.emit.assembly import Assembly
from npu_compiler.backend.emit.collectives.operands import (
    ARRIVED,
    READY,
    Operands,
)
from npu_compiler.backend.emit.collectives.pieces import Piece
from npu_compiler.backend.links import routes
from npu_compiler.backend.links.routes import Direct
from npu_compiler.backend.links.topology import LINKS
from npu_visa.program import Scalar


class DirectEmitter:
    def __init__(self, assembly: Assembly, op: Collective, operands: Operands) -> None:
        self._assembly, self._op, self._operands = assembly, op, operands
        self._ready, self._arrived = operands.counter(READY), operands.counter(ARRIVED)
        self._whole = Piece(0, 0, op.rows, op.columns)

    def start(self) -> None:
        assembly, operands, route = self._assembly, self._operands, self._op.route
        assert isinstance(route, Direct)
        operands.load_route()
        sends, receives = operands.field(routes.SENDS), operands.field(routes.RECEIVES)
        self._invite_senders(sends, receives)
        self._send(sends)
        if route.leaves_gaps:
            with assembly.unless("bne", receives, 0):
                result = operands.region(self._op.result, 0, self._whole)
                assembly.emit("put", result, operands.zeros(), operands.chip, 0)
        # These land once the puts have, and then what they read may be overwritten.
        for link in range(LINKS):
            assembly.emit("signal", self._arrived, operands.chip, link)
        assembly.emit("hold", self._arrived, assembly.compute("add", receives, LINKS), 0)

    def finish(self) -> None:
        self._assembly.emit("wait", self._arrived, 0)

    def _invite_senders(self, sends: Scalar, receives: Scalar) -> None:
        with self._assembly.each(0, receives) as i:
            at = (sends, routes.SEND_FIELDS), (i, routes.RECEIVE_FIELDS)
            sender, link = (
                self._operands.field(routes.DIRECT_FIELDS + field, *at)
                for field in (routes.SENDER, routes.RECEIVE_LINK)
            )
            self._assembly.emit("signal", self._ready, sender, link)

    def _send(self, sends: Scalar) -> None:
        assembly, op, operands = self._assembly, self._op, self._operands
        # The first hold expects the invitations, and all of them wait for what is expected.
        for queue in range(LINKS):
            assembly.emit("hold", self._ready, 0 if queue else sends, queue)
        with assembly.each(0, sends) as i:
            chip, link, from_block, to_block = (
                operands.field(routes.DIRECT_FIELDS + field, (i, routes.SEND_FIELDS))
                for field in range(routes.SEND_FIELDS)
            )
            origin = operands.region(op.origin, from_block, self._whole)
            assembly.emit(
                "put", operands.region(op.result, to_block, self._whole), origin, chip, link
            )
            assembly.emit("signal", self._arrived, chip, link)
