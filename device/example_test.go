package device_test

import (
	"context"
	"errors"
	"log"
	"os"
	"time"

	"github.com/wardwire/wardwire/device"
)

func Example() {
	// The files come from `wardwire device add bed-12 --out /etc/wardwire`.
	credentials, err := device.LoadCredentials("/etc/wardwire", "bed-12")
	if err != nil {
		log.Fatal(err)
	}
	client, err := device.Open(device.Config{
		Addr:        "hub.example.org:8883",
		Credentials: credentials,
		OutboxDir:   "/var/lib/wardwire",
	})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	// Report every 30 seconds, unless the hub asks for another interval.
	err = client.Every(context.Background(), "bed-12", "heart_rate", 30*time.Second, func() error {
		return client.Send(device.Reading{Time: time.Now(), Values: map[string]float64{"heart_rate": 72}})
	})
	log.Print(err)
}

func ExampleEnrol() {
	credentials, err := device.LoadCredentials("/var/lib/wardwire", "bed-12")
	if errors.Is(err, os.ErrNotExist) {
		credentials, err = device.Enrol(context.Background(), device.Enrolment{
			Addr:  "hub.example.org:8443",
			ID:    "bed-12",
			Token: os.Getenv("ENROLMENT_TOKEN"),
			CA:    []byte(os.Getenv("HUB_CA")),
			Dir:   "/var/lib/wardwire",
		})
	}
	if err != nil {
		log.Fatal(err)
	}
	client, err := device.Open(device.Config{
		Addr:        "hub.example.org:8883",
		RenewAddr:   "hub.example.org:8443",
		Credentials: credentials,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}
