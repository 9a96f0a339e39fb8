package writer

import (
	"context"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
)

// parkedMessageReceiveTimeout is how long RequeueParkedMessages waits for the next parked message,
// which another consumer may have taken.
const parkedMessageReceiveTimeout = 10 * time.Second

// RequeueParkedMessages moves the messages now in the parked queue back to the store queue, and
// returns how many it moved. A message that still cannot be stored is parked again by a writer.
func RequeueParkedMessages(ctx context.Context, queues queue.DurableQueues) (movedCount int, err error) {
	parked, err := queues.GetStats(ctx, topology.ParkedQueue)
	if err != nil {
		return 0, fmt.Errorf("count the parked messages: %w", err)
	}
	consumer, err := queues.Consume(ctx, topology.ParkedQueue, 1)
	if err != nil {
		return 0, fmt.Errorf("read the parked messages: %w", err)
	}
	defer consumer.Close()

	for ; movedCount < parked.WaitingMessageCount; movedCount++ {
		select {
		case d, open := <-consumer.Deliveries():
			if !open {
				return movedCount, fmt.Errorf("read the parked messages: %w", errSubscriptionLost)
			}
			if err := queues.Publish(ctx, topology.StoreQueue, d.Body); err != nil {
				return movedCount, fmt.Errorf("move a parked message: %w", err)
			}
			if err := consumer.Ack(d); err != nil {
				return movedCount, fmt.Errorf("remove a parked message: %w", err)
			}
		case <-time.After(parkedMessageReceiveTimeout):
			return movedCount, nil
		case <-ctx.Done():
			return movedCount, ctx.Err()
		}
	}
	return movedCount, nil
}
