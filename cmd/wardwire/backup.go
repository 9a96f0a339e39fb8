package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/wardwire/wardwire/internal/backup"
	"github.com/wardwire/wardwire/internal/platform/atomicfile"
)

type backupCmd struct {
	APIFlags
	File string `arg:"" help:"Where to write it. The file must not exist."`

	NoWaveforms bool `help:"Leave out the waveforms, which are most of a site's data."`
}

func (backupCmd) Help() string {
	return "The backup holds all that was acknowledged before it began, or the command fails. It lists any readings that are damaged in the store, and copies the rest. It is not encrypted, and holds patients' data and the CA's key."
}

func (c backupCmd) Run(ctx context.Context, api *apiSession) error {
	if _, err := os.Lstat(c.File); err == nil {
		return fmt.Errorf("%s exists; choose another name", c.File)
	}
	// The download goes to a temporary file, which is renamed only after it is verified.
	partial, err := os.CreateTemp(filepath.Dir(c.File), filepath.Base(c.File)+".partial")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	contents, err := c.downloadAndVerifyBackup(ctx, api, partial)
	if err := errors.Join(err, partial.Sync(), partial.Close()); err != nil {
		return err
	}
	if err := os.Rename(partial.Name(), c.File); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(filepath.Dir(c.File)); err != nil {
		return err
	}
	printCorruptReadingsWarning(contents)
	return api.printResult(buildBackupSummary(c.File, contents), "Wrote {file}: "+backupSummaryTemplate)
}

func (c backupCmd) downloadAndVerifyBackup(ctx context.Context, api *apiSession, destination io.Writer) (backup.ContentSummary, error) {
	stream, err := api.OpenStream(ctx, http.MethodGet, fmt.Sprintf("/backup?waveforms=%t", !c.NoWaveforms), "", nil)
	if err != nil {
		return backup.ContentSummary{}, err
	}
	defer stream.Close()
	return backup.Verify(io.TeeReader(stream, destination))
}

const backupSummaryTemplate = "{records} records, {readings} readings, {samples} waveform samples and {parked} parked messages, as of {began}."

func buildBackupSummary(file string, c backup.ContentSummary) jsonObject {
	description := jsonObject{"file": file, "began": c.StartedAt, "records": c.RecordCount, "readings": c.ReadingCount, "samples": c.SampleCount, "parked": c.ParkedMessageCount}
	if c.DamagedHourCount > 0 {
		description["damaged_count"] = c.DamagedHourCount
		description["damaged"] = c.DamagedHours
	}
	return description
}

// printCorruptReadingsWarning lists, on standard error, each device and hour whose readings are
// missing from the backup c because they were corrupt in the store.
func printCorruptReadingsWarning(c backup.ContentSummary) {
	if c.DamagedHourCount == 0 {
		return
	}
	fmt.Fprintf(os.Stderr, "WARNING: the store had damaged readings or waveforms, which this backup lacks. Keep your older backups. Device-hours affected: %d\n", c.DamagedHourCount)
	for _, damaged := range c.DamagedHours {
		fmt.Fprintf(os.Stderr, "  device %q, the hour from %s\n", damaged.Device, damaged.HourStartTime)
	}
}
