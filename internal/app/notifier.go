package app

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/services/hl7/alertreport"
	"github.com/wardwire/wardwire/services/notifier"
	"github.com/wardwire/wardwire/services/notifier/channels"
)

// dischargedPatientTimeout limits the read of a patient who is not in the census, so that an HL7
// alert is still sent while the store is down.
const dischargedPatientTimeout = time.Second

func (p *serverProcess) addNotifierRole() error {
	hl7Config, err := p.newAlertReportConfig()
	if err != nil {
		return err
	}
	c := notifier.Config{
		Broker: p.broker, Cache: p.cache, Tables: notifications.NewTables(p.cache), Wards: p.getCensus().Wards,
		Monitor: monitorapi.NewClient(p.broker, p.Log), Log: p.Log, Metrics: p.metrics,
		NewSender: func(channel notifications.Channel) notifications.Sender {
			if channel.Type != notifications.ChannelHL7 {
				return channels.NewSender(channel)
			}
			config := hl7Config
			config.Channel = channel
			return alertreport.NewSender(config)
		},
	}
	if p.EscalateURL != "" || p.EscalateSecret != "" {
		c.EscalationChannel = &notifications.Channel{
			ID: notifications.EscalationChannelID, Secret: p.EscalateSecret,
			ChannelSettings: notifications.ChannelSettings{Type: notifications.ChannelWebhook, URL: p.EscalateURL},
		}
		if err := c.EscalationChannel.Validate(); err != nil {
			return fmt.Errorf("--escalate-url and --escalate-secret: %w", err)
		}
	}
	p.addComponent(roleNotifier, "notifier", notifier.New(c))
	return nil
}

// newAlertReportConfig returns the configuration that every HL7 channel shares.
func (p *serverProcess) newAlertReportConfig() (alertreport.Config, error) {
	site, ownKeyPair, err := p.loadHL7Site()
	census := p.getCensus()
	config := alertreport.Config{Site: site, GetCatalog: p.getDeviceDirectory().GetCatalog, FindPatient: func(ctx context.Context, patientID string) ward.Patient {
		patient, isAdmitted := census.AdmittedPatients.Get(patientID)
		if !isAdmitted && patientID != "" {
			ctx, cancel := context.WithTimeout(ctx, dischargedPatientTimeout)
			defer cancel()
			patient, _ = ward.NewService(p.db).GetPatient(ctx, patientID) // after an error, the message names only the bed
		}
		return patient
	}}
	if ownKeyPair != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return ownKeyPair.getCertificate(), nil }
	}
	return config, err
}
