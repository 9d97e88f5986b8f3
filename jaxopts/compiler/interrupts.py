"""Lets Ctrl-C stop a CPU's kernels, which run on XLA's threads, where Python can't reach them.

A thread counts the interrupts. A kernel gives up once the count changes, and its results fail.
"""

import ctypes
import functools
import signal
import socket
import threading

count = ctypes.c_int32()


def listen() -> None:
    """Has Python write each signal to our socket, unless an event loop has asked for them.

    An event loop that ends, as IPython's does after each prompt, leaves them to nobody.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and (taken := signal.set_wakeup_fd(_socket())) != -1:
        signal.set_wakeup_fd(taken)


@functools.cache
def _socket() -> int:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    threading.Thread(target=_count_interrupts, args=(reader,), daemon=True).start()
    return writer.detach()


def _count_interrupts(reader: socket.socket) -> None:
    """A program with a handler of its own may want its work finished, so then nothing counts."""
    usual = signal.default_int_handler, signal.SIG_IGN  # between cells, a notebook ignores it
    with reader:
        while received := reader.recv(64):
            if signal.SIGINT in received and signal.getsignal(signal.SIGINT) in usual:
                count.value += 1
