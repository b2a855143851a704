"""A job's attempts, in the caller's thread or in the background."""

import math
import threading
from collections.abc import Callable
from functools import partial

from ._errors import LockLost, log
from ._hold import Run, leave, wait_for
from ._node import NodePerProcess
from ._options import JobSpec
from ._process import this_process
from ._ticket import State, Ticket
from ._work import begin, record, require_finished

# The threads that are in `Schedule.stop`. None is waited for, since two might wait for each other.
_stopping: set[threading.Thread] = set()


def attempt(run: Run, work: Callable[[Run], object]) -> BaseException | None:
    """Returns the work's own error, and raises one that is a shutdown."""
    if not begin(run._ticket):
        return None
    try:
        require_finished(work(run))
    except BaseException as error:
        if not record(run._ticket, error):
            raise
        return error
    record(run._ticket, None)
    return None


class Schedule:
    """What `Client.serve` returns."""

    def __init__(
        self,
        nodes: NodePerProcess,
        spec: JobSpec,
        work: Callable[[Run], object],
        active: set["Schedule"],
    ) -> None:
        # The node would close if the application dropped its client, and nothing kept `nodes`.
        self._nodes, self._node = nodes, nodes.get()
        self._spec, self._work, self._active = spec, work, active
        self._is_stopped = False
        self._granted: Ticket | None = None
        self._worker: threading.Thread | None = None
        first = self._ask(is_first=True)
        try:
            active.add(self)
            wait_for(first, lambda: first.has_tried or first.refusal is not None, math.inf)
            if first.refusal:
                raise first.refusal
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Ends the schedule, sets `lost` of an attempt that is running, and waits for that to end.

        If the work saw `lost`, the attempt is interrupted: it is not counted, and is made again.
        """
        ticket = self._interrupt()
        _stopping.add(threading.current_thread())
        try:
            # A worker that names itself after this sees `must_stop`, and does not begin.
            if (worker := self._worker) not in _stopping:
                if worker:
                    worker.join()
                leave(self._node, ticket)
        finally:
            _stopping.discard(threading.current_thread())
        self._active.discard(self)

    def _interrupt(self) -> Ticket:
        self._is_stopped = True
        ticket = self._ticket
        ticket.must_stop = True
        ticket.notify()
        return ticket

    def _ask(self, is_first: bool = False) -> Ticket:
        ticket = self._ticket = self._node.ticket(self._spec)
        ticket.is_in_background, ticket.has_tried = True, not is_first
        ticket.cancelled = lambda: self._is_stopped
        ticket.listeners.append(partial(self._look, ticket))
        self._node.ask(ticket)
        return ticket

    def _look(self, ticket: Ticket, _: None) -> None:
        """Runs in the node's thread, which neither work nor a log may hold up."""
        if ticket.state is State.ASKING and ticket.has_news():
            _in_thread(ticket.is_answered)
        elif ticket.state is State.HELD and ticket.token and ticket is not self._granted:
            self._granted = ticket
            try:
                _in_thread(partial(self._serve, ticket))
            except RuntimeError as error:  # The process can start no more threads.
                ticket.has_begun, ticket.outcome = True, repr(error)
                self._node.leave(ticket)
                self._ask()

    def _serve(self, ticket: Ticket) -> None:
        self._worker = threading.current_thread()
        try:
            attempt(Run(self._node, ticket), self._work)
        finally:
            leave(self._node, ticket)
            if not self._is_stopped and ticket.process == this_process():
                self._ask()
        try:
            ticket.report()
        except LockLost as error:
            log.warning("%s", error)


def _in_thread(task: Callable[[], object]) -> None:
    threading.Thread(target=task, name="beehive-job", daemon=True).start()
