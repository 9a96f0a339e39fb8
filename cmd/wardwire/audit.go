package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/audit"
)

type auditCmd struct {
	APIFlags
	List   auditLogListCmd   `cmd:"" help:"Show who did what, newest first."`
	Verify auditLogVerifyCmd `cmd:"" help:"Check that no entry has been altered or removed, and exit 1 if one has."`
}

type auditLogListCmd struct {
	Patient string `filled:"" placeholder:"ID" help:"Only who looked at, or changed, this patient."`
	Actor   string `filled:"" placeholder:"WHO" help:"Only what this user:NAME, token:NAME or display:NAME did."`
	From    string `placeholder:"TIME" help:"The first instant, as 2027-01-02T10:00:00Z."`
	To      string `placeholder:"TIME" help:"The first instant left out."`
	ListLimitFlag
}

func (c auditLogListCmd) Run(ctx context.Context, api *apiSession) error {
	filter := buildQueryValues(map[string]string{"patient": c.Patient, "actor": c.Actor, "from": c.From, "to": c.To})
	return api.printLimitedList(ctx, "/audit", filter, c.Limit,
		"time", "actor", "address", "action", "outcome", "emergency", "ward", "subject", "count", "detail", "patients")
}

type auditLogVerifyCmd struct {
	Checkpoint []string `filled:"" placeholder:"TEXT" help:"A checkpoint that you kept, from an earlier check or a process log."`
	File       []string `filled:"" placeholder:"FILE" help:"A file of checkpoints, such as another host's audit.checkpoints."`
}

func (c auditLogVerifyCmd) Run(ctx context.Context, api *apiSession) error {
	for _, file := range c.File {
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		checkpoints, err := audit.ParseCheckpoints(string(text))
		if err == nil && len(checkpoints) == 0 {
			err = errors.New("it holds no checkpoint")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		for _, checkpoint := range checkpoints {
			c.Checkpoint = append(c.Checkpoint, checkpoint.String())
		}
	}
	var report audit.VerifyReport
	err := api.Do(ctx, http.MethodPost, "/audit/verify", jsonObject{"checkpoints": c.Checkpoint}, &report)
	switch {
	case err != nil:
	case api.isJSONOutput:
		err = printJSON(report)
	case report.IsIntact:
		_, err = fmt.Printf("The log is intact: %d entries, the first %d of them vouched for by checkpoints outside the database.\n", report.EntryCount, report.CheckpointedEntryCount)
		if report.LastEntryCheckpoint != "" {
			fmt.Printf("Keep this somewhere safe, and give it to --checkpoint next time:\n%s\n", report.LastEntryCheckpoint)
		}
	}
	if err == nil && !report.IsIntact {
		err = errors.New("the audit log is not intact:\n" + strings.Join(report.Problems, "\n"))
	}
	return err
}
