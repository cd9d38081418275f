"""Simulated devices: one thread for each, which meet at collectives."""

import collections
import threading
from collections.abc import Callable, Hashable, Sequence

from xlabench.core import EvaluationError, Value
from xlabench.ir import Node


class _Stopped(Exception):
    """Ends a device's thread because another one failed, or the user interrupted the run."""


class Network:
    """What the devices of one run share. It raises where they would wait for each other for ever."""

    def __init__(self, device_count: int) -> None:
        self.device_count = self._running = device_count
        self._changed = threading.Condition()
        self._mail: dict[Hashable, collections.deque[Value]] = collections.defaultdict(collections.deque)
        self._waiting: dict[int, Hashable] = {}
        self._failure: BaseException | None = None

    def check_running(self) -> None:
        if self._failure is not None:
            raise _Stopped

    def post(self, address: Hashable, value: Value) -> None:
        with self._changed:
            self._mail[address].append(value)
            self._changed.notify_all()

    def collect(self, device: int, address: Hashable) -> Value:
        with self._changed:
            self._waiting[device] = address
            while not self._mail[address]:
                self.check_running()
                if len(self._waiting) == self._running and not any(self._mail[a] for a in self._waiting.values()):
                    raise EvaluationError(f"device {device} waits for a device that will never get here")
                self._changed.wait()
            del self._waiting[device]
            return self._mail[address].popleft()

    def exchange(self, device: int, node: Node, value: Value) -> Sequence[Value]:
        """Each device's value at this instruction. Device 0 gathers them and hands them out."""
        self.post((id(node), "from", device), value)
        if device == 0:
            values = [self.collect(0, (id(node), "from", sender)) for sender in range(self.device_count)]
            for receiver in range(self.device_count):
                self.post((id(node), "to", receiver), values)
        gathered: Sequence[Value] = self.collect(device, (id(node), "to", device))
        return gathered

    def run(self, work: Callable[[int], Value]) -> list[Value]:
        """Do the work on every device. The first failure stops the others and is raised here."""
        results: list[Value] = [None] * self.device_count

        def run_device(device: int) -> None:
            try:
                results[device] = work(device)
            except BaseException as error:
                self._stop(error)
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

        threads = [threading.Thread(target=run_device, args=(d,), daemon=True) for d in range(self.device_count)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(0.05)  # A wait with no end cannot be interrupted on every system.
        except BaseException as error:
            self._stop(error)
            raise
        if self._failure is not None:
            raise self._failure
        return results

    def _stop(self, failure: BaseException) -> None:
        with self._changed:
            if self._failure is None:
                self._failure = failure
            self._changed.notify_all()
