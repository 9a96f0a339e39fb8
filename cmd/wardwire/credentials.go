package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/domain/fleet"
)

// CredentialOutputFlags holds the flags for the directory and password of credential files.
type CredentialOutputFlags struct {
	Out      string `default:"." type:"path" placeholder:"DIR" help:"Where to write ca.crt and each device's files. By default, here."`
	Password string `name:"p12-password" placeholder:"TEXT" help:"The password of the PKCS#12 files. Give it in the environment, where other users cannot see it."`
}

// CredentialFlags holds the flags that select a new device's credential format and location.
type CredentialFlags struct {
	CredentialOutputFlags
	Format     provision.CredentialFormat `default:"pem" enum:"pem,p12,token,none" help:"pem for ID.crt and ID.key, p12 for ID.p12, token for an enrolment token in ID.token, or none."`
	TokenHours tokenLifetimeHours         `default:"24" help:"How long an enrolment token lasts."`
}

func (f CredentialFlags) toIssuerOptions() provision.IssuerOptions {
	return provision.IssuerOptions{OutputDirectory: f.Out, Format: f.Format, PKCS12Password: f.Password, EnrolmentTokenLifetime: f.TokenHours.toDuration()}
}

// tokenLifetimeHours is how long an enrolment token is valid, in hours.
type tokenLifetimeHours int

// Validate checks that h is from 1 hour to 90 days. kong calls it while parsing, and so before any
// device is registered.
func (h tokenLifetimeHours) Validate() error {
	if h < 1 || h > 90*24 {
		return errors.New("a token lasts from 1 to 2160 hours, which is 90 days")
	}
	return nil
}

func (h tokenLifetimeHours) toDuration() time.Duration { return time.Duration(h) * time.Hour }

// CSRFlag holds the --csr flag, for a device that keeps its own private key.
type CSRFlag struct {
	CSR []byte `name:"csr" type:"filecontent" placeholder:"FILE" help:"Certify the key in this request, instead of making one."`
}

type deviceAddCmd struct {
	ID      string `arg:"" help:"1 to 64 of A-Z a-z 0-9 . _ : -"`
	Gateway string `help:"The device that may publish for this one."`
	Model   string `help:"The model whose profile and intervals it uses."`
	Ward    string `help:"Its home ward."`
	Label   string `help:"A name or an asset tag."`
	CredentialFlags
	CSRFlag
}

func (c deviceAddCmd) Run(ctx context.Context, api *apiSession) error {
	options := c.toIssuerOptions()
	options.CSR = c.CSR
	issuer, err := provision.NewIssuer(ctx, api.Client, options)
	if err != nil {
		return err
	}
	if err := c.registerDevice(ctx, api, issuer); err != nil {
		return err
	}
	var result fleet.ItemResult
	if err := issuer.IssueDeviceCredentials(ctx, []string{c.ID}, func(r fleet.ItemResult) { result = r }); err != nil {
		return err
	}
	switch {
	case c.Format == provision.FormatNone:
		return api.printResult(jsonObject{"id": c.ID}, "Registered {id}.")
	case result.Status == fleet.ItemStatusFailed:
		return errors.New(result.ErrorMessage)
	case result.Status == fleet.ItemStatusUnchanged:
		return fmt.Errorf("device %s exists already, and has its credentials; for new ones, use `wardwire device renew` or `wardwire device token`", c.ID)
	}
	var files []string
	for _, extension := range issuer.FileExtensions() {
		files = append(files, device.FileStem(c.ID)+extension)
	}
	output, text := jsonObject{"id": c.ID, "dir": c.Out, "files": files}, "Wrote "+strings.Join(files, ", ")+" and ca.crt in {dir}."
	if result.Certificate != nil {
		output["serial"], output["expires"], text = result.Certificate.Serial, result.Certificate.ExpiresAt, text+" The certificate expires {expires}."
	}
	return api.printResult(output, text)
}

// registerDevice registers the device c.ID through the API. It also succeeds if the device already
// exists with the same details, so that an interrupted run can be repeated.
func (c deviceAddCmd) registerDevice(ctx context.Context, api *apiSession, issuer *provision.CredentialIssuer) error {
	var old fleet.Device
	err := api.Do(ctx, http.MethodGet, DeviceArg{c.ID}.buildAPIPath(""), nil, &old)
	isNew := apiclient.GetStatusCode(err) == http.StatusNotFound
	if err != nil && !isNew {
		return err
	}
	if err := issuer.CheckDeviceFiles(c.ID, isNew, old.CertExpiresAt != 0); err != nil {
		return err
	}
	details := fleet.DeviceDetails{ID: c.ID, GatewayID: c.Gateway, ModelID: c.Model, HomeWardID: c.Ward, Label: c.Label}
	switch {
	case isNew:
		return api.Do(ctx, http.MethodPost, "/devices", details, nil)
	case details.ConflictsWith(old.DeviceDetails):
		return fmt.Errorf("device %s exists already, with other details; change them with `wardwire device set`", c.ID)
	}
	return nil
}

type deviceRenewCmd struct {
	IDs      []string `arg:"" name:"id" optional:"" help:"The devices to renew."`
	Expiring string   `placeholder:"DAYS" help:"Also each device whose last certificate expires within this many days."`
	Issuer   string   `placeholder:"CA" help:"Also each device that still depends on this authority."`
	CredentialOutputFlags
	Format provision.CredentialFormat `default:"pem" enum:"pem,p12" help:"pem for ID.crt and ID.key, or p12 for ID.p12."`
	CSRFlag
}

func (c deviceRenewCmd) Run(ctx context.Context, api *apiSession) error {
	ids, err := c.selectDeviceIDs(ctx, api)
	switch {
	case err != nil:
		return err
	case c.CSR != nil && len(ids) != 1:
		return errors.New("--csr is for one device")
	}
	issuer, err := provision.NewIssuer(ctx, api.Client, provision.IssuerOptions{OutputDirectory: c.Out, Format: c.Format, PKCS12Password: c.Password, CSR: c.CSR, ReplaceExisting: true})
	if err != nil {
		return err
	}
	rows := make([]fleet.ImportRow, len(ids))
	for i, id := range ids {
		rows[i].ItemResult = fleet.ItemResult{DeviceID: id, Status: fleet.ItemStatusUnchanged}
	}
	failRowsWithUnwritableFiles(issuer, rows)
	written, err := issueRowCredentials(ctx, issuer, rows)
	if err != nil {
		return err
	}
	return api.printDeviceBatchResult(rows, jsonObject{"written": written, "dir": c.Out}, "Devices with new credentials in {dir}: {written}.")
}

func (c deviceRenewCmd) selectDeviceIDs(ctx context.Context, api *apiSession) ([]string, error) {
	ids := c.IDs
	if len(ids) == 0 && c.Expiring == "" && c.Issuer == "" {
		return nil, errors.New("name the devices, or give --expiring or --issuer")
	}
	if c.Expiring != "" {
		expiring, err := apiclient.ListAllItems[fleet.DeviceDetails](ctx, api.Client, apiclient.FormatPath("/devices?limit=10000&expiring=%s", c.Expiring))
		if err != nil {
			return nil, err
		}
		for _, d := range expiring {
			ids = append(ids, d.ID)
		}
	}
	if c.Issuer != "" {
		dependants, err := apiclient.ListAllItems[string](ctx, api.Client, apiclient.FormatPath("/authorities/%s/devices", c.Issuer))
		if err != nil {
			return nil, err
		}
		ids = append(ids, dependants...)
	}
	if c.Expiring != "" || c.Issuer != "" {
		// Include the devices whose renewal was interrupted in an earlier run, since the server no
		// longer lists them as needing renewal.
		unfinished, err := provision.ListDevicesWithPendingMarker(c.Out)
		if err != nil {
			return nil, err
		}
		ids = append(ids, unfinished...)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// printDeviceBatchResult prints each failed row's error and then the summary. It returns an error if any
// row failed.
func (r *apiSession) printDeviceBatchResult(rows []fleet.ImportRow, summary jsonObject, textTemplate string) error {
	failures := slices.DeleteFunc(rows, func(row fleet.ImportRow) bool { return row.Status != fleet.ItemStatusFailed })
	summary["failures"] = failures
	if !r.isJSONOutput {
		for _, row := range failures {
			label := row.DeviceID
			if row.LineNumber > 0 {
				label = fmt.Sprintf("row %d", row.LineNumber)
			}
			fmt.Fprintf(os.Stderr, "%s: %s\n", formatValueForTerminal(label), formatValueForTerminal(row.ErrorMessage))
		}
	}
	if err := r.printResult(summary, textTemplate); err != nil || len(failures) == 0 {
		return err
	}
	return fmt.Errorf("devices with errors: %d; fix them, and run the command again", len(failures))
}
