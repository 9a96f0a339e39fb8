package hub

import (
	"context"
	"crypto/tls"
	"fmt"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func forEachTLSVersion(t *testing.T, test func(t *testing.T, config *tls.Config)) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			config := newDeviceTLSConfig("a")
			config.MinVersion = version
			config.MaxVersion = version
			test(t, config)
		})
	}
}

func TestPahoClient_MQTT31And311AtEveryQoS(t *testing.T) {
	forEachTLSVersion(t, func(t *testing.T, config *tls.Config) {
		r := newFixture(t)
		wait := func(token paho3.Token) {
			t.Helper()
			if receiveOrFail(t, token.Done()); token.Error() != nil {
				t.Fatal(token.Error())
			}
		}
		for _, version := range []uint{3, 4} {
			client := paho3.NewClient(paho3.NewClientOptions().AddBroker("ssl://"+r.getMQTTAddress()).SetTLSConfig(config).
				SetProtocolVersion(version).SetAutoReconnect(false).SetUsername("ignored").SetWill(formatReadingsTopic("a"), "", 2, true))
			wait(client.Connect())
			configs := make(chan string, 1)
			wait(client.Subscribe("devices/a/config", 2, func(_ paho3.Client, m paho3.Message) { configs <- string(m.Payload()) }))
			if got := receiveOrFail(t, configs); got != "a:" {
				t.Errorf("config is %q", got)
			}
			for qos := range byte(3) {
				wait(client.Publish(formatReadingsTopic("a"), qos, true, fmt.Sprint(qos)))
			}
			wait(client.Unsubscribe("devices/a/config"))
			client.Disconnect(1000)
		}
		submitted := r.listSubmittedMessages()
		for i, m := range submitted {
			if m.Device != "a" || m.Topic != formatReadingsTopic("a") || string(m.Payload) != fmt.Sprint(i%3) || m.ReceivedAt == 0 {
				t.Errorf("message %d is %+v", i, m)
			}
		}
		if len(submitted) != 6 {
			t.Errorf("%d messages submitted", len(submitted))
		}
	})
}

func TestPahoClient_MQTT5AliasesAndReasonCodes(t *testing.T) {
	forEachTLSVersion(t, func(t *testing.T, config *tls.Config) {
		r := newFixture(t)
		r.withLock(func() { r.gatewayByDevice["b"] = "a" })
		ctx, cancel := context.WithTimeout(t.Context(), testenv.WaitTimeout)
		defer cancel()
		received := make(chan *paho.Publish, 10)
		client := paho.NewClient(paho.ClientConfig{
			Conn: packets.NewThreadSafeConn(r.dialMQTT(config, 5).Conn),
			OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(p paho.PublishReceived) (bool, error) {
				received <- p.Packet
				return true, nil
			}},
		})
		got := must.Get(client.Connect(ctx, &paho.Connect{Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600)), RequestProblemInfo: true}})).Properties
		defer client.Disconnect(&paho.Disconnect{}) //nolint:errcheck // the test is over
		if *got.MaximumPacketSize != maxPacketBytes || *got.ReceiveMaximum != maxPendingAcks || *got.TopicAliasMaximum != maxTopicAliases ||
			*got.SessionExpiryInterval != 0 || *got.ServerKeepAlive != 20*60 || got.AssignedClientID == "" {
			t.Errorf("CONNACK has %+v", got)
		}

		must.Get(client.Subscribe(ctx, &paho.Subscribe{
			Subscriptions: []paho.SubscribeOptions{{Topic: "devices/b/errors", QoS: 1}},
			Properties:    &paho.SubscribeProperties{SubscriptionIdentifier: new(7)},
		}))
		alias := &paho.PublishProperties{TopicAlias: new(uint16(1))}
		must.Get(client.Publish(ctx, &paho.Publish{Topic: formatReadingsTopic("b"), Properties: alias}))
		must.Get(client.Publish(ctx, &paho.Publish{Topic: formatReadingsTopic("a"), QoS: 1}))
		must.Get(client.Publish(ctx, &paho.Publish{QoS: 2, Properties: alias}))
		answer, _ := client.Publish(ctx, &paho.Publish{QoS: 1, Properties: alias, Payload: []byte("bad")})
		if answer == nil || answer.ReasonCode != 0x99 || answer.Properties.ReasonString != "cannot read bad" {
			t.Errorf("the refusal is %+v", answer)
		}
		if p := receiveOrFail(t, received); p.Topic != "devices/b/errors" || *p.Properties.SubscriptionIdentifier != 7 {
			t.Errorf("received %v", p)
		}
		var from []byte
		for _, m := range r.listSubmittedMessages() {
			from = append(from, m.Device...)
		}
		if string(from) != "babb" {
			t.Errorf("messages are from %q", from)
		}
	})
}
