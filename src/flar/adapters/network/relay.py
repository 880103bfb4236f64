"""Accepts connections, and relays all that are joined, from one trio task.

A task per direction would cost more than the relaying itself: see docs/adr/0009-one-relay-task.md.
"""

import errno
import os
import select
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import trio

from flar.adapters.linux import libc
from flar.adapters.network.flows import Flow, Pipes
from flar.adapters.network.sockets import borrowed, reset
from flar.domain.connections import Entry

_HANG_UP = select.EPOLLRDHUP | select.EPOLLHUP | select.EPOLLERR
_READ, _WRITE = select.EPOLLIN | _HANG_UP, select.EPOLLOUT | select.EPOLLERR
_EDGES = _READ | _WRITE | select.EPOLLET
_ACCEPTED = int(socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC)
_ACCEPTS_PER_TURN = 64
_TURN_SECONDS = 0.005
# An answer from this machine comes sooner than a sleeping process could be woken for it.
_SPIN_SECONDS = 0.0001


class Relay:
    def __init__(self) -> None:
        self._epoll, self._pipes = select.epoll(), Pipes()
        self._listeners: dict[int, Callable[[int], None]] = {}
        self._ends: dict[int, tuple[Flow, Flow]] = {}
        """By descriptor: the flow from it, and the flow into it."""
        self._pairs: dict[Flow, tuple[Flow, Entry]] = {}
        """By the flow out of the sandbox: the flow back, and where both are counted."""
        self._unfinished: set[Flow] = set()
        self._spare = os.dup(self._epoll.fileno())

    def __len__(self) -> int:
        return len(self._pairs)

    def listen(self, listener: socket.socket, accept: Callable[[int], None]) -> None:
        """`accept` takes over each accepted descriptor."""
        listener.setblocking(False)
        self._listeners[listener.fileno()] = accept
        self._epoll.register(listener, select.EPOLLIN)

    def stop_listening(self, listener: socket.socket) -> None:
        del self._listeners[listener.fileno()]
        self._epoll.unregister(listener)

    def join(self, inner: int, outer: int, entry: Entry, only: int | None = None) -> None:
        """Takes both descriptors over. With `only`, just so many bytes pass, and only inwards.

        A half-close is passed on, and so is a reset.
        """
        outward = Flow(inner, outer, self._pipes, sys.maxsize if only is None else 0)
        inward = Flow(outer, inner, self._pipes, only or sys.maxsize)
        self._ends[inner], self._ends[outer] = (outward, inward), (inward, outward)
        self._pairs[outward] = (inward, entry)
        self._epoll.register(inner, _EDGES)
        self._epoll.register(outer, _EDGES)

    @property
    def has_bytes_to_deliver(self) -> bool:
        return not all(outward.is_over for outward in self._pairs)

    def count(self) -> None:
        for outward, (inward, entry) in self._pairs.items():
            entry.add(outward.count, inward.count)
            outward.count = inward.count = 0

    async def run(self) -> None:
        while True:
            if self._unfinished:
                await trio.lowlevel.checkpoint()
            else:
                await trio.lowlevel.wait_readable(self._epoll.fileno())
            self.turn()

    def turn(self) -> None:
        poll, ends, clock = self._epoll.poll, self._ends, time.perf_counter
        now = active = clock()
        deadline = now + _TURN_SECONDS
        while now < deadline and now - active < _SPIN_SECONDS:
            events = poll(0, 64)
            is_busy = bool(events or self._unfinished)
            if self._unfinished:
                unfinished, self._unfinished = self._unfinished, set()
                for flow in unfinished:
                    self._pump(flow)
            for fd, mask in events:
                if fd in ends:
                    away, towards = ends[fd]
                    if mask & _READ:
                        away.has_hung_up = bool(mask & _HANG_UP)
                        self._pump(away)
                    if mask & _WRITE and towards.held:
                        self._pump(towards)
                elif fd in self._listeners:
                    self._accept(fd)
            if not is_busy:
                os.sched_yield()
            now = clock()
            active = now if is_busy else active

    def _pump(self, flow: Flow) -> None:
        outcome = "waiting" if flow.is_over else flow.pump()
        if outcome == "waiting":
            return
        if outcome == "more":
            self._unfinished.add(flow)
            return
        flow.is_over, back = True, self._ends[flow.sink][0]
        flow.release()
        if outcome == "source broke":
            with borrowed(flow.sink) as sink:
                reset(sink)
        elif not back.is_over:
            # If the sink is gone, what it sent before is still read by the other direction.
            with suppress(OSError):
                libc.call("shutdown", flow.sink, socket.SHUT_WR)
            return
        back.is_over = True
        back.release()
        outward = flow if flow in self._pairs else back
        inward, entry = self._pairs.pop(outward)
        entry.add(outward.count, inward.count)
        for fd in (flow.source, flow.sink):
            del self._ends[fd]
            # A child in mid-spawn may hold a copy, and then closing would not unregister it.
            self._epoll.unregister(fd)
            os.close(fd)

    def _accept(self, listener: int) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                fd = libc.call("accept4", listener, None, None, _ACCEPTED)
            except OSError as error:
                if error.errno == errno.EMFILE:
                    self._shed(listener)
                return
            self._listeners[listener](fd)

    def _shed(self, listener: int) -> None:
        """Out of descriptors. A spare one lets a client be refused instead of left waiting."""
        with suppress(OSError):  # There is no spare, or the client has left.
            os.close(self._spare)
            os.close(libc.call("accept4", listener, None, None, _ACCEPTED))
        self._spare = -1
        with suppress(OSError):  # Another connection has taken the free descriptor.
            self._spare = os.dup(self._epoll.fileno())
