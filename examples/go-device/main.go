// Go-device sends one reading with the device package, whose outbox keeps it
// until the hub has acknowledged it.
//
//	go-device HOST:PORT DIR ID
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/wardwire/wardwire/device"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: go-device HOST:PORT DIR ID")
	}
	if err := sendReading(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
	fmt.Println("acknowledged")
}

func sendReading(hubAddr, dir, id string) error {
	credentials, err := device.LoadCredentials(dir, id)
	if err != nil {
		return err
	}
	client, err := device.Open(device.Config{
		Addr:        hubAddr,
		Credentials: credentials,
		OutboxDir:   filepath.Join(dir, device.FileStem(id)+".outbox"),
		OnProblem:   func(p device.Problem) { log.Printf("the hub says: %+v", p) },
	})
	if err != nil {
		return err
	}
	defer client.Close()

	if err := client.Send(device.Reading{Time: time.Now(), Values: map[string]float64{"respiratory_rate": 16}}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return client.Flush(ctx)
}
