package beehive

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	attendSQL = "CALL beehive_attend($1, $2, $3)"

	// Timers do not count the time for which the host is suspended, so none is longer than this.
	longestSleep = 250 * time.Millisecond
	// firstLook is how soon an attempt asks whether it was cancelled. After that the server sets the pace.
	firstLook = time.Second

	takenAway  = "the server no longer has this hold"
	notRenewed = "no renewal got through in time"
)

// upkeep is the state of the loop that keeps a client's holds and requests. One timer drives it, and
// goes on firing while a call hangs. Moments are readings of Client.now, and Client.mu guards it all.
type upkeep struct {
	holds    map[int64]*Hold
	waiters  map[string]*waiter      // by thread
	leaving  map[int64]time.Duration // tokens on their way out, and until when each is left alone
	claiming map[string]int          // jobs with a claim whose outcome is not known yet
	begun    map[int64]bool          // attempts that were handed to work, and that the server may still have

	timer     *time.Timer
	wakeAt    time.Duration // zero if the timer is not set
	askAt     time.Duration // when the waiters need the next call
	notBefore time.Duration
	told      []int64 // the tokens that the last call named
	failed    bool    // whether the last call did

	abandon   func() // set while a call is under way
	abandonAt time.Duration
}

// news is what beehive_attend answers.
type news struct {
	Gained   []gain
	Lost     []int64
	Reasons  map[int64]*string
	Requests int
	NextIn   float64 `json:"next_in"`
}

type gain struct {
	Name        string
	Thread, Job *string
	Token       int64
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// attend makes one call for these holds and waiters. It takes mu itself.
func (c *Client) attend(ctx context.Context, holds []*Hold, queued map[*waiter]int, lease, wait time.Duration) {
	n, sent, err := c.fetchNews(ctx, call{lease: lease, wait: wait, renews: true})
	_, direct := c.links.state()
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.tick()
	c.abandon()
	c.abandon, c.failed = nil, err != nil
	if err == nil {
		for _, stray := range c.takeIn(n, sent) {
			if stray.Job == nil || c.claiming[*stray.Job] == 0 {
				c.leaving[stray.Token] = forever
				go c.discard(context.Background(), stray, lease)
			}
		}
	}
	t := c.now()
	maps.DeleteFunc(queued, func(w *waiter, asks int) bool { return !w.queued || w.asks != asks })
	for w := range queued {
		w.failure = err
		if err == nil && n.Requests < len(queued) || err != nil && !transient(err) {
			w.wakeUp()
		}
	}
	if err != nil {
		c.askAt, c.notBefore = 0, t+min(100*time.Millisecond, lease/20)
		return
	}

	for _, h := range holds {
		if h.check(t) == nil {
			h.sent = sent
		}
		if h.lookAt < forever {
			h.lookAt = t + seconds(n.NextIn)
		}
	}
	told := n.Lost
	for _, g := range n.Gained {
		told = append(told, g.Token)
	}
	if slices.Equal(told, c.told) && (len(told) > 0 || t-sent < wait/2) {
		c.notBefore = t + min(25*time.Millisecond, lease/20)
	}
	c.told = told
	if direct {
		c.askAt = 0
	} else {
		c.askAt = min(c.askAt, t+max(seconds(n.NextIn), time.Millisecond))
	}
}

// fetchNews also tells when the call was sent. It takes mu itself.
func (c *Client) fetchNews(ctx context.Context, how call) (n news, sent time.Duration, err error) {
	how.sql, how.args, how.into = attendSQL, []any{c.node, nil, how.wait}, []any{&n}
	how.sending = func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		sent = c.now()
		maps.DeleteFunc(c.leaving, func(_ int64, until time.Duration) bool { return until <= sent })
		held := slices.AppendSeq(make([]int64, 0, len(c.holds)), maps.Keys(c.holds))
		how.args[1] = slices.AppendSeq(held, maps.Keys(c.leaving))
	}
	err = c.links.do(ctx, how)
	return n, sent, err
}

// discard ends a hold that nobody wants. If that fails, the hold is gained again. It takes mu itself.
func (c *Client) discard(ctx context.Context, g gain, lease time.Duration) error {
	end := call{sql: releaseTokenSQL, args: []any{g.Name, c.node, g.Thread, g.Token}, lease: lease}
	c.mu.Lock()
	if g.Job != nil && !c.begun[g.Token] {
		end.sql, end.args = failSQL, []any{g.Name, c.node, g.Token, errNotBegun.Error(), true}
	}
	c.mu.Unlock()
	_, err := c.farewell(ctx, end, 0)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		delete(c.leaving, g.Token)
		delete(c.begun, g.Token)
	} else if c.leaving[g.Token] == forever {
		c.leaving[g.Token] = c.now() + longestSleep
	}
	if g.Job != nil {
		c.wakeSchedules(*g.Job)
	}
	c.askNow()
	return err
}

// The methods below need mu.

// takeIn acts on news, and returns the gains that nobody here knows of.
func (c *Client) takeIn(n news, sent time.Duration) (strays []gain) {
	for _, token := range n.Lost {
		// A recalled hold still keeps the next holder out, so it is released only when its work has ended.
		if h, reason := c.holds[token], n.Reasons[token]; h != nil && reason != nil {
			h.lose("it was recalled: " + *reason)
		} else if h != nil {
			h.lose(takenAway)
		}
		delete(c.leaving, token)
	}
	for _, g := range n.Gained {
		if _, leaving := c.leaving[g.Token]; leaving || c.holds[g.Token] != nil {
			continue
		}
		if g.Thread != nil && c.waiters[*g.Thread] != nil {
			c.offer(c.waiters[*g.Thread], g.Token, sent)
		} else {
			strays = append(strays, g)
		}
	}
	return strays
}

// offer gives a waiter its hold. A grant that came too late to be used is left for the next call, which renews it.
func (c *Client) offer(w *waiter, token int64, sent time.Duration) {
	if w.hold == nil && c.now()-sent <= w.lease/2 {
		w.hold = c.keep(w.parent, &Hold{name: w.name, thread: &w.thread, token: token, spec: w.spec, sent: sent, lookAt: forever})
		w.wakeUp()
	}
}

func (c *Client) keep(parent context.Context, h *Hold) *Hold {
	h.client = c
	h.outer, _ = parent.Value(enclosing{}).(*Hold)
	h.ctx, h.cancel = context.WithCancelCause(context.WithValue(parent, enclosing{}, h))
	c.holds[h.token] = h
	c.hurry(h.spec.lease)
	c.wakeBy(min(h.after(1), h.lookAt))
	return h
}

// hurry keeps a call that began with longer leases in mind from hanging through this one.
func (c *Client) hurry(lease time.Duration) {
	c.abandonAt = min(c.abandonAt, c.now()+lease/4+timeLimit(lease))
}

func (c *Client) askNow() {
	c.askAt = 0
	if c.abandon == nil {
		c.tick()
	}
}

func (c *Client) wakeBy(moment time.Duration) {
	t := c.now()
	if moment = min(moment, t+longestSleep); c.wakeAt != 0 && c.wakeAt <= moment {
		return
	}
	c.wakeAt = moment
	if c.timer != nil {
		c.timer.Stop()
	}
	c.timer = time.AfterFunc(moment-t, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.wakeAt = 0
		c.tick()
	})
}

// tick declares overdue holds lost, and begins the next call if that is due.
func (c *Client) tick() {
	t := c.now()
	due, deadline, holdLease := forever, forever, forever
	for _, h := range c.holds {
		if h.check(t) == nil {
			due, deadline, holdLease = min(due, h.after(1), h.lookAt), min(deadline, h.after(3)), min(holdLease, h.spec.lease)
		}
	}
	lease, giveUpAt, queued := holdLease, forever, map[*waiter]int{}
	for _, w := range c.waiters {
		if w.queued && t < w.giveUpAt {
			due, lease, giveUpAt, queued[w] = min(due, c.askAt), min(lease, w.lease), min(giveUpAt, w.giveUpAt), w.asks
		}
	}
	idle := len(c.holds)+len(queued) == 0
	closed := idle && c.closing.Err() != nil
	if c.abandon != nil && (closed || t >= c.abandonAt) {
		c.abandon()
	}
	if closed {
		c.links.close()
	}
	if idle {
		return
	}

	if due = max(due, c.notBefore); c.abandon == nil && due <= t {
		// A lease counts from the start of a call, so two waits must leave time to replace a connection
		// that hangs. After a failure, a renewal is urgent.
		var wait time.Duration
		if _, direct := c.links.state(); direct && len(queued) > 0 && !c.failed {
			wait = min(longestWait, holdLease/8, lease/4, giveUpAt-t)
		}
		ctx, abandon := context.WithCancel(context.Background())
		c.abandon, c.abandonAt, c.askAt = abandon, forever, forever
		go c.attend(ctx, slices.Collect(maps.Values(c.holds)), queued, lease, wait)
	}
	if c.abandon != nil {
		due = forever
	}
	c.wakeBy(min(due, deadline))
}
