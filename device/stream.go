package device

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
)

// A stream is an outbox and the state of the connection that sends it. Readings and waveforms each
// have their own, because a connection's acknowledgements are ordered.
type stream struct {
	topicLeaf    string
	outbox       *outbox
	mqttClientID string // reused for each connection, so that the hub closes the previous one
	reportAcked  func(messageBatch)

	mu            sync.Mutex
	connectionErr error // why there is no connection, or nil
}

func newStream(topicLeaf string, box *outbox, reportAcked func(messageBatch)) *stream {
	// The suffix "-waveforms" tells the hub that no reading waits for that connection's acknowledgements.
	clientID := rand.Text() + "-" + topicLeaf
	return &stream{topicLeaf: topicLeaf, outbox: box, mqttClientID: clientID, reportAcked: reportAcked, connectionErr: errors.New("not connected yet")}
}

func (s *stream) getConnectionErr() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connectionErr
}

func (s *stream) setConnectionErr(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connectionErr = err
}

// flushStream waits until the hub has acknowledged every entry that is now in s.
func (c *Client) flushStream(ctx context.Context, s *stream) error {
	last := s.outbox.getLastSequenceNumber()
	for {
		done, progress := s.outbox.isAckedThrough(last)
		if done {
			return nil
		}
		select {
		case <-progress:
		case <-c.closedSignal:
			return ErrClosed
		case <-ctx.Done():
			return fmt.Errorf("%d %s are not acknowledged: %w", s.outbox.countPending(), s.outbox.limit.entryNoun, errors.Join(ctx.Err(), s.getConnectionErr()))
		}
	}
}
