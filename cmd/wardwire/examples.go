package main

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// examplesByCommand holds the examples that --help shows, by command path, without the leading
// "wardwire". A command group with no entry shows the first example of each subcommand.
var examplesByCommand = map[string][]string{
	"": {
		"demo",
		"serve",
		"device add bed-1 --out keys",
		"patient add 100234 --family-name Okafor --ward icu --new-ward --bed 1 --device bed-1",
		"user link",
	},
	"demo": {"demo", "demo --http 127.0.0.1:8080"},
	"serve": {
		"serve",
		"serve --http :443 --tls-cert web.crt --tls-key web.key",
		"serve --roles writer --amqp amqps://mq1,amqps://mq2 --mongo file:mongo.url",
		"serve --mllp :2575 --mllp-allow 10.1.2.7 --hl7-zone Europe/London",
	},

	"device add": {
		"device add bed-1 --out keys",
		"device add bed-2 --out keys --csr bed-2.csr",
		"device add pump-1 --gateway rack-1 --format none",
	},
	"device import":       {"device import devices.xlsx --out keys", "device import devices.xlsx --dry-run"},
	"device list":         {"device list", "device list icu --state offline", "device list --expiring 30"},
	"device show":         {"device show bed-1"},
	"device set":          {"device set bed-1 --ward icu --label 'Asset 4711'", "device set pump-1 --gateway ''"},
	"device token":        {"device token bed-1 --hours 72"},
	"device certificates": {"device certificates bed-1"},
	"device renew":        {"device renew bed-1 --out keys", "device renew --expiring 30 --out keys"},
	"device register":     {"device register bed-1 factory.crt"},
	"device revoke":       {"device revoke bed-1", "device revoke bed-1 --serial SERIAL"},
	"device reinstate":    {"device reinstate bed-1"},

	"rejects list":    {"rejects bed-1", "rejects bed-1 --payloads"},
	"rejects preview": {"rejects preview bed-1 --zone Europe/London"},
	"rejects replay":  {"rejects replay bed-1", "rejects replay bed-1 --shift=-1h --dry-run"},

	"model set": {
		"model set oldmonitor --topic '{id}/hr=heart_rate' --zone Europe/London",
		"model set oldmonitor --field Tcore=temperature --default-unit temperature=degF",
		"model set oldmonitor --profile profile.json",
	},
	"model list":   {"model list"},
	"model show":   {"model show oldmonitor"},
	"model delete": {"model delete oldmonitor"},
	"measure list": {"measure list"},
	"measure set":  {"measure set lactate --unit mmol/L --min 0 --max 30"},
	"intervals":    {"intervals", "intervals heart_rate=30s systolic=5m", "intervals --device bed-1 heart_rate=10s"},

	"ca list":    {"ca list"},
	"ca bundle":  {"ca bundle"},
	"ca admit":   {"ca admit manufacturer.crt"},
	"ca replace": {"ca replace", "ca replace --chain intermediate.pem --key intermediate.key"},
	"ca retire":  {"ca retire CA_ID"},

	"ward add":  {"ward add icu --name 'Intensive care' --bed-labels 1,2,3,Side"},
	"ward list": {"ward list"},
	"patient add": {
		"patient add 100234 --family-name Okafor --ward icu --bed 1 --device bed-1",
		"patient add 100235 --family-name Berg --given-name Ida --birth-date 1954-03-27",
	},
	"patient list":      {"patient list okafor", "patient list --json"},
	"patient import":    {"patient import patients.xlsx", "patient import patients.xlsx --dry-run"},
	"patient link":      {"patient link PATIENT_ID bed-1"},
	"patient discharge": {"patient discharge PATIENT_ID"},

	"user add":       {"user add ann --role clinician --wards icu,hdu", "user add sam --role admin --name 'Sam Lee'"},
	"user list":      {"user list"},
	"user set":       {"user set ann --wards icu"},
	"user disable":   {"user disable ann"},
	"user enable":    {"user enable ann"},
	"user password":  {"user password ann"},
	"user link":      {"user link ann", "user link"},
	"token add":      {"token add ehr --days 90", "token add pager --role clinician --wards icu"},
	"token list":     {"token list"},
	"token revoke":   {"token revoke ehr"},
	"display add":    {"display add corridor --ward icu"},
	"display list":   {"display list"},
	"display revoke": {"display revoke corridor"},
	"audit list":     {"audit list --patient PATIENT_ID", "audit list --actor user:ann --from 2027-01-02T00:00:00Z"},
	"audit verify":   {"audit verify", "audit verify --file audit.checkpoints"},

	"backup": {"backup monday.backup"},
	"restore": {
		"restore monday.backup --check",
		"restore monday.backup --data new-data",
		"restore move.backup --data new-data --amqp file:amqp.url --mongo file:mongo.url --keep-links",
	},
	"join token": {"join token"},
	"join site":  {"join hub1.example.org:8443 TOKEN --hostname vitals.example.org"},
	"unpark":     {"unpark"},
	"reindex":    {"reindex", "reindex --no-wait"},
	"health":     {"health", "health --url https://vitals.example.org"},

	"sim":     {"sim --beds 24 --history 2h", "sim bed1.csv bed2.csv --real-time"},
	"version": {"version"},
}

func addHelpExamples(command *kong.Node) {
	lines := examplesByCommand[command.Path()]
	if lines == nil {
		for _, child := range command.Children {
			lines = append(lines, examplesByCommand[child.Path()][0])
		}
	}
	list := strings.Join(slices.Concat([]string{"Examples:\n"}, lines), "\n  wardwire ")
	command.Detail = strings.TrimSpace(command.Detail + "\n\n" + list)
}
