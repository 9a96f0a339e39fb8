package waveblock

import (
	"math"

	"github.com/wardwire/wardwire/internal/vitals"
)

// maxBatchEntryOverheadBytes bounds the size of a block's key and counts in a batch.
const maxBatchEntryOverheadBytes = 90

// EncodeBatch returns the waveform queue's message that holds blocks.
func EncodeBatch(blocks []Block) []byte {
	size := 0
	for _, block := range blocks {
		size += block.EstimateBatchBytes()
	}
	body := beginPart(size)
	for _, block := range blocks {
		body = appendInteger(appendBytes(body, block.Device), block.WindowStart)
		body = appendBytes(appendCount(body, block.SampleCount), block.Data)
	}
	return Key{}.endPart(body)
}

// EstimateBatchBytes returns an upper bound on the bytes that b adds to a batch.
func (b Block) EstimateBatchBytes() int { return maxBatchEntryOverheadBytes + len(b.Data) }

// DecodeBatch returns the blocks in a message of the waveform queue. They share memory with message.
func DecodeBatch(message []byte) (blocks []Block, err error) {
	err = Key{}.forEachPart(message, func(r *fieldReader) error {
		for len(r.remaining) > 0 {
			key := Key{Device: string(r.readBytes()), WindowStart: vitals.Time(r.readInteger())}
			if !vitals.IsValidID(key.Device) || key.WindowStart < 0 || key.WindowStart > vitals.MaxRFC3339Time {
				return ErrDamaged
			}
			blocks = append(blocks, Block{Key: key, SampleCount: r.readCount(math.MaxInt32), Data: r.readBytes()})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return blocks, nil
}
