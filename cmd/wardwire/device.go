package main

import (
	"context"
	"fmt"
	"net/http"
	"os"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
)

type deviceCmd struct {
	APIFlags
	Add          deviceAddCmd                 `cmd:"" help:"Register a device, and write its certificate, its key and ca.crt."`
	Import       deviceImportCmd              `cmd:"" help:"Do as add does for each row of a CSV or xlsx file."`
	List         deviceListCmd                `cmd:"" help:"List devices, with their state."`
	Show         deviceShowCmd                `cmd:"" help:"Show a device, and why it was last turned away."`
	Set          deviceUpdateCmd              `cmd:"" help:"Change a device's gateway, model, ward or label."`
	Enrol        deviceEnrolmentTokenCmd      `cmd:"" name:"token" help:"Print a one-use token with which a device enrols itself."`
	Certificates deviceListCertificatesCmd    `cmd:"" help:"List a device's certificates."`
	Renew        deviceRenewCmd               `cmd:"" help:"Write new credentials for devices. The old ones work until they expire."`
	Register     deviceRegisterCertificateCmd `cmd:"" help:"Tie a certificate from an admitted CA to a device."`
	Revoke       deviceRevokeCmd              `cmd:"" help:"Cut a device off, or revoke one of its certificates."`
	Reinstate    deviceReinstateCmd           `cmd:"" help:"Let a revoked device back in. Its certificates stay revoked."`
}

// DeviceArg is the positional argument for a device's id.
type DeviceArg struct {
	ID string `arg:"" help:"The device's id."`
}

func (a DeviceArg) buildAPIPath(suffix string) string {
	return apiclient.FormatPath("/devices/%s", a.ID) + suffix
}

type deviceListCmd struct {
	Text     string `arg:"" optional:"" help:"Part of an id, label, model, gateway or ward."`
	State    string `help:"Only those that are sending, connected, offline or revoked."`
	Expiring string `placeholder:"DAYS" help:"Only those whose last certificate expires within this many days."`
}

func (c deviceListCmd) Run(ctx context.Context, api *apiSession) error {
	filter := buildQueryValues(map[string]string{"limit": "10000", "q": c.Text, "state": c.State, "expiring": c.Expiring})
	return api.printList(ctx, "/devices?"+filter.Encode(), "id", "state", "last_seen", "model", "gateway", "ward", "expires", "label")
}

type deviceShowCmd struct{ DeviceArg }

func (c deviceShowCmd) Run(ctx context.Context, api *apiSession) error {
	var d jsonObject
	if err := api.Do(ctx, http.MethodGet, c.buildAPIPath(""), nil, &d); err != nil {
		return err
	}
	if refusals, ok := d["refusals"].(jsonObject); ok && !api.isJSONOutput {
		d["kept"], d["dropped"] = refusals["count"], refusals["dropped"]
	}
	return api.printResult(d, `Device             {id}
Label              {label}
Model              {model}
Gateway            {gateway}
Ward               {ward}
State              {state}
Connections        {connections}
Last address       {address}
Last seen          {last_seen}
Clock offset, ms   {clock_offset_ms}
Certified until    {expires}
Turned away        {turned_away}
  because          {reason}
Refused messages   {kept} kept, {dropped} dropped`)
}

type deviceUpdateCmd struct {
	DeviceArg `json:"-"`
	Gateway   *string `json:"gateway,omitempty" help:"The device that may publish for it. An empty value clears any of these."`
	Model     *string `json:"model,omitempty" help:"The model whose profile and intervals it uses."`
	Ward      *string `json:"ward,omitempty" help:"Its home ward."`
	Label     *string `json:"label,omitempty" help:"A name or an asset tag."`
}

func (c deviceUpdateCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPatch, c.buildAPIPath(""), c, "Changed {id}.")
}

type deviceEnrolmentTokenCmd struct {
	DeviceArg
	Hours tokenLifetimeHours `default:"24" help:"How long the token lasts."`
}

func (c deviceEnrolmentTokenCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, c.buildAPIPath(fmt.Sprintf("/tokens?seconds=%.0f", c.Hours.toDuration().Seconds())), nil, "{token}")
}

type deviceListCertificatesCmd struct{ DeviceArg }

func (c deviceListCertificatesCmd) Run(ctx context.Context, api *apiSession) error {
	return api.printList(ctx, c.buildAPIPath("/certificates"), "serial", "issuer", "issued", "expires", "revoked")
}

type deviceRegisterCertificateCmd struct {
	DeviceArg
	Certificate []byte `arg:"" type:"filecontent" help:"A PEM file: the certificate, then any intermediates."`
}

func (c deviceRegisterCertificateCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, c.buildAPIPath("/registrations"), jsonObject{"certificate": string(c.Certificate)},
		"Certificate {serial} now identifies {device}, until {expires}.")
}

type deviceRevokeCmd struct {
	DeviceArg
	Serial string `filled:"" help:"Revoke only the certificate with this serial number or fingerprint."`
}

func (c deviceRevokeCmd) Run(ctx context.Context, api *apiSession) error {
	path, text := c.buildAPIPath("/revoke"), "Revoked {id}."
	if c.Serial != "" {
		path, text = c.buildAPIPath(apiclient.FormatPath("/certificates/%s/revoke", c.Serial)), "Revoked that certificate of {id}."
	}
	var response jsonObject
	if err := api.Do(ctx, http.MethodPost, path, nil, &response); err != nil {
		return err
	}
	if unconfirmedCount, _ := response["hubs_behind"].(float64); unconfirmedCount > 0 {
		fmt.Fprintf(os.Stderr, "Hubs that have not confirmed this: %v. Each acts on it once it reaches the store or the queue again.\n", unconfirmedCount)
	}
	return api.printResult(response, text)
}

type deviceReinstateCmd struct{ DeviceArg }

func (c deviceReinstateCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, c.buildAPIPath("/reinstate"), nil, "Reinstated {id}. Unless it has a gateway, it needs a new certificate.")
}
