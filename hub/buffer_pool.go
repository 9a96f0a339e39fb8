package hub

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// maxSmallMessageBytes is the size of the largest message that is buffered without counting
	// against a quota.
	maxSmallMessageBytes = 16 << 10
	// maxTotalBufferBytes limits the total size of the messages above maxSmallMessageBytes that are
	// being read and decoded. Each sender may use only maxSenderBufferBytes of the total, so that a
	// stalled sender blocks only itself.
	maxTotalBufferBytes  = 32 * maxSenderBufferBytes
	maxSenderBufferBytes = maxPacketBytes
)

// bufferPool provides the buffers that messages are read into, and limits their total size.
type bufferPool struct {
	smallBuffers, largeBuffers sync.Pool // of *pooledBuffer
	totalByteQuota             *semaphore.Weighted

	mu           sync.Mutex
	senderQuotas map[string]*senderBufferQuota // by sender, while it holds or awaits a large buffer
}

type senderBufferQuota struct {
	*semaphore.Weighted
	referenceCount int
}

type pooledBuffer struct {
	bytes  []byte
	pool   *bufferPool
	sender string
	quota  *senderBufferQuota // nil if the message is small
}

func newBufferPool() *bufferPool {
	b := &bufferPool{totalByteQuota: semaphore.NewWeighted(maxTotalBufferBytes), senderQuotas: map[string]*senderBufferQuota{}}
	b.smallBuffers.New = func() any { return &pooledBuffer{pool: b} }
	b.largeBuffers.New = b.smallBuffers.New
	return b
}

// acquire returns a buffer of size bytes, blocking until sender's quota and the total quota allow
// it. size must not exceed maxPacketBytes.
func (b *bufferPool) acquire(ctx context.Context, sender string, size int) (*pooledBuffer, error) {
	if size <= maxSmallMessageBytes {
		return b.smallBuffers.Get().(*pooledBuffer).setLength(size), nil
	}
	quota := b.addQuotaReference(sender, +1)
	if err := quota.Acquire(ctx, int64(size)); err != nil {
		b.addQuotaReference(sender, -1)
		return nil, err
	}
	if err := b.totalByteQuota.Acquire(ctx, int64(size)); err != nil {
		quota.Release(int64(size))
		b.addQuotaReference(sender, -1)
		return nil, err
	}
	l := b.largeBuffers.Get().(*pooledBuffer)
	if cap(l.bytes) > 2*size { // do not reuse a buffer far larger than the quota charged
		l.bytes = nil
	}
	l.sender = sender
	l.quota = quota
	return l.setLength(size), nil
}

// addQuotaReference adds delta to the reference count of sender's quota, and returns the quota. The
// quota is deleted when the count reaches 0.
func (b *bufferPool) addQuotaReference(sender string, delta int) *senderBufferQuota {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.senderQuotas[sender]
	if s == nil {
		s = &senderBufferQuota{Weighted: semaphore.NewWeighted(maxSenderBufferBytes)}
		b.senderQuotas[sender] = s
	}
	s.referenceCount += delta
	if s.referenceCount == 0 {
		delete(b.senderQuotas, sender)
	}
	return s
}

func (l *pooledBuffer) setLength(size int) *pooledBuffer {
	if cap(l.bytes) < size {
		l.bytes = make([]byte, size, size+size/8)
	}
	l.bytes = l.bytes[:size]
	return l
}

func (l *pooledBuffer) release() {
	b := l.pool
	if l.quota == nil {
		b.smallBuffers.Put(l)
		return
	}
	b.totalByteQuota.Release(int64(len(l.bytes)))
	l.quota.Release(int64(len(l.bytes)))
	b.addQuotaReference(l.sender, -1)
	b.largeBuffers.Put(l)
}
