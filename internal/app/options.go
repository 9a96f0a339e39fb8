package app

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/charset"
)

// The roles that a process can run.
const (
	roleHub      = "hub"
	roleWriter   = "writer"
	roleMonitor  = "monitor"
	roleNotifier = "notifier"
	roleLookup   = "lookup"
	roleAPI      = "api"
	roleHL7      = "hl7"

	anyRole = "" // matches every role of the process
)

var allRoles = []string{roleHub, roleWriter, roleMonitor, roleNotifier, roleLookup, roleAPI, roleHL7}

// Options are the flags of `wardwire serve`.
type Options struct {
	HTTP     string   `name:"http" default:"127.0.0.1:8080" placeholder:"ADDR" help:"Where to serve people and programs (${default}). Beyond loopback it is TLS."`
	MQTT     string   `name:"mqtt" default:":8883" placeholder:"ADDR" help:"Where devices connect by MQTT over TLS (${default})."`
	HTTPS    string   `name:"https" default:":8443" placeholder:"ADDR" help:"Where devices post readings and enrol (${default})."`
	Hostname []string `placeholder:"NAME" help:"More names or addresses for the server's certificate."`
	TLSCert  string   `name:"tls-cert" placeholder:"FILE" help:"The hospital's web certificate for --http, as PEM. It is read again when it changes."`
	TLSKey   string   `name:"tls-key" placeholder:"FILE" help:"That certificate's key."`
	Proxy    bool     `help:"A proxy in front of --http ends TLS and sets X-Forwarded-For, and nothing else can reach the port."`

	AMQP  []string `name:"amqp" placeholder:"URL" help:"RabbitMQ's nodes, or file:PATH for a file that holds them. Without it and --mongo, the queue and the store are files in the data directory."`
	Mongo string   `placeholder:"URL" help:"A MongoDB replica set, or file:PATH for a file that holds its URL."`
	Roles []string `placeholder:"ROLE" help:"Some of hub, writer, monitor, notifier, lookup, api and hl7. A monitor includes a notifier. By default, all."`

	RecreateQueue bool `env:"-" help:"Start an embedded site whose queue.db is missing or empty. The readings that waited in it are lost."`

	RetentionDays         int `placeholder:"N" help:"Delete readings, waveforms and refused messages after this many days. By default they are kept."`
	WaveformRetentionDays int `placeholder:"N" help:"Delete waveforms, apart from strips, after this many days. By default they are kept as long as readings."`
	CertificateDays       int `placeholder:"N" help:"How long a device's certificate lasts, at most. By default, two years."`

	TimeZone string `placeholder:"ZONE" help:"The hospital's time zone, such as Europe/London, in which a birthday changes a child's limits and score. By default, --hl7-zone or this host's."`

	Encoding charset.Encoding `placeholder:"LABEL" help:"The encoding of imported files and HL7 messages that name none and are not UTF-8, such as windows-1252 or gbk."`

	Search    string `placeholder:"URL" help:"OpenSearch or Elasticsearch, with which the lookup role forgives typing slips in names. Searching works without it."`
	MRNSystem string `name:"fhir-mrn-system" placeholder:"URI" help:"The FHIR identifier system of the hospital's record numbers. By default, urn:wardwire:mrn."`

	EscalateURL    string `name:"escalate-url" placeholder:"URL" help:"Where the notifier posts an alert that has gone unacknowledged."`
	EscalateSecret string `placeholder:"BASE64" help:"The key that signs those posts. Give it in the environment, where other users cannot see it."`

	OIDCOptions `group:"Single sign-on:"`
	HL7Options  `group:"HL7:"`
}

// OIDCOptions are the flags for single sign-on.
type OIDCOptions struct {
	OIDCIssuer       string   `name:"oidc-issuer" placeholder:"URL" help:"An OpenID Connect provider. Register /api/v1/session/sso/callback with it."`
	OIDCClientID     string   `name:"oidc-client-id" placeholder:"ID" help:"This site's id at the provider."`
	OIDCClientSecret string   `name:"oidc-client-secret" placeholder:"SECRET" help:"Its secret, if it has one. Give it in the environment, where other users cannot see it."`
	OIDCGroup        []string `name:"oidc-group" sep:";" placeholder:"GROUP=ROLE" help:"What a group grants: it=admin, biomed=engineer or nurses=clinician:icu,hdu. Someone in none cannot sign in."`
	OIDCGroupsClaim  string   `name:"oidc-groups-claim" default:"groups" placeholder:"CLAIM" help:"The ID token's claim that lists groups (${default})."`
	OIDCScope        []string `name:"oidc-scope" default:"profile,email" placeholder:"SCOPE" help:"What to ask for besides openid (${default}). Some providers need groups."`
	OIDCReuseSession bool     `name:"oidc-reuse-session" help:"Let the provider sign people in without asking who they are. Unsafe on shared computers."`
}

// HL7Options are the flags for the hl7 role, which does nothing without --mllp
// or --results.
type HL7Options struct {
	MLLP      string   `name:"mllp" placeholder:"ADDR" help:"Where to take in ADT and ORU messages. Beyond loopback it needs --mllp-client-ca or --mllp-allow."`
	MLLPAllow []string `name:"mllp-allow" placeholder:"CIDR" help:"The addresses or networks that may connect to --mllp."`
	MLLPCA    string   `name:"mllp-client-ca" placeholder:"FILE" help:"Admit only senders with a certificate from these CAs, as PEM."`
	MLLPCert  string   `name:"mllp-cert" placeholder:"FILE" help:"Serve --mllp over TLS with this certificate, as PEM, and offer it to --results."`
	MLLPKey   string   `name:"mllp-key" placeholder:"FILE" help:"That certificate's key."`

	HL7Zone      string            `name:"hl7-zone" placeholder:"ZONE" help:"The time zone of the hospital's messages, such as Europe/London. By default, --time-zone or this host's."`
	HL7Authority string            `name:"hl7-authority" placeholder:"NAME" help:"The assigning authority whose identifiers are record numbers."`
	HL7Ward      map[string]string `name:"hl7-ward" placeholder:"NAME=ID" help:"The ward that a name in PV1-3 stands for."`

	Results         string        `name:"results" placeholder:"ADDR" help:"Send results to this MLLP receiver."`
	ResultsEvery    time.Duration `name:"results-every" placeholder:"DURATION" help:"How often, from 1s to 24h. By default, 5m."`
	ResultsReceiver string        `name:"results-receiver" placeholder:"APP@FACILITY" help:"The receiver's names, for MSH-5 and MSH-6."`
	ResultsCA       string        `name:"results-ca" placeholder:"FILE" help:"Send over TLS, and trust these CAs, as PEM."`

	ResultsUnencrypted bool `help:"Send without TLS beyond loopback, for a receiver that has none."`
}

// hasRole reports whether the process runs role. The monitor role includes the notifier role, so that
// no list of roles can raise alerts that nothing delivers.
func (o Options) hasRole(role string) bool {
	return len(o.Roles) == 0 || slices.Contains(o.Roles, role) || role == roleNotifier && o.hasRole(roleMonitor)
}

func (o Options) usesEmbeddedBackEnds() bool { return o.Mongo == "" }

func daysToDuration(n int) time.Duration { return time.Duration(n) * 24 * time.Hour }

// loadTimeZone returns the zone of --time-zone, or else of --hl7-zone, or else the host's.
func (o Options) loadTimeZone() (*time.Location, error) {
	flag := "--time-zone"
	if o.TimeZone == "" {
		flag = "--hl7-zone"
	}
	zone, err := time.LoadLocation(cmp.Or(o.TimeZone, o.HL7Zone, "Local"))
	if err != nil {
		return nil, fmt.Errorf("%s must be a name such as Europe/London: %w", flag, err)
	}
	return zone, nil
}

func (o Options) validate() error {
	for _, role := range o.Roles {
		if !slices.Contains(allRoles, role) {
			return fmt.Errorf("there is no role %q: choose from %s", role, strings.Join(allRoles, ", "))
		}
	}
	switch {
	case o.usesEmbeddedBackEnds() != (len(o.AMQP) == 0):
		return errors.New("give both --amqp and --mongo, or neither")
	case (o.TLSCert == "") != (o.TLSKey == ""):
		return errors.New("give both --tls-cert and --tls-key, or neither")
	case o.CertificateDays < 0 || o.CertificateDays > 7300:
		return errors.New("--certificate-days is from 1 to 7300")
	case o.WaveformRetentionDays < 0 || o.WaveformRetentionDays > 36500:
		return errors.New("--waveform-retention-days is from 1 to 36500; leave it out to keep waveforms as long as readings")
	case o.RetentionDays < 0 || o.RetentionDays > 36500:
		return errors.New("--retention-days is from 1 to 36500; leave it out to keep everything")
	}
	return nil
}
