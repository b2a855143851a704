"""The one thread that talks to the server for a client, for threads and for asyncio alike.

Callers only hand it tickets and wait, so no interrupt or cancellation can stop a call half way.
It has at most two calls under way: `beehive_attend`, and one for a ticket or for triggers.
A schedule that is idle is only a ticket that waits for its next claim.
"""

import itertools
import json
import math
import os
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ._errors import CANCELLED, Error, NoReply, NotAcquired, Refused, is_transient, log
from ._link import Link, Row
from ._options import DEFAULT_LEASE, Duration, JobSpec, LockSpec, encode, interval, patience
from ._process import clock, this_process
from ._switchboard import Call, Switchboard
from ._ticket import TAKEN_AWAY, State, Ticket, time_limit

_PATH = b"_path($1, $2, thread => $3, lease => $4, description => $5"
_PLAIN = _PATH.removeprefix(b"_path") + b", shared => $6, permits => $7, metadata => $8"
_TRY = b"SELECT beehive_acquire%b, wait => '0')"
_TRY_OR_REQUEST = b"""SELECT token, CASE WHEN token IS NULL THEN beehive_request%b)::text END
    FROM beehive_acquire%b, wait => '0') AS token"""
_ATTEND = b"CALL beehive_attend($1, $2, $3)"
# With no token, it also ends a request, and a grant whose reply was lost.
_RELEASE = b"SELECT beehive_release($1, $2, thread => $3)"
_ABANDON = b"SELECT beehive_release($1, $2, token => $3)"
_FINISH = b"SELECT beehive_job_finish($1, $2, token => $3)"
_FAIL = b"SELECT beehive_job_fail($1, $2, token => $3, error => $4, interrupted => $5)"
_BRIEFLY = b" FROM set_config('lock_timeout', '100ms', true)"
_CLAIM = b"""
    SELECT token, name, extract(epoch FROM scheduled_at), attempt,
           extract(epoch FROM next_at) - extract(epoch FROM clock_timestamp()), is_due
    FROM beehive_job_claim(node => $1, %b)"""
_TRIGGERED = b"SELECT to_json(beehive_job_triggered())"

# How often the clock and the callers' events are looked at. A timer stands still in a suspend.
_TICK = 0.1
_LONGEST_WAIT = 10.0
# How long a first try may wait for its turn at a connection, however short the caller's wait.
_LONGEST_TURN = 15.0
_LONGEST_RELEASE = 5.0
# A success that is not recorded is run again, so it is worth more patience.
_LONGEST_FINISH = 60.0
# The server forgets a schedule that no host brings.
_CLAIM_EVERY = 110.0
_POLL_EVERY = 1.5
# How soon an attempt asks whether it was cancelled. After that the server sets the pace.
_FIRST_LOOK = 1.0


class Node:
    """A client's identity in one process. Only the public methods are for the callers' threads."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._id = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(8)}"
        self._numbers = itertools.count(1)
        self._running = threading.Lock()
        self._closed = False
        self._board = Switchboard(settings, self._unreachable)
        self._tickets: dict[str, Ticket] = {}
        self._holds: set[Ticket] = set()
        self._waiters: set[Ticket] = set()
        # The tokens that are held or being given up, and those that nobody took from the last news.
        self._known: dict[int, Ticket] = {}
        self._unwanted: set[int] = set()
        self._queue: deque[Ticket] = deque()
        self._calling: Ticket | None = None
        self._attending: Call | None = None
        self._attend_at = self._sweep_at = self._poll_at = math.inf
        self._is_polling = False
        # A claim whose reply was lost may have left an attempt, which `beehive_attend` will show.
        self._is_in_doubt = False

    def ticket(self, spec: LockSpec | JobSpec, wait: float = math.inf) -> Ticket:
        return Ticket(spec, self._id, str(next(self._numbers)), wait)

    def ask(self, ticket: Ticket) -> None:
        self._post(partial(self._ask, ticket))

    def leave(self, ticket: Ticket) -> float:
        """Ends the wait, the hold or the attempt. Returns how long that is worth waiting for."""
        ticket.is_lost()
        ticket.has_left = True
        if ticket.is_done() or ticket.process != this_process():
            return 0
        self._post(partial(self._end, ticket))
        longest = _LONGEST_RELEASE if ticket.outcome is None else _LONGEST_FINISH
        return min(longest, max(ticket.after(1) - clock(), time_limit(ticket.lease)))

    def claim_now(self, job: str) -> None:
        self._post(partial(self._claim_now, {job}))

    def close(self) -> None:
        self._closed = True
        self._board.post(lambda: self._sweep(clock()))

    def _post(self, task: Callable[[], None]) -> None:
        self._board.post(task)
        if not self._running.locked():
            threading.Thread(target=self._run, name="beehive", daemon=True).start()

    def _run(self) -> None:
        # Several may start at once, and a post may come just as one ends.
        while not self._board.inbox.empty() and self._running.acquire(blocking=False):
            self._board.wait(0)
            while self._tickets or not self._closed or not self._board.is_quiet():
                try:
                    self._turn()
                except Exception:  # noqa: BLE001 - this thread must live to declare losses.
                    log.exception("the client's thread failed, and carries on")
                    time.sleep(_TICK)
            self._board.close()
            self._running.release()

    def _turn(self) -> None:
        if (now := clock()) >= self._sweep_at:
            self._sweep(now)
        self._dispatch(now)
        wake_at = min(self._sweep_at, self._attend_at if self._attend_at > now else math.inf)
        self._board.wait(min(wake_at - now, _TICK if self._closed else math.inf))

    def _sweep(self, now: float) -> None:
        """Does whatever the clock or a caller's event has made due."""
        is_idle = not self._tickets and len(self._board.links) < 2 and self._board.is_quiet()
        self._sweep_at = math.inf if is_idle else now + _TICK
        for ticket in list(self._tickets.values()):
            if ticket.has_left or (ticket.block and ticket.block() is None):
                ticket.lose("its block has ended")
                self._end(ticket)
            if ticket.state is State.HELD:
                self._watch_hold(ticket, now)
            elif ticket.state is State.ASKING:
                self._watch_wait(ticket, now)
            if now >= ticket.call_at:
                self._enqueue(ticket)
            self._sweep_by(ticket.call_at)
        self._board.sweep(now)

    def _sweep_by(self, moment: float) -> None:
        self._sweep_at = min(self._sweep_at, moment)

    def _watch_hold(self, hold: Ticket, now: float) -> None:
        if now >= hold.after(3 / 4) or hold.loss:
            hold.is_lost()
            self._holds.discard(hold)
            # A release before then would take away the work's time to stop in.
            if now >= hold.after(1):
                self._end(hold)
            return
        self._sweep_by(hold.after(3 / 4))
        if now >= hold.after(1 / 2):
            # A call from before the renewal was due is still in its way.
            for call in self._board.links.values():
                is_in_way = call is self._attending or not self._attending
                if call and is_in_way and call.sent < hold.after(1 / 4):
                    call.deadline = min(call.deadline, call.sent + time_limit(hold.lease))

    def _watch_wait(self, ticket: Ticket, now: float) -> None:
        give_up_at = ticket.give_up_at
        if not ticket.has_tried:
            give_up_at = max(give_up_at, ticket.asked_at + _LONGEST_TURN)
        if ticket is self._calling:
            return
        if self._closed:
            self._refuse(ticket, Error("the client is closed"))
        elif now >= give_up_at or ticket.cancelled():
            self._refuse(ticket, NotAcquired(f"did not get the lock {ticket.name!r}"))
        else:
            self._sweep_by(give_up_at)

    def _dispatch(self, now: float) -> None:
        if not (self._holds or self._waiters or self._is_in_doubt):
            self._attend_at = math.inf
        while True:
            while self._queue and self._queue[0].state in (State.HELD, State.DONE):
                self._queue.popleft().is_calling = False
            must_attend = now >= self._attend_at and not self._attending
            must_poll = now >= self._poll_at
            may_call = not (self._calling or self._is_polling)
            if not (must_attend or (may_call and (self._queue or must_poll))):
                return
            if (link := self._board.free_link()) is None:
                self._board.open_another(now, _shortest(self._holds or self._tickets.values()))
                return
            if must_attend:
                self._attend(link)
            elif must_poll and not (self._queue and self._queue[0].state is State.ENDING):
                self._poll(link)
            else:
                self._call(link, self._queue.popleft())

    # A ticket's own calls.

    def _ask(self, ticket: Ticket) -> None:
        now = clock()
        self._tickets[ticket.number] = ticket
        self._sweep_by(now + _TICK)
        self._enqueue(ticket)
        self._watch_wait(ticket, now)

    def _enqueue(self, ticket: Ticket) -> None:
        ticket.call_at = math.inf
        if not ticket.is_calling:
            ticket.is_calling = True
            is_urgent = ticket.state is State.ENDING and not ticket.failures
            (self._queue.appendleft if is_urgent else self._queue.append)(ticket)

    def _call_again(self, ticket: Ticket, pause: float) -> None:
        ticket.call_at = clock() + pause
        self._sweep_by(ticket.call_at)

    def _call(self, link: Link, ticket: Ticket) -> None:
        spec, now = ticket.spec, clock()
        values = [encode(ticket.name), self._id.encode(), encode(ticket.thread or ticket.token)]
        on_reply = self._asked
        if ticket.state is State.ENDING:
            on_reply, sql = self._ended, _RELEASE if ticket.thread else _ABANDON
            if ticket.outcome:
                sql = _FAIL
                values += [encode(ticket.outcome), encode(ticket.is_interrupted)]
            elif ticket.outcome is not None:
                sql = _FINISH
            # An open transaction on this lock must not keep the other tickets waiting each time.
            sql += _BRIEFLY if ticket.failures else b""
        elif isinstance(spec, LockSpec):
            call, values = _PATH if spec.path else _PLAIN, values + spec.values
            if now < ticket.give_up_at:
                sql = _TRY_OR_REQUEST % (call, call)
            else:
                on_reply, sql = self._tried, _TRY % call
        else:
            claim = ticket.claimed_with = spec.claim
            sql, values = _CLAIM % claim.arguments, [values[1], *claim.values]
        self._calling, ticket.is_uncertain = ticket, True
        handlers = partial(on_reply, ticket), partial(self._failed, ticket)
        self._board.send(link, sql, values, Call(*handlers, now, now + time_limit(ticket.lease)))

    def _returned(self, ticket: Ticket, failure: Exception | None = None) -> None:
        if ticket is self._calling:
            self._calling = None
        ticket.is_calling, ticket.failure = False, failure
        ticket.failing_since = min(ticket.failing_since, clock()) if failure else math.inf

    def _tried(self, ticket: Ticket, row: Row, sent: float) -> None:
        if not (row[0] or ticket.failures or ticket in self._waiters):
            ticket.is_uncertain = False
        self._asked(ticket, row, sent)

    def _asked(self, ticket: Ticket, row: Row, sent: float) -> None:
        self._returned(ticket)
        ticket.has_tried, token, now = True, int(row[0] or 0), clock()
        is_job = ticket.job is not None
        if token and ticket.state is State.ASKING and now - sent > ticket.lease / 2:
            # Asking again gives a deadline that leaves time to work.
            self._failed(ticket, NoReply("the grant came too late to be used"))
            return
        if is_job and ticket.failures:
            ticket.doubted_at, ticket.failures = now, 0
        if ticket.doubted_at < math.inf:
            self._is_in_doubt, self._attend_at = True, now
        if is_job:
            ticket.is_due = row[5] == "t"
        if is_job and token:
            ticket.name, ticket.attempt = row[1], int(row[3])
            ticket.scheduled_at = datetime.fromtimestamp(float(row[2]), UTC)
        if ticket.state is State.ENDING:
            ticket.token = ticket.token or token
            (self._enqueue if ticket.token or not is_job else self._forget)(ticket)
        elif ticket.state is State.HELD:
            return
        elif token:
            self._grant(ticket, token, sent)
        elif is_job:
            self._plan_claim(ticket, float(row[4] or 0))
        elif self._waits_for_itself(ticket):
            cause = "this block holds it already, and would wait for itself for ever"
            self._refuse(ticket, Error(f"cannot wait for the lock {ticket.name!r}: {cause}"))
        else:
            self._waiters.add(ticket)
            ticket.was_queued |= now < ticket.give_up_at
            self._watch_wait(ticket, now)
            if ticket in self._waiters:
                self._attend_at = now

    def _plan_claim(self, ticket: Ticket, pause: float) -> None:
        assert isinstance(ticket.spec, JobSpec)
        if ticket.claimed_with is not ticket.spec.claim:
            pause = 0
        elif ticket.tick and not ticket.is_due:
            if ticket.doubted_at == math.inf:
                self._refuse(ticket, NotAcquired(f"no run of {ticket.name!r} is due"))
                return
            pause = _TICK
        elif pause < -_POLL_EVERY and not ticket.is_due:
            # Another host's scheduler has told of a later tick than this one's.
            pause = _POLL_EVERY
        self._call_again(ticket, min(max(pause, 0.05), _CLAIM_EVERY))
        self._poll_at = min(self._poll_at, clock() + _POLL_EVERY)
        ticket.notify()

    def _waits_for_itself(self, ticket: Ticket) -> bool:
        if ticket.give_up_at < math.inf or not isinstance(spec := ticket.spec, LockSpec):
            return False
        mine = (hold for hold in self._holds if hold.owner is ticket.owner and hold.owner)
        own = [hold.spec for hold in mine if hold.name == ticket.name]
        # Another holder of a semaphore may yet make room.
        all_shared = all(isinstance(held, LockSpec) and held.shared for held in own)
        return len(own) >= (spec.permits or 1 if all_shared else 1)

    def _grant(self, ticket: Ticket, token: int, sent: float) -> None:
        self._waiters.discard(ticket)
        self._holds.add(ticket)
        self._known[token] = ticket
        ticket.state, ticket.confirmed_at, ticket.call_at = State.HELD, sent, math.inf
        ticket.failure, ticket.token = None, token
        first_look = math.inf if ticket.job is None else sent + _FIRST_LOOK
        self._attend_at = min(self._attend_at, ticket.after(1 / 4), first_look)
        self._sweep_by(ticket.after(3 / 4))
        ticket.notify()

    def _failed(self, ticket: Ticket, error: Exception) -> None:
        self._returned(ticket, error)
        ticket.failures += 1
        if ticket.state is State.ENDING and ticket.job is not None and not ticket.token:
            self._forget(ticket)
        elif ticket.state is State.ENDING:
            is_over = clock() >= ticket.after(1) or not is_transient(error)
            if is_over:
                ticket.outcome = None
            # As long as `beehive_attend` renews it, the lease will not end it. A later call would
            # report a hold, but revive a request in silence.
            is_request = ticket.was_queued and not ticket.token and not self._closed
            if is_over and not (self._holds or self._waiters or is_request):
                self._forget(ticket)
            else:
                self._call_again(ticket, min((ticket.failures - 1) / 10, 1))
        elif ticket.state is State.ASKING:
            if self._is_fatal(ticket, error):
                ticket.is_uncertain &= ticket.failures > 1 or ticket in self._waiters
                self._refuse(ticket, error)
                return
            # A connection that died while it was idle says nothing about the lock.
            ticket.has_tried |= ticket.failures > 1 or isinstance(error, NoReply)
            pause = min((ticket.failures - 1) / 10, ticket.lease / 10, 1)
            self._call_again(ticket, pause if is_transient(error) else _POLL_EVERY)
            ticket.notify()

    def _is_fatal(self, ticket: Ticket, error: Exception) -> bool:
        if ticket.is_in_background and ticket.has_tried:
            return False
        if ticket.tick and clock() >= ticket.failing_since + ticket.lease:
            return True
        # A wrong password or address must not look like a long wait. A schedule awaits its server.
        is_wrong = ticket.job is None or isinstance(error, Refused)
        return not is_transient(error) or (is_wrong and not self._board.has_connected)

    def _unreachable(self, error: Exception) -> None:
        queued, self._queue = self._queue, deque()
        for ticket in queued:
            self._failed(ticket, error)
        self._not_attended(error)
        self._plan_poll()

    def _refuse(self, ticket: Ticket, refusal: Exception) -> None:
        if isinstance(refusal, NotAcquired):
            refusal.__cause__ = ticket.failure
        self._end(ticket)
        ticket.refusal = refusal
        ticket.notify()

    def _end(self, ticket: Ticket) -> None:
        if ticket.state in (State.ENDING, State.DONE):
            return
        self._holds.discard(ticket)
        self._waiters.discard(ticket)
        ticket.state, ticket.failures = State.ENDING, 0
        ticket.confirmed_at = min(ticket.confirmed_at, clock())
        if ticket.job is not None and not ticket.has_begun:
            ticket.outcome, ticket.is_interrupted = "the host did not begin this attempt", True
        if ticket.token or (ticket.is_uncertain if ticket.job is None else ticket is self._calling):
            self._enqueue(ticket)
        else:
            self._forget(ticket)

    def _ended(self, ticket: Ticket, row: Row, sent: float) -> None:
        self._returned(ticket)
        # After a failure, an earlier try may have worked, and only its reply been lost.
        if row[0] != "t" and not ticket.failures:
            ticket.loss = ticket.loss or TAKEN_AWAY
        root = ticket.name.partition("/")[0]
        if any(waiter.name.startswith(root) for waiter in self._waiters):
            self._attend_at = sent
        self._forget(ticket)
        if ticket.job is not None and not ticket.has_begun:
            self._claim_now({ticket.job})

    def _forget(self, ticket: Ticket) -> None:
        self._tickets.pop(ticket.number, None)
        self._known.pop(ticket.token, None)
        ticket.state, ticket.call_at = State.DONE, math.inf
        ticket.notify()

    # Triggers.

    def _idle_schedules(self) -> list[Ticket]:
        jobs = (ticket for ticket in self._tickets.values() if ticket.job is not None)
        return [ticket for ticket in jobs if ticket.state is State.ASKING]

    def _plan_poll(self) -> None:
        self._poll_at = clock() + _POLL_EVERY if self._idle_schedules() else math.inf

    def _poll(self, link: Link) -> None:
        def polled(jobs: set[str]) -> None:
            self._is_polling = False
            self._claim_now(jobs)

        now, limit = clock(), time_limit(_shortest(self._tickets.values()))
        call = Call(
            lambda row, _: polled(set(json.loads(row[0] or "[]"))),
            lambda _: polled(set()),
            now,
            now + limit,
        )
        self._plan_poll()
        self._is_polling = True
        self._board.send(link, _TRIGGERED, [], call)

    def _claim_now(self, jobs: set[str]) -> None:
        for ticket in self._idle_schedules():
            if ticket.job in jobs:
                self._enqueue(ticket)

    # The call for the whole node.

    def _attend(self, link: Link) -> None:
        now, wait = clock(), 0.0
        holds = [hold for hold in self._holds if now < hold.after(3 / 4)]
        lease = _shortest(self._holds | self._waiters)
        blocks = bool(self._waiters) and link.is_direct and now >= self._board.poll_until
        if blocks and all(now < hold.after(1 / 4) for hold in holds):
            # A holder waits for less, so that a call that hangs leaves time for another.
            left = max(min(waiter.give_up_at for waiter in self._waiters) - now, 0.01)
            wait = min(lease / (8 if holds else 4), left, _LONGEST_WAIT)
        queued = [waiter for waiter in self._waiters if not waiter.is_calling]
        on_reply = partial(self._attended, holds, queued, blocks)
        call = Call(on_reply, self._not_attended, now, now + wait + time_limit(lease), wait > 0)
        self._attending, self._attend_at, self._is_in_doubt = call, math.inf, False
        held = ",".join(str(token) for token, it in self._known.items() if not it.is_disowned)
        values = [self._id.encode(), encode(f"{{{held}}}"), encode(interval(wait))]
        self._board.send(link, _ATTEND, values, call)

    def _attended(
        self, holds: list[Ticket], queued: list[Ticket], blocks: bool, row: Row, sent: float
    ) -> None:
        self._attending, news, now = None, json.loads(row[0]), clock()
        for token in news["lost"]:
            # A recalled hold still keeps the next holder out. It is given up when its work has
            # stopped, or a lease from now, when it has surely expired.
            if lost := self._known.get(token):
                reason = news["reasons"].get(str(token))
                lost.lose(TAKEN_AWAY if reason is None else f"it was recalled: {reason}")
                lost.is_disowned, lost.confirmed_at = True, now
                self._holds.discard(lost)
        for hold in holds:
            if hold.state is State.HELD and now < hold.after(3 / 4) and not hold.loss:
                hold.confirmed_at, hold.failure = sent, None
        unwanted = {it["token"] for it in news["gained"] if not self._take_up(it, sent)}
        repeats, self._unwanted = unwanted & self._unwanted, unwanted
        self._is_in_doubt |= bool(unwanted)
        for ticket in self._idle_schedules():
            if ticket.doubted_at <= sent and not unwanted:
                ticket.doubted_at = math.inf
        queued = [waiter for waiter in queued if waiter in self._waiters]
        for waiter in queued:
            waiter.failure = None
            if news["requests"] + len(unwanted) < len(queued):
                self._call_again(waiter, min(_TICK, waiter.lease / 10))
        pause = 0 if unwanted or (blocks and self._waiters) else max(news["next_in"], 0.002)
        renewals = (hold.after(1 / 4) for hold in self._holds)
        self._attend_at = min(self._attend_at, now + pause, *renewals)
        if repeats:
            self._attend_at = now + 0.025

    def _take_up(self, gained: dict[str, Any], sent: float) -> bool:
        """False if the next call may report it again."""
        token, job = gained["token"], gained["job"]
        if token in self._known:
            return True
        if ticket := self._tickets.get(gained["thread"]):
            # A grant that is too old to work with is renewed and reported by the next call.
            if ticket.state is not State.ASKING or clock() - sent > ticket.lease / 2:
                return False
            self._grant(ticket, token, sent)
            return True
        is_claiming = job is not None and self._calling and self._calling.job == job
        # The first news of it may be older than the end of its ticket.
        if token not in self._unwanted or is_claiming:
            return False
        stray = self.ticket(LockSpec(gained["name"], {}))
        stray.thread, stray.token, stray.job = gained["thread"], token, job
        self._tickets[stray.number] = self._known[token] = stray
        self._end(stray)
        return True

    def _not_attended(self, error: Exception) -> None:
        tickets = self._holds | self._waiters
        self._attending, self._is_in_doubt = None, False
        self._attend_at = clock() + min([_TICK, *(ticket.lease / 20 for ticket in tickets)])
        if getattr(error, "sqlstate", None) == CANCELLED:  # As by the role's statement_timeout.
            self._board.poll_until = clock() + 60
        for ticket in tickets:
            ticket.failure = error
            if ticket.state is State.ASKING and not is_transient(error):
                self._refuse(ticket, error)
            elif ticket.state is State.ASKING:
                ticket.notify()


def _shortest(tickets: Iterable[Ticket]) -> float:
    return min((ticket.lease for ticket in tickets), default=DEFAULT_LEASE)


class NodePerProcess:
    """Gives a forked child a node of its own, and leaves the parent's connections alone."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._nodes: dict[object, Node] = {}

    def get(self) -> Node:
        process = this_process()
        if process not in self._nodes:
            self._nodes.setdefault(process, Node(self._settings))
        return self._nodes[process]

    def ticket(
        self,
        spec: LockSpec | JobSpec,
        wait: Duration | None = None,
        cancel: threading.Event | None = None,
    ) -> tuple[Node, Ticket]:
        node = self.get()
        ticket = node.ticket(spec, patience(wait))
        if cancel:
            ticket.cancelled = cancel.is_set
        return node, ticket

    def __del__(self) -> None:
        if node := self._nodes.get(this_process()):
            node.close()
