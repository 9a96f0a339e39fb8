package monitorapi

import (
	"context"
	"fmt"
	"time"
)

const maxDelayBetweenSnapshotCalls = time.Second

// A sharedSnapshotCall is one RPC for a ward's snapshot. Every fetchSnapshot call that begins
// before the RPC is sent waits for the same result.
type sharedSnapshotCall struct {
	done  chan struct{} // closed once batch and err are set
	batch EventBatch
	err   error
}

// fetchSnapshot returns a snapshot of ward that the monitor took after fetchSnapshot was called.
// Taking a snapshot blocks the monitor, so a Client has at most one snapshot request inflight per
// ward, however many viewers are waiting.
func (f *Client) fetchSnapshot(ctx context.Context, ward string) (EventBatch, error) {
	f.mu.Lock()
	call, isRunning := f.queuedSnapshotCallsByWard[ward]
	if call == nil {
		call = &sharedSnapshotCall{done: make(chan struct{})}
		f.queuedSnapshotCallsByWard[ward] = call
	}
	f.mu.Unlock()
	if !isRunning {
		go f.runSnapshotCalls(context.WithoutCancel(ctx), ward)
	}
	select {
	case <-call.done:
		return call.batch, call.err
	case <-ctx.Done():
		return EventBatch{}, fmt.Errorf("%w: %w", ErrNoMonitor, ctx.Err())
	}
}

// runSnapshotCalls sends the queued snapshot calls of ward, one at a time, until none is queued.
// Before each further call it sleeps for the previous call's duration, up to
// maxDelayBetweenSnapshotCalls, so that the monitor has half of its time for other work.
func (f *Client) runSnapshotCalls(ctx context.Context, ward string) {
	var pause time.Duration
	for f.hasQueuedSnapshotCall(ward) {
		time.Sleep(pause)
		f.mu.Lock()
		call := f.queuedSnapshotCallsByWard[ward]
		f.queuedSnapshotCallsByWard[ward] = nil
		f.mu.Unlock()

		start := time.Now()
		reply, err := f.callMonitor(ctx, Request{Op: OpGetBoardSnapshot, WardID: ward})
		call.batch = EventBatch{StreamPosition: reply.SnapshotStreamPosition, Events: []Event{newSharedEvent(SnapshotEventName, reply.BoardSnapshotJSON)}}
		call.err = err
		close(call.done)
		pause = min(time.Since(start), maxDelayBetweenSnapshotCalls)
	}
}

// hasQueuedSnapshotCall reports whether a snapshot call is queued for ward. If none is, it deletes
// the ward's map entry, so that the next fetchSnapshot starts a new runSnapshotCalls goroutine.
func (f *Client) hasQueuedSnapshotCall(ward string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.queuedSnapshotCallsByWard[ward] == nil {
		delete(f.queuedSnapshotCallsByWard, ward)
		return false
	}
	return true
}
