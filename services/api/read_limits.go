package api

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
)

// These constants limit one caller's concurrent reads in one requestClass, on one process.
const (
	maxActiveReadsPerCaller = 4
	maxQueuedReadsPerCaller = 60
	// readQueueTimeout is how long a read may wait for a slot. It is shorter than the dashboard's
	// 10-second request timeout.
	readQueueTimeout = 8 * time.Second
)

// importQueueTimeout is how long an import waits for another to finish.
const importQueueTimeout = readQueueTimeout

// A requestClass is a set of routes that share a concurrency limit: each caller may run
// maxActiveReadsPerCaller of their requests at once, and queue more.
type requestClass struct {
	maxQueuedRequests int
	queueTimeout      time.Duration
}

var (
	defaultRequestClass = &requestClass{maxQueuedRequests: maxQueuedReadsPerCaller, queueTimeout: readQueueTimeout}
	// inMemoryRequestClass limits the routes in inMemoryRouteIDs. Its queue length equals
	// maxStreamsPerToken, the number of streams that one token may have open.
	inMemoryRequestClass = &requestClass{maxQueuedRequests: 1000, queueTimeout: readQueueTimeout}
	// downloadRequestClass limits the routes in downloadRouteIDs. Its queue timeout is long,
	// because a download holds its slot until the last byte is sent, which may take minutes.
	downloadRequestClass = &requestClass{maxQueuedRequests: maxQueuedReadsPerCaller, queueTimeout: 10 * time.Minute}
	// uploadRequestClass has no queue: over HTTP/2, a queued request's unread body would
	// fill the connection's flow-control window and stall the active uploads.
	uploadRequestClass = &requestClass{queueTimeout: readQueueTimeout}
)

// getRequestClass returns the class that limits r, or nil if none does.
func (r route) getRequestClass() *requestClass {
	switch {
	case r.getBodyLimitBytes() > defaultMaxRequestBodyBytes:
		return uploadRequestClass
	case r.isMutation() || r.isPublic || r.operationID == streamRouteID || r.operationID == traceStreamRouteID:
		return nil
	case slices.Contains(inMemoryRouteIDs, r.operationID):
		return inMemoryRequestClass
	case slices.Contains(downloadRouteIDs, r.operationID):
		return downloadRequestClass
	}
	return defaultRequestClass
}

var errTooManyReadsOrUploads = errors.New("too many reads or uploads are in progress")

var (
	// inMemoryRouteIDs lists the routes that are served from memory. They have their own class, so that
	// reads which wait for the store cannot stop a board from loading.
	inMemoryRouteIDs = []string{getSessionRouteID, "list-wards", "get-ward", "get-board", "list-alerts", "list-measures"}
	// downloadRouteIDs lists the routes that stream a file of any size.
	downloadRouteIDs = []string{"export-readings", "export-waveforms", "take-backup"}
	// readingHistoryRouteIDs lists the routes that decode whole hours of readings, which costs
	// memory and CPU time.
	readingHistoryRouteIDs = []string{
		"list-patient-readings", "list-device-readings", "get-trend", "list-patient-waveforms", "list-device-waveforms", "list-unclaimed",
		"fhir-search-observations", "fhir-last-observations", "fhir-read-observation",
	}
)

// streamRouteID is the id of the ward event stream's route, which streamLimiter limits instead of
// readLimiter.
const streamRouteID = "watch-ward"

// A requestSemaphore is a counting semaphore that limits concurrent requests. The channel holds one
// element for each request in progress.
type requestSemaphore chan struct{}

// acquire waits for a free slot in the semaphore. It returns errTooManyReadsOrUploads after
// timeout, or ctx's error.
func (s requestSemaphore) acquire(ctx context.Context, timeout time.Duration) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-time.After(timeout):
		return errTooManyReadsOrUploads
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s requestSemaphore) release() { <-s }

type readQueueKey struct {
	callerID string
	class    *requestClass
}

type readQueue struct {
	semaphore            requestSemaphore
	activeAndQueuedCount int
}

// A readLimiter bounds each caller's concurrent reads and uploads.
type readLimiter struct {
	mu     sync.Mutex
	queues map[readQueueKey]*readQueue

	// Unlike queues, importSemaphore and historyReadSemaphore are shared by all callers.
	importSemaphore      requestSemaphore
	historyReadSemaphore requestSemaphore // for readingHistoryRouteIDs
}

func newReadLimiter() *readLimiter {
	return &readLimiter{
		queues:               map[readQueueKey]*readQueue{},
		importSemaphore:      make(requestSemaphore, 1),
		historyReadSemaphore: make(requestSemaphore, max(2, runtime.GOMAXPROCS(0)/2)), // leaves half of the processors to ingest and the live feed
	}
}

// acquireImportSlot waits up to importQueueTimeout until no other spreadsheet is being imported,
// since one import can take hundreds of megabytes of memory.
func (l *readLimiter) acquireImportSlot(ctx context.Context) (release func(), err error) {
	return l.importSemaphore.release, l.importSemaphore.acquire(ctx, importQueueTimeout)
}

// acquire waits until callerID has a free slot in the requestClass of r, and returns the function
// that releases the slot. A route with no class never waits.
func (l *readLimiter) acquire(ctx context.Context, callerID string, r route) (release func(), err error) {
	key := readQueueKey{callerID: callerID, class: r.getRequestClass()}
	if key.class == nil {
		return func() {}, nil
	}
	semaphore, err := l.enqueue(key)
	if err != nil {
		return nil, err
	}
	if err := semaphore.acquire(ctx, key.class.queueTimeout); err != nil {
		l.dequeue(key)
		return nil, err
	}
	return func() {
		semaphore.release()
		l.dequeue(key)
	}, nil
}

func (l *readLimiter) enqueue(key readQueueKey) (requestSemaphore, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	queue := l.queues[key]
	if queue == nil {
		queue = &readQueue{semaphore: make(requestSemaphore, maxActiveReadsPerCaller)}
		l.queues[key] = queue
	}
	if queue.activeAndQueuedCount == maxActiveReadsPerCaller+key.class.maxQueuedRequests {
		return nil, errTooManyReadsOrUploads
	}
	queue.activeAndQueuedCount++
	return queue.semaphore, nil
}

func (l *readLimiter) dequeue(key readQueueKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queues[key].activeAndQueuedCount--
	if l.queues[key].activeAndQueuedCount == 0 {
		delete(l.queues, key)
	}
}

// limitHistoryReads wraps handler to hold historyReadSemaphore while it runs, if r is in
// readingHistoryRouteIDs. The semaphore is released before the response is written, so a slow
// client cannot keep it.
func limitHistoryReads[I, O any](s *Server, r route, handler func(context.Context, *I) (*O, error)) func(context.Context, *I) (*O, error) {
	if !slices.Contains(readingHistoryRouteIDs, r.operationID) {
		return handler
	}
	return func(ctx context.Context, in *I) (*O, error) {
		if err := s.readLimiter.historyReadSemaphore.acquire(ctx, readQueueTimeout); err != nil {
			return nil, err
		}
		defer s.readLimiter.historyReadSemaphore.release()
		return handler(ctx, in)
	}
}
