"""A direct exchange. The first core of each chip queues all of it at once."""

from __future__ import annotations

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.build_loops.collectives.addressing import (
    ARRIVED,
    READY,
    Addressing,
)
from npu_compiler.backend.build_loops.collectives.pieces import Piece
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.values import Integer
from npu_compiler.backend.links import routes
from npu_compiler.backend.links.routes import Direct


class DirectLowering:
    def __init__(self, code: CodeBuilder, op: Collective, addressing: Addressing) -> None:
        self._code, self._op, self._addressing = code, op, addressing
        self._ready, self._arrived = addressing.counter(READY), addressing.counter(ARRIVED)
        self._whole = Piece(0, 0, op.rows, op.columns)
        self._queues = code.target.link.queues

    def start(self) -> None:
        code, addressing, route = self._code, self._addressing, self._op.route
        assert isinstance(route, Direct)
        addressing.load_route()
        sends, receives = addressing.field(routes.SENDS), addressing.field(routes.RECEIVES)
        self._invite_senders(sends, receives)
        self._send(sends)
        if route.leaves_gaps:
            with code.when(receives, "eq", 0):
                result = addressing.memref(self._op.result, 0, self._whole)
                code.issue("put", result, addressing.zeros(), addressing.chip, 0)
        # These land once the puts have, and then what they read may be overwritten.
        for link in range(self._queues):
            code.issue("signal", self._arrived, addressing.chip, link)
        code.issue("hold", self._arrived, code.compute("add", receives, self._queues), 0)

    def finish(self) -> None:
        self._code.issue("wait", self._arrived, 0)

    def _invite_senders(self, sends: Integer, receives: Integer) -> None:
        with self._code.each(0, receives) as i:
            at = (sends, routes.SEND_FIELDS), (i, routes.RECEIVE_FIELDS)
            sender, link = (
                self._addressing.field(routes.DIRECT_FIELDS + field, *at)
                for field in (routes.SENDER, routes.RECEIVE_LINK)
            )
            self._code.issue("signal", self._ready, sender, link)

    def _send(self, sends: Integer) -> None:
        code, op, addressing = self._code, self._op, self._addressing
        # The first hold expects the invitations, and all of them wait for what is expected.
        for queue in range(self._queues):
            code.issue("hold", self._ready, 0 if queue else sends, queue)
        with code.each(0, sends) as i:
            chip, link, from_block, to_block = (
                addressing.field(routes.DIRECT_FIELDS + field, (i, routes.SEND_FIELDS))
                for field in range(routes.SEND_FIELDS)
            )
            origin = addressing.memref(op.origin, from_block, self._whole)
            code.issue(
                "put", addressing.memref(op.result, to_block, self._whole), origin, chip, link
            )
            code.issue("signal", self._arrived, chip, link)
