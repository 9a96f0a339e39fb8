// Package wakeup notifies goroutines of pending work and of ticks, without blocking the sender.
package wakeup

import (
	"context"
	"iter"
	"sync"
	"time"
)

// Signal wakes the one goroutine that receives from it. Sends made while the receiver is busy are
// coalesced into one.
type Signal chan struct{}

// NewSignal returns a Signal with no pending notification.
func NewSignal() Signal { return make(Signal, 1) }

// Send notifies the receiver of s. It never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A Broadcaster wakes all subscribed goroutines each time NotifyAll is called. The zero value is
// ready to use.
type Broadcaster struct {
	mu            sync.Mutex
	closeOnNotify chan struct{}
}

// Subscribe returns a channel that the next NotifyAll closes.
func (b *Broadcaster) Subscribe() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closeOnNotify == nil {
		b.closeOnNotify = make(chan struct{})
	}
	return b.closeOnNotify
}

// NotifyAll wakes every goroutine that has called Subscribe since the previous NotifyAll.
func (b *Broadcaster) NotifyAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closeOnNotify != nil {
		close(b.closeOnNotify)
		b.closeOnNotify = nil
	}
}

// IterateTicks yields the time after each interval, until ctx ends. Ticks that pass while the loop's
// body runs are coalesced into one.
func IterateTicks(ctx context.Context, interval time.Duration) iter.Seq[time.Time] {
	return func(yield func(time.Time) bool) {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ctx.Done():
				return
			case now := <-ticks:
				if !yield(now) {
					return
				}
			}
		}
	}
}
