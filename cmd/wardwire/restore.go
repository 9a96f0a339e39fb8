package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/backup"
)

// defaultDataDirectory is the data directory used when --data is not given.
const defaultDataDirectory = "wardwire-data"

const (
	restoreLinksEndedTemplate = `Device links ended at {as_of}: {links}. Wards whose fixed devices are unconfirmed: {wards}.
Any device may have moved. Until it is linked again, its readings are stored but are on NO TILE, and only its high breaches sound. Now:
  - Check and save each unconfirmed ward under Admin, Wards. Until then its beds link no devices.
  - Bring each bed's patient up to date.
  - Link each device again, fixed ones too, or claim its readings under Patients, Unclaimed readings.
If this is a planned move, and nothing has changed since the backup, restore afresh with --keep-links instead.`

	restoreLinksKeptTemplate = `Device links kept open, since --keep-links was given: {links}.
If a device has changed patients or beds since {as_of}, correct its link and its ward before it reconnects.`

	restoreRevocationsCopiedTemplate = `Later revocations and changes to users' access, copied from the previous store: {revocations}.`

	restoreRevocationsMissingTemplate = `Later revocations could not all be copied ({revocations} were): {revocations_error}.
Whatever was revoked since {as_of} MAY WORK AGAIN. Before the site is reachable, redo each of these from that time on:
  - Revoked devices and certificates: wardwire device revoke.
  - Revoked tokens: wardwire token revoke. Unpaired screens: Admin, Displays.
  - Disabled users, reduced roles and wards, and changed passwords: Admin, Users.
If the old store can still be read, restore afresh with --previous-data or --previous-mongo instead.`

	postRestoreChecklist = `Whatever else happened after the backup is missing. Before the wards rely on this site:
  - Retire again any CA that was retired since {as_of}.
  - Redo later changes to wards and their beds.
  - Have HL7 feeds resend from {began}, and expect results to be sent again from then.
Everyone is signed out, and sign-in links, pairing codes, enrolment tokens and join tokens no longer work.`
)

type restoreCmd struct {
	DataDirectoryFlag
	File  string   `arg:"" help:"What 'wardwire backup' wrote."`
	AMQP  []string `name:"amqp" placeholder:"URL" help:"RabbitMQ's nodes. Without it and --mongo, the site is embedded."`
	Mongo string   `placeholder:"URL" help:"An empty database on a MongoDB replica set."`
	Check bool     `help:"Only check that the file is whole."`

	KeepLinks     bool `env:"-" help:"Keep devices linked. Only for a planned move, in which none has changed patients or beds."`
	TakeOverQueue bool `env:"-" help:"Use a stopped site's virtual host, and store its waiting readings. Only to replace that site."`

	PreviousData  string `xor:"previous" placeholder:"DIR" help:"The embedded site that this replaces, whose later revocations are copied. By default, the usual data directory."`
	PreviousMongo string `xor:"previous" placeholder:"URL" help:"The same, for a site on MongoDB."`
}

func (restoreCmd) Help() string {
	return "No server may be using the directory, the database or the queue. Without --keep-links, devices' links end at the backup's time, and the wards must link them again."
}

func (c restoreCmd) Run(ctx context.Context) error {
	file, err := os.Open(c.File)
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })() // so that Ctrl-C ends a long check

	if c.Check {
		contents, err := backup.Verify(file)
		if err != nil {
			return err
		}
		printCorruptReadingsWarning(contents)
		return printTemplate(buildBackupSummary(c.File, contents), "{file} is whole: "+backupSummaryTemplate)
	}
	choices := app.RestoreOptions{
		KeepDeviceLinksOpen: c.KeepLinks, TakesOverQueue: c.TakeOverQueue, PreviousDirectory: c.PreviousData, PreviousMongoURL: c.PreviousMongo,
		FallbackPreviousDirectory: cmp.Or(os.Getenv("WARDWIRE_DATA"), defaultDataDirectory),
	}
	restored, err := app.Restore(ctx, file, c.Data, app.Options{AMQP: c.AMQP, Mongo: c.Mongo}, choices, newLogger(slog.LevelWarn))
	if err != nil {
		return err
	}
	return c.printRestoreReport(restored)
}

func (c restoreCmd) printRestoreReport(r app.RestoreResult) error {
	printCorruptReadingsWarning(r.ContentSummary)
	fields, links := buildBackupSummary(c.File, r.ContentSummary), restoreLinksEndedTemplate
	fields["as_of"], fields["links"], fields["wards"] = r.RecordsSnapshotAt, r.OpenDeviceLinkCount, r.WardsToReconfirmCount
	if c.KeepLinks {
		links = restoreLinksKeptTemplate
	}
	fields["revocations"] = r.Revocations.CopiedCount
	revocations := restoreRevocationsCopiedTemplate
	if r.Revocations.Err != nil {
		fields["revocations_error"] = r.Revocations.Err.Error()
		revocations = restoreRevocationsMissingTemplate
	}
	return printTemplate(fields, "Restored {file}: "+backupSummaryTemplate+"\n\n"+links+"\n\n"+revocations+"\n\n"+postRestoreChecklist)
}
