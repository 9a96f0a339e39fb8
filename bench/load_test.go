package bench

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/test/testenv/must"
)

// loadConfig specifies the duration, rate and payload type of the load on each connection.
type loadConfig struct {
	hasAlarms         bool // one message in messagesPerAlarm starts an alarm
	duration          time.Duration
	maxInflight       int
	messagesPerSecond float64 // total over all connections; 0 sends as fast as acks arrive

	// backlogPayloads, if set, makes each message a JSON array of readingsPerBacklogMessage past
	// readings.
	backlogPayloads *backlogGenerator
}

// sentLoadSummary holds the start time, reading count and ack latencies of one run of the load
// generator.
type sentLoadSummary struct {
	alarmCount   int
	startTime    time.Time
	readingCount int             // number of readings sent, all of which were acknowledged
	ackLatencies []time.Duration // from each rate-limited message's scheduled send time to its PUBACK
}

// connectMQTTClients opens one MQTT connection per login, with at most concurrency dials in
// progress at a time.
func connectMQTTClients(t testing.TB, logins []mqttLogin, concurrency int) []*mqttConn {
	conns := make([]*mqttConn, len(logins))
	var dials errgroup.Group
	dials.SetLimit(concurrency)
	for i, l := range logins {
		dials.Go(func() (err error) {
			// Retry as a device would, since a broker may reject some connections when many arrive
			// at once.
			for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(time.Second) {
				conns[i], err = l.dialBroker()
				if err == nil || time.Now().After(deadline) {
					return err
				}
			}
		})
	}
	if err := dials.Wait(); err != nil {
		disconnectMQTTClients(conns)
		t.Fatal(err)
	}
	return conns
}

func disconnectMQTTClients(conns []*mqttConn) {
	for _, c := range conns {
		if c != nil {
			_ = c.Close()
		}
	}
}

// sendLoad publishes readings on every connection in conns for l.duration, and returns once every
// message is acknowledged. logins[i] lists the devices that conns[i] sends for.
func (l loadConfig) sendLoad(t testing.TB, logins []mqttLogin, conns []*mqttConn) sentLoadSummary {
	var mu sync.Mutex
	total := sentLoadSummary{startTime: time.Now()}
	var senders errgroup.Group
	for i, c := range conns {
		senders.Go(func() error {
			s := connectionLoadSender{mqttConn: c, connectionIndex: i, loadConfig: l, deviceIDs: logins[i].deviceIDs, endTime: total.startTime.Add(l.duration)}
			_ = c.SetDeadline(s.endTime.Add(2 * time.Minute))
			err := s.sendUntilEndTime(len(conns))
			mu.Lock()
			defer mu.Unlock()
			total.readingCount += s.readingCount
			total.alarmCount += s.alarmCount
			total.ackLatencies = append(total.ackLatencies, s.ackLatencies...)
			return err
		})
	}
	must.NoError(t, senders.Wait())
	return total
}

type connectionLoadSender struct {
	*mqttConn
	loadConfig
	sentLoadSummary
	connectionIndex int
	deviceIDs       []string
	endTime         time.Time

	topics                []string
	lastReadingUnixMillis []int64 // per device, in ms; keeps the reading times unique
	sentMessageCount      int
	payloadBuffer         []byte
}

func (s *connectionLoadSender) sendUntilEndTime(connectionCount int) error {
	s.lastReadingUnixMillis = make([]int64, len(s.deviceIDs))
	for _, device := range s.deviceIDs {
		s.topics = append(s.topics, "devices/"+device+"/readings")
	}
	if s.messagesPerSecond > 0 {
		return s.sendAtInterval(time.Duration(float64(connectionCount) / s.messagesPerSecond * float64(time.Second)))
	}
	for inflightCount := 0; ; {
		if now := time.Now(); now.Before(s.endTime) {
			for ; inflightCount < s.maxInflight; inflightCount++ {
				s.enqueueMessage(now)
			}
			if err := s.flush(); err != nil {
				return err
			}
		} else if inflightCount == 0 {
			return nil
		}
		acked, err := s.readAcks()
		if err != nil {
			return err
		}
		inflightCount -= acked
	}
}

// sendAtInterval sends one message per interval. It measures latency from each message's scheduled
// time, so that a stall also counts against the messages that it delayed.
func (s *connectionLoadSender) sendAtInterval(interval time.Duration) error {
	for due := time.Now().Add(rand.N(interval)); due.Before(s.endTime); due = due.Add(interval) {
		time.Sleep(time.Until(due))
		s.enqueueMessage(time.Now())
		if err := s.flush(); err != nil {
			return err
		}
		if _, err := s.readAcks(); err != nil {
			return err
		}
		s.ackLatencies = append(s.ackLatencies, time.Since(due))
	}
	return nil
}

func (s *connectionLoadSender) enqueueMessage(now time.Time) {
	i := s.sentMessageCount % len(s.deviceIDs)
	s.sentMessageCount++
	if s.backlogPayloads != nil {
		s.payloadBuffer = s.backlogPayloads.appendNextPayload(s.payloadBuffer[:0], s.deviceIDs[i])
		s.readingCount += readingsPerBacklogMessage
	} else {
		s.lastReadingUnixMillis[i] = max(s.lastReadingUnixMillis[i]+1, now.UnixMilli())
		s.payloadBuffer = appendReadingJSON(s.payloadBuffer[:0], s.lastReadingUnixMillis[i])
		s.readingCount++
		if s.hasAlarms {
			var startsAlarm bool
			s.payloadBuffer, startsAlarm = appendAlarmField(s.payloadBuffer, s.connectionIndex+s.sentMessageCount, s.lastReadingUnixMillis[i])
			if startsAlarm {
				s.alarmCount++
			}
		}
	}
	s.enqueuePublish(s.topics[i], s.payloadBuffer)
}

func appendReadingJSON(b []byte, readingUnixMillis int64) []byte {
	b = strconv.AppendInt(append(b, `{"time":`...), readingUnixMillis, 10)
	return append(strconv.AppendInt(append(b, `,"heart_rate":`...), 60+rand.Int64N(30), 10), '}')
}

const readingsPerBacklogMessage = 1000

// backlogGenerator generates each device's past readings, one per second, going backwards from
// yesterday.
type backlogGenerator struct {
	mu                    sync.Mutex
	messageCountsByDevice map[string]int64 // number of messages generated, keyed by device
}

var yesterdayUnixMillis = time.Now().Add(-24 * time.Hour).UnixMilli()

func (k *backlogGenerator) appendNextPayload(b []byte, device string) []byte {
	k.mu.Lock()
	if k.messageCountsByDevice == nil {
		k.messageCountsByDevice = map[string]int64{}
	}
	k.messageCountsByDevice[device]++
	first := yesterdayUnixMillis - k.messageCountsByDevice[device]*readingsPerBacklogMessage*1000
	k.mu.Unlock()
	for i, separator := int64(0), byte('['); i < readingsPerBacklogMessage; i, separator = i+1, ',' {
		b = appendReadingJSON(append(b, separator), first+i*1000)
	}
	return append(b, ']')
}
