package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/wardwire/wardwire/internal/platform/retry"
)

type requeueParkedMessagesCmd struct{ APIFlags }

func (requeueParkedMessagesCmd) Help() string {
	return "A writer logs why it parked each message. Mend that first, or the message is parked again."
}

func (requeueParkedMessagesCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, "/queue/unpark", nil, "Moved {moved} messages back to the store queue.")
}

type rebuildSearchIndexCmd struct {
	APIFlags
	NoWait bool `help:"Start the rebuild, and do not wait for it to end."`
}

func (c rebuildSearchIndexCmd) Run(ctx context.Context, api *apiSession) error {
	const pollInterval = 250 * time.Millisecond
	for method, path := http.MethodPost, "/search/reindex"; ; method, path = http.MethodGet, "/search/index" {
		var status jsonObject
		switch err := api.Do(ctx, method, path, nil, &status); {
		case err != nil:
			return err
		case status["problem"] != nil:
			return fmt.Errorf("the rebuild will go on once this is fixed: %s", formatValueForTerminal(status["problem"]))
		case status["rebuilding"] == false:
			return api.printResult(status, "Rebuilt the index, as {index}. Records read: {copied}.")
		case c.NoWait:
			return api.printResult(status, "The rebuild has begun.")
		}
		if err := retry.Sleep(ctx, pollInterval); err != nil {
			return fmt.Errorf("the rebuild goes on in the server: %w", err)
		}
	}
}

type healthCheckCmd struct{ ServerFlags }

func (c healthCheckCmd) Run(ctx context.Context) error {
	api, err := c.newAPIClient()
	if err != nil {
		return err
	}
	api.HTTP.Timeout = 5 * time.Second
	if err := api.CheckReady(ctx); err != nil {
		return err
	}
	_, err = fmt.Println("ok")
	return err
}
