"""Lets Ctrl-C stop a CPU's kernels, which run on XLA's threads, where Python can't reach them.

A thread counts the interrupts. A kernel gives up once the count changes, and its results fail.
"""

import ctypes
import functools
import signal
import socket
import threading

import llvmlite.binding as llvm

_count = ctypes.c_int32()
llvm.add_symbol("jaxopts_interrupts", ctypes.addressof(_count))


def listen() -> None:
    """Begins to count, if this thread may ask for signals."""
    if threading.current_thread() is threading.main_thread():
        _listen()


@functools.cache
def _listen() -> None:
    """Python writes each signal to one socket. If an event loop has asked for them, it keeps it."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    if (taken := signal.set_wakeup_fd(writer.fileno())) != -1:
        signal.set_wakeup_fd(taken)
    threading.Thread(target=_count_interrupts, args=(reader, writer), daemon=True).start()


def _count_interrupts(reader: socket.socket, writer: socket.socket) -> None:
    """A program with a handler of its own may want its work finished, so then nothing counts."""
    with reader, writer:
        while received := reader.recv(64):
            handler = signal.getsignal(signal.SIGINT)  # between cells, a notebook ignores it
            if signal.SIGINT in received and handler in (
                signal.default_int_handler,
                signal.SIG_IGN,
            ):
                _count.value += 1
