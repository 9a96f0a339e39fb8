package sitetest

import (
	"crypto/tls"
	"fmt"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/test/testenv"
)

// A Device holds the credentials of a device that is registered with Site, and lets a test connect
// and publish as that device.
type Device struct {
	provision.Credentials
	Site *Site
}

// AddDevice registers a device with that id, issues its certificate, and returns its credentials.
func (s *Site) AddDevice(id string) Device {
	s.T.Helper()
	credentials, err := provision.RegisterDevice(s.T.Context(), s.Client, fleet.DeviceDetails{ID: id})
	s.RequireNoError(err)
	return Device{credentials, s}
}

// NewTLSConfig returns the device's TLS configuration for a connection to the hub.
func (d Device) NewTLSConfig() *tls.Config {
	d.Site.T.Helper()
	credentials, err := d.ToDeviceCredentials()
	d.Site.RequireNoError(err)
	return credentials.TLSConfig()
}

// Dial opens an MQTT connection that never reconnects, and is closed when the test ends.
func (d Device) Dial() (mqtt.Client, error) { return d.DialWithClientID("") }

// DialWithClientID is like Dial, with the MQTT client id clientID.
func (d Device) DialWithClientID(clientID string) (mqtt.Client, error) {
	connection := mqtt.NewClient(mqtt.NewClientOptions().SetClientID(clientID).
		AddBroker("tls://" + d.Site.MQTTAddr).SetTLSConfig(d.NewTLSConfig()).SetProtocolVersion(4).SetAutoReconnect(false))
	if err := WaitForMQTTToken(connection.Connect()); err != nil {
		return nil, err
	}
	d.Site.T.Cleanup(func() { connection.Disconnect(0) })
	return connection, nil
}

// Publish sends payloads to the device's readings topic on a new connection, and waits for each to
// be acknowledged.
func (d Device) Publish(payloads ...string) {
	d.Site.T.Helper()
	connection, err := d.Dial()
	d.Site.RequireNoError(err)
	defer connection.Disconnect(0)
	for _, payload := range payloads {
		d.Site.RequireNoError(WaitForMQTTToken(connection.Publish("devices/"+d.ID+"/readings", 1, false, payload)))
	}
}

// WaitForMQTTToken waits for the MQTT operation of token to complete, and returns its error or a
// timeout error.
func WaitForMQTTToken(token mqtt.Token) error {
	if !token.WaitTimeout(testenv.WaitTimeout) {
		return fmt.Errorf("no answer from the hub in %v", testenv.WaitTimeout)
	}
	return token.Error()
}

// FormatHeartRatePayload returns the JSON payload of one heart rate reading measured at the time at.
func FormatHeartRatePayload(at time.Time, value int) string {
	return fmt.Sprintf(`{"time":%d,"heart_rate":%d}`, at.UnixMilli(), value)
}
