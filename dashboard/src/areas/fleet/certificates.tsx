import { useState } from "preact/hooks";
import { api, encodePath, saveFile } from "@/lib/api";
import { formatCount, formatDate, formatDateTime } from "@/lib/format";
import { useAllPages } from "@/lib/load";
import type { Schemas } from "@/lib/types";
import {
  AsyncContent,
  Badge,
  Button,
  Card,
  Checkbox,
  Dialog,
  EmptyState,
  Form,
  FormDialog,
  Notice,
  showToast,
  Table,
  TextArea,
} from "@/ui";
import { type Device, downloadCaBundle, ExpiryDate, FleetDialogButton, POLL_INTERVAL_MS } from "./shared";

type Certificate = Schemas["FleetCertificate"];

/** Posts a revocation to url, and shows a toast that says whether every hub has confirmed it. */
export async function revokeAndReport(url: string) {
  const { hubs_behind } = await api.post<Schemas["Revocation"]>(url);
  if (hubs_behind === 0) showToast("Revoked.");
  else
    showToast(
      `Revoked, but not confirmed by ${formatCount(hubs_behind, "hub")}. Check that each can reach the store.`,
      "danger",
    );
}

export function CertificatesCard({ device, onChange }: { device: Device; onChange(): void }) {
  const deviceUrl = encodePath`/devices/${device.id}`;
  const certificates = useAllPages<Certificate>(`${deviceUrl}/certificates`, POLL_INTERVAL_MS);
  const reload = () => {
    certificates.reload();
    onChange();
  };
  const addCertificate = async (pem: string) => {
    if (pem.includes("PRIVATE KEY")) throw new Error("That holds a private key, which must stay with the device.");
    if (pem.includes("CERTIFICATE REQUEST")) {
      const { certificate } = await api.post<Schemas["FleetIssued"]>(`${deviceUrl}/certificates`, { csr: pem });
      saveFile(`${device.id}.crt`, new Blob([certificate]));
    } else {
      await api.post(`${deviceUrl}/registrations`, { certificate: pem });
    }
    reload();
  };
  const renderRevokeButton = (certificate: Certificate) => (
    <FleetDialogButton label="Revoke" small>
      {(close) => (
        <FormDialog
          title="Revoke this certificate?"
          submitLabel="Revoke"
          danger
          onClose={close}
          onSubmit={() => revokeAndReport(`${deviceUrl}/certificates/${certificate.fingerprint}/revoke`).then(reload)}
        >
          <p>The device's other certificates stay valid. If it was stolen, revoke the device.</p>
        </FormDialog>
      )}
    </FleetDialogButton>
  );
  const actions = (
    <>
      <FleetDialogButton label="Enrolment token" small>
        {(close) => <EnrolmentTokenDialog device={device} close={close} />}
      </FleetDialogButton>
      <FleetDialogButton label="Add a certificate" small>
        {(close) => (
          <FormDialog
            title="Add a certificate"
            submitLabel="Add"
            wide
            onClose={close}
            onSubmit={(formValues) => addCertificate(formValues.getText("pem"))}
          >
            {device.revoked && (
              <>
                <Notice tone="caution">
                  This device was revoked on {formatDate(device.revoked)}. A new certificate lifts the revocation, and
                  its readings reach the ward again.
                </Notice>
                <Checkbox label="Lift the revocation" name="reinstate" required />
              </>
            )}
            <TextArea
              label="Certificate request or certificate, as PEM"
              name="pem"
              rows={8}
              class="fleet-code"
              required
              hint="A request is signed, and its certificate is downloaded. A certificate from an admitted CA is registered."
            />
          </FormDialog>
        )}
      </FleetDialogButton>
    </>
  );
  return (
    <Card title="Certificates" actions={actions}>
      <AsyncContent state={certificates}>
        {(rows) => (
          <Table
            label="Certificates"
            rows={rows}
            getRowKey={(certificate) => certificate.fingerprint}
            emptyState={
              <EmptyState title="No certificates">It needs one unless a gateway publishes for it.</EmptyState>
            }
            columns={[
              {
                title: "Serial number",
                renderCell: (certificate) => <span class="fleet-code">{certificate.serial}</span>,
              },
              { title: "Issued", hideOnPhone: true, renderCell: (certificate) => formatDate(certificate.issued) },
              {
                title: "Valid until",
                renderCell: (certificate) =>
                  certificate.revoked ? (
                    <Badge tone="danger">Revoked {formatDate(certificate.revoked)}</Badge>
                  ) : (
                    <ExpiryDate time={certificate.expires} />
                  ),
              },
              {
                title: "Actions",
                kind: "actions",
                renderCell: (certificate) => !certificate.revoked && renderRevokeButton(certificate),
              },
            ]}
          />
        )}
      </AsyncContent>
    </Card>
  );
}

function EnrolmentTokenDialog({ device, close }: { device: Device; close(): void }) {
  const [issuedToken, setIssuedToken] = useState<Schemas["FleetToken"]>();
  return (
    <Dialog title="Enrolment token" onClose={close}>
      {issuedToken ? (
        <div class="stack">
          <output class="fleet-code" aria-label="Token">
            {issuedToken.token}
          </output>
          <p>
            It works once, until {formatDateTime(issuedToken.expires)}, and is not shown again. The device also needs
            ca.crt.
          </p>
          <div class="row">
            <Button onClick={downloadCaBundle}>Download ca.crt</Button>
          </div>
        </div>
      ) : (
        <Form
          submitLabel="Make a token"
          onCancel={close}
          onSubmit={async () =>
            setIssuedToken(await api.post<typeof issuedToken>(encodePath`/devices/${device.id}/tokens`))
          }
        >
          <p>
            With a token the device gets a certificate for a key that never leaves it. Any earlier token is cancelled.
            {device.revoked && " Using it lets this revoked device back in."}
          </p>
        </Form>
      )}
    </Dialog>
  );
}
