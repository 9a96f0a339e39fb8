package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/rejects"
)

type rejectsCmd struct {
	APIFlags
	List    rejectsListCmd    `cmd:"" default:"withargs" help:"List why a device's messages were refused, newest first."`
	Preview rejectsPreviewCmd `cmd:"" help:"Show what a refused message would give under a profile."`
	Replay  rejectsReplayCmd  `cmd:"" help:"Read a device's refused messages again, and store the readings that they now give."`
}

type rejectsListCmd struct {
	DeviceArg
	Payloads bool `help:"Show the messages themselves and the reasons in full, oldest first. They are patient data."`
}

func (c rejectsListCmd) Run(ctx context.Context, api *apiSession) error {
	if c.Payloads {
		return api.printList(ctx, c.buildAPIPath("/rejects"), "id", "received", "topic", "reason", "payload")
	}
	return api.printList(ctx, c.buildAPIPath("/refusals"), "id", "received", "topic", "causes")
}

// TimeShiftFlag holds the --shift flag, which corrects the times from a device with a wrong clock.
type TimeShiftFlag struct {
	Shift time.Duration `env:"-" help:"Add this to each time that the device gave. Write a negative one as --shift=-1h."`
}

func (f TimeShiftFlag) buildRequestBody() jsonObject {
	return jsonObject{"shift_seconds": int64(f.Shift.Seconds())}
}

type rejectsPreviewCmd struct {
	DeviceArg
	Reject string `arg:"" optional:"" help:"The message's id. By default, the newest."`
	PayloadProfileFlags
	TimeShiftFlag
}

func (c rejectsPreviewCmd) Run(ctx context.Context, api *apiSession) error {
	if c.Reject == "" {
		var newest struct{ Items []struct{ ID string } }
		if err := api.Do(ctx, http.MethodGet, c.buildAPIPath("/refusals?limit=1"), nil, &newest); err != nil {
			return err
		}
		if len(newest.Items) == 0 {
			return fmt.Errorf("%s has no refused messages", c.ID)
		}
		c.Reject = newest.Items[0].ID
	}
	request := c.buildRequestBody()
	if draft, err := c.applyToProfile(nil); err != nil {
		return err
	} else if draft != nil {
		request["profile"] = draft
	}
	var preview jsonObject
	if err := api.Do(ctx, http.MethodPost, c.buildAPIPath(apiclient.FormatPath("/rejects/%s/preview", c.Reject)), request, &preview); err != nil {
		return err
	}
	text := "Readings for {device}: {count}."
	if preview["causes"] != nil {
		text += "\nStill refused: {causes}"
	}
	if preview["reasons"] != nil {
		text += "\nIn full: {reasons}"
	}
	readings, _ := preview["readings"].([]any)
	if err := api.printResult(preview, text); err != nil || api.isJSONOutput || len(readings) == 0 {
		return err
	}
	rows := make([]jsonObject, len(readings))
	for i := range readings {
		rows[i], _ = readings[i].(jsonObject)
		rows[i]["values"] = formatKeyValuePairs(rows[i]["values"])
	}
	return api.printTable(rows, "time", "measures", "doubtful", "values")
}

// formatKeyValuePairs returns a JSON object's fields as a sorted list of name=value strings, or nil
// if it has none.
func formatKeyValuePairs(value any) any {
	fields, _ := value.(jsonObject)
	if len(fields) == 0 {
		return nil
	}
	var all []any
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		all = append(all, name+"="+formatValueForTerminal(fields[name]))
	}
	return all
}

type rejectsReplayCmd struct {
	DeviceArg
	Rejects []string `arg:"" name:"reject" optional:"" help:"The messages' ids. By default, all."`
	From    string   `filled:"" placeholder:"TIME" help:"Only those that arrived at or after this RFC 3339 time."`
	To      string   `filled:"" placeholder:"TIME" help:"Only those that arrived before this one."`
	TimeShiftFlag
	DryRun      bool `help:"Report what would happen, and change nothing."`
	AcrossLinks bool `env:"-" help:"Also store readings that fall to another patient than the one linked when they arrived. For admins."`

	StoreDoubtful bool `env:"-" help:"Also store messages that give a doubtful value, rather than keep them for another replay."`
}

func (c rejectsReplayCmd) Run(ctx context.Context, api *apiSession) error {
	request := c.buildRequestBody()
	request["ids"], request["dry_run"], request["across_links"] = append([]string{}, c.Rejects...), c.DryRun, c.AcrossLinks
	request["store_doubtful"] = c.StoreDoubtful
	for name, value := range map[string]string{"from": c.From, "to": c.To} {
		if value != "" {
			request[name] = value
		}
	}
	var report rejects.ReplayReport
	if err := api.Do(ctx, http.MethodPost, c.buildAPIPath("/rejects/replay"), request, &report); err != nil {
		return err
	}
	if api.isJSONOutput {
		return printJSON(report)
	}
	if c.DryRun {
		fmt.Println("This is a dry run, and nothing was changed.")
	}
	fmt.Printf("Messages replayed: %d. Readings: %d. Still refused: %d.\n", report.ReplayedMessageCount, report.ReadingCount, report.StillRefusedCount)
	for _, cause := range slices.Sorted(maps.Keys(report.RefusedCountsByCause)) {
		fmt.Printf("%6d  %s\n", report.RefusedCountsByCause[cause], formatValueForTerminal(cause))
	}
	if report.MeasurementTimeRange != nil {
		fmt.Printf("The readings are dated %v to %v, and arrived %v to %v.\n",
			report.MeasurementTimeRange.Earliest, report.MeasurementTimeRange.Latest, report.ArrivalTimeRange.Earliest, report.ArrivalTimeRange.Latest)
	}
	for _, measure := range slices.Sorted(maps.Keys(report.DoubtCountsByMeasure)) {
		fmt.Printf("Doubtful values of %s: %d.\n", measure, report.DoubtCountsByMeasure[measure])
	}
	if report.DoubtfulMessageCount > 0 {
		fmt.Printf("Kept for another replay: %d. Check the units in the model's profile, or add --store-doubtful.\n", report.DoubtfulMessageCount)
	}
	if report.PatientMismatchMessageCount > 0 {
		fmt.Printf("Held: %d. Their times fall to another patient than the one linked when they arrived.\n"+
			"If the zone and the shift are right, an admin can replay them with --across-links.\n", report.PatientMismatchMessageCount)
	}
	return nil
}
