import { api, encodePath } from "@/lib/api";
import { useAllPages, useGet } from "@/lib/load";
import { hasPermission } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import { AsyncContent, Button, Card, Checkbox, FormDialog, Page, Table, TextArea } from "@/ui";
import { IntervalsCard } from "./intervals";
import { MeasuresCard } from "./measures";
import { downloadCaBundle, ExpiryDate, FleetDialogButton, FleetTabs } from "./shared";

export function FleetSettingsPage() {
  const fleetIntervals = useGet<Schemas["ReportingIntervals"]>("/fleet/intervals");
  return (
    <Page title="Fleet settings">
      <FleetTabs />
      <AsyncContent state={fleetIntervals}>
        {(settings) => (
          <IntervalsCard
            intervals={settings.intervals}
            fallbackDescription="Devices keep their own, and staleness goes by the usual intervals below."
            url="/fleet/intervals"
            onSaved={fleetIntervals.reload}
          />
        )}
      </AsyncContent>
      <MeasuresCard />
      <AuthoritiesCard />
    </Page>
  );
}

const AUTHORITY_ROLE_LABELS = {
  issuing: "Issues certificates",
  replaced: "Replaced, and still trusted",
  admitted: "Admitted",
  retired: "Retired",
};

type CertificateAuthority = Schemas["AuthorityView"];

function AuthoritiesCard() {
  const authorities = useAllPages<CertificateAuthority>("/authorities");
  const postAndReload = (url: string, body?: unknown) => api.post(url, body).then(authorities.reload);
  const actions = (
    <>
      <Button small onClick={downloadCaBundle}>
        Download ca.crt
      </Button>
      {hasPermission("administer") && (
        <>
          <FleetDialogButton label="Admit a CA" small>
            {(close) => (
              <FormDialog
                title="Admit a CA"
                submitLabel="Admit"
                wide
                onClose={close}
                onSubmit={(formValues) => postAndReload("/authorities", { certificate: formValues.getText("pem") })}
              >
                <TextArea
                  label="Its certificate, as PEM"
                  name="pem"
                  rows={8}
                  class="fleet-code"
                  required
                  hint="Each certificate from it must then be registered to a device."
                />
              </FormDialog>
            )}
          </FleetDialogButton>
          <FleetDialogButton label="Replace the CA" small>
            {(close) => (
              <FormDialog
                title="Replace the CA?"
                submitLabel="Replace"
                danger
                onClose={close}
                onSubmit={() => postAndReload("/ca/replace", {})}
              >
                <p>
                  A new CA is made, and issues from now on. The old one stays trusted until you retire it. Take a backup
                  afterwards.
                </p>
                <p>
                  To issue from the hospital's intermediate, use <code>wardwire ca replace</code> with its chain and
                  key.
                </p>
              </FormDialog>
            )}
          </FleetDialogButton>
        </>
      )}
    </>
  );
  const renderRetireButton = (authority: CertificateAuthority) => (
    <FleetDialogButton label="Retire" small>
      {(close) => (
        <FormDialog
          title={`Retire ${authority.name}?`}
          submitLabel="Retire"
          danger
          onClose={close}
          onSubmit={(formValues) =>
            postAndReload(encodePath`/authorities/${authority.id}/retire?force=${String(formValues.has("force"))}`)
          }
        >
          <p>Its certificates stop working at once.</p>
          <Checkbox label="Cut off any devices that still depend on it" name="force" />
        </FormDialog>
      )}
    </FleetDialogButton>
  );
  return (
    <Card title="Certificate authorities" actions={actions}>
      <AsyncContent state={authorities}>
        {(rows) => (
          <Table
            label="Certificate authorities"
            rows={rows}
            getRowKey={(authority) => authority.id}
            emptyState={null}
            columns={[
              { title: "Name", renderCell: (authority) => authority.name },
              { title: "Role", renderCell: (authority) => AUTHORITY_ROLE_LABELS[authority.role] },
              {
                title: "Valid until",
                hideOnPhone: true,
                renderCell: (authority) => <ExpiryDate time={authority.expires} />,
              },
              {
                title: "Actions",
                kind: "actions",
                renderCell: (authority) =>
                  hasPermission("administer") &&
                  ["replaced", "admitted"].includes(authority.role) &&
                  renderRetireButton(authority),
              },
            ]}
          />
        )}
      </AsyncContent>
    </Card>
  );
}
