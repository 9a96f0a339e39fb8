import { useState } from "preact/hooks";
import { api, encodePath } from "@/lib/api";
import { SECOND } from "@/lib/clock";
import { formatDateTime } from "@/lib/format";
import { usePagedList, useWards } from "@/lib/load";
import { navigateTo } from "@/lib/router";
import { hasPermission } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import { AsyncContent, Button, EmptyState, FormDialog, type FormValues, Pager, RelativeTime, Table } from "@/ui";
import { RecipientPicker, verifyWristband } from "./links";
import type { Patient } from "./records";
import { describeValues, PatientsLayout, readPastPeriod, TimeField } from "./shared";

type UnclaimedDevice = Schemas["UnclaimedDevice"];

export function UnclaimedReadingsPage() {
  const devices = usePagedList<UnclaimedDevice>("/unclaimed", 50, 15 * SECOND);
  const wards = useWards().data;
  const [deviceToClaim, setDeviceToClaim] = useState<UnclaimedDevice>();
  const renderClaimButton = (unclaimed: UnclaimedDevice) => (
    <Button small aria-label={`Claim ${unclaimed.device}`} onClick={() => setDeviceToClaim(unclaimed)}>
      Claim
    </Button>
  );
  return (
    <PatientsLayout title="Unclaimed readings">
      <p class="muted">
        These devices have reported in the last day with no patient linked. Their readings are kept, but raise no
        alerts.
      </p>
      <AsyncContent state={devices}>
        {(rows) => (
          <Table
            label="Devices with no patient"
            rows={rows}
            getRowKey={(unclaimed) => unclaimed.device}
            emptyState={
              <EmptyState title="Nothing to claim">
                A device is listed for its home ward. Only administrators see one that has none.
              </EmptyState>
            }
            columns={[
              {
                title: "Device",
                renderCell: (unclaimed) => [unclaimed.device, unclaimed.label].filter(Boolean).join(" · "),
              },
              {
                title: "Home ward",
                hideOnPhone: true,
                renderCell: (unclaimed) =>
                  wards?.find((ward) => ward.id === unclaimed.ward)?.name || unclaimed.ward || "None",
              },
              { title: "Since", hideOnPhone: true, renderCell: (unclaimed) => formatDateTime(unclaimed.first) },
              {
                title: "Latest",
                renderCell: (unclaimed) =>
                  unclaimed.latest && describeValues(unclaimed.latest.values, unclaimed.latest.doubtful),
              },
              {
                title: "Measured",
                renderCell: (unclaimed) => <RelativeTime time={unclaimed.latest?.time ?? unclaimed.last} />,
              },
              {
                title: "Actions",
                kind: "actions",
                renderCell: (unclaimed) => hasPermission("changePatients") && renderClaimButton(unclaimed),
              },
            ]}
          />
        )}
      </AsyncContent>
      <Pager list={devices} />
      {deviceToClaim && <ClaimDialog unclaimed={deviceToClaim} onClose={() => setDeviceToClaim(undefined)} />}
    </PatientsLayout>
  );
}

function ClaimDialog({ unclaimed, onClose }: { unclaimed: UnclaimedDevice; onClose(): void }) {
  const [patient, setPatient] = useState<Patient>();
  async function claimReadings(formValues: FormValues) {
    const { id } = verifyWristband(patient, formValues);
    await api.post(encodePath`/patients/${id}/links`, {
      device: unclaimed.device,
      ...readPastPeriod(formValues),
    });
    return id;
  }
  return (
    <FormDialog
      title={`Claim the readings of ${unclaimed.device}`}
      submitLabel="Claim"
      wide
      onSubmit={claimReadings}
      onDone={(id) => navigateTo(encodePath`/patients/${id}`)}
      onClose={onClose}
    >
      <RecipientPicker label="Patient" patient={patient} onPick={setPatient} />
      <div class="fields">
        <TimeField
          label="From"
          name="from"
          initialTime={unclaimed.first}
          required
          hint="When it was put on this patient."
        />
        <TimeField label="Until" name="to" hint="Leave it empty if it is still on them." />
      </div>
    </FormDialog>
  );
}
