package notifications

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"net/mail"
	"net/url"
	"strings"
	"unicode"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/loopback"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A ChannelType is the protocol of a Channel.
type ChannelType string

// The values of ChannelSettings.Type.
const (
	ChannelWebhook ChannelType = "webhook"
	ChannelSMTP    ChannelType = "smtp"
	ChannelNtfy    ChannelType = "ntfy"
	ChannelHL7     ChannelType = "hl7"
)

// EscalationChannelID is the id of the webhook that --escalate-url defines. It has no stored record.
const EscalationChannelID = "escalate-url"

const (
	minSigningKeyBytes = 24
	redactedQuery      = "redacted"
)

// ChannelSettings holds the fields of a Channel other than its id and secret.
type ChannelSettings struct {
	Type           ChannelType `json:"type" enum:"webhook,smtp,ntfy,hl7"`
	URL            string      `json:"url" maxLength:"2000" doc:"https://… for a webhook or an ntfy topic, smtp://HOST:PORT or smtps://HOST:PORT for mail, and mllp://HOST:PORT or mllps://HOST:PORT for HL7. A query is returned as ?redacted."`
	CACertificates string      `json:"ca,omitempty" maxLength:"65536" doc:"The CAs to trust, as PEM. By default, the host's."`
	Username       string      `json:"username,omitempty" maxLength:"200" doc:"For smtp: the account whose password is the secret."`
	FromAddress    string      `json:"from,omitempty" maxLength:"320" doc:"For smtp: the sender's address."`
	ToAddresses    []string    `json:"to,omitempty" maxItems:"50" doc:"For smtp: the recipients' addresses."`
	HL7Receiver    string      `json:"receiver,omitempty" maxLength:"200" doc:"For hl7: APP@FACILITY, for MSH-5 and MSH-6."`

	AllowsUnencrypted bool `json:"unencrypted,omitempty" doc:"For hl7: allow mllp:// beyond loopback, because the network protects it."`
}

// A Channel is the stored record of a destination outside Wardwire. It must never be logged or
// returned to a caller, because it holds a secret.
type Channel struct {
	ID string `json:"id"`
	ChannelSettings
	Secret string `json:"secret,omitempty"`
}

// GetRedactedSettings returns c's settings without the URL's query, which may hold a token.
func (c Channel) GetRedactedSettings() ChannelSettings {
	settings := c.ChannelSettings
	if base, _, hasQuery := strings.Cut(settings.URL, "?"); hasQuery {
		settings.URL = base + "?" + redactedQuery
	}
	return settings
}

// Validate returns an Invalid error if c cannot be used. The error quotes neither the URL nor the
// secret.
func (c Channel) Validate() error {
	if !vitals.IsValidID(c.ID) {
		return apperr.Invalid.New("invalid_channel_id", "a channel's id is {rule}", vitals.IDRule)
	}
	address, err := url.Parse(c.URL)
	if err != nil || address.Hostname() == "" || address.User != nil && c.ID != EscalationChannelID {
		return apperr.Invalid.New("invalid_channel_url", "url must be a URL with a host, and with no user name or password")
	}
	if c.CACertificates != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(c.CACertificates)) || strings.Contains(c.CACertificates, "PRIVATE KEY") {
		return apperr.Invalid.New("invalid_channel_ca", "ca must hold PEM certificates, and no key")
	}
	if strings.ContainsFunc(c.Secret, unicode.IsControl) {
		return apperr.Invalid.New("invalid_channel_secret", "secret must not contain a control character")
	}
	switch c.Type {
	case ChannelSMTP:
		return c.validateSMTPSettings(address)
	case ChannelHL7:
		return c.validateMLLPSettings(address)
	default:
		return c.validateHTTPSettings(address)
	}
}

func (c Channel) validateHTTPSettings(address *url.URL) (err error) {
	switch {
	case !loopback.IsSecureURL(address):
		return apperr.Invalid.New("insecure_channel_url", "the URL must begin with https://, or with http:// on loopback")
	case c.Type == ChannelWebhook:
		_, err = c.DecodeSigningKey()
	case strings.Trim(address.Path, "/") == "":
		return apperr.Invalid.New("ntfy_topic_required", "url must end with the topic, as in https://ntfy.example/icu")
	}
	return err
}

func (c Channel) validateMLLPSettings(address *url.URL) error {
	switch {
	case address.Scheme != "mllp" && address.Scheme != "mllps" || address.Port() == "":
		return apperr.Invalid.New("invalid_mllp_url", "url must be mllp://HOST:PORT or mllps://HOST:PORT")
	case address.Scheme == "mllp" && !c.AllowsUnencrypted && !loopback.IsLoopbackHost(address.Hostname()):
		return apperr.Invalid.New("mllp_unencrypted", "HL7 alerts hold patients' names: beyond loopback use mllps, or set unencrypted if the network protects them")
	}
	return nil
}

func (c Channel) validateSMTPSettings(address *url.URL) error {
	switch {
	case address.Scheme != "smtp" && address.Scheme != "smtps" || address.Port() == "":
		return apperr.Invalid.New("invalid_smtp_url", "url must be smtp://HOST:PORT or smtps://HOST:PORT")
	case c.FromAddress == "" || len(c.ToAddresses) == 0:
		return apperr.Invalid.New("mail_addresses_required", "a mail channel needs from, and at least one address in to")
	case (c.Username == "") != (c.Secret == ""):
		return apperr.Invalid.New("smtp_credentials_incomplete", "give both username and secret, or neither")
	}
	for _, text := range append([]string{c.FromAddress}, c.ToAddresses...) {
		if _, err := mail.ParseAddress(text); err != nil {
			return apperr.Invalid.New("invalid_mail_address", "{address:.80q} is not a mail address", text)
		}
	}
	return nil
}

// DecodeSigningKey returns the key of a webhook, whose secret is base64 with an optional "whsec_"
// prefix.
func (c Channel) DecodeSigningKey() ([]byte, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(c.Secret, "whsec_"))
	if err != nil || len(key) < minSigningKeyBytes {
		return nil, apperr.Invalid.New("invalid_webhook_secret", "the secret must be at least {min_bytes} bytes in base64; make one with `openssl rand -base64 32`", minSigningKeyBytes)
	}
	return key, nil
}

// ParseURL returns the URL of c, which must have passed Validate.
func (c Channel) ParseURL() *url.URL {
	address, _ := url.Parse(c.URL) // Validate has parsed it
	return address
}

// NewTLSConfig returns the configuration for a TLS connection to c's host.
func (c Channel) NewTLSConfig() *tls.Config {
	config := &tls.Config{ServerName: c.ParseURL().Hostname()}
	if c.CACertificates != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(c.CACertificates))
	}
	return config
}
