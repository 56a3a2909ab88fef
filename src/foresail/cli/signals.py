import signal
import threading


def stop_event() -> threading.Event:
    """Set by Ctrl-C, or by the signal that stops a container."""
    stop = threading.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: stop.set())
    return stop
