import { useState } from "preact/hooks";
import { api, encodePath } from "@/lib/api";
import type { ResourceEditor } from "@/lib/edit";
import { useAllPages } from "@/lib/load";
import type { Ward } from "@/lib/types";
import {
  AsyncContent,
  Badge,
  Button,
  EmptyState,
  Field,
  FormDialog,
  type FormValues,
  Notice,
  Table,
  TextArea,
} from "@/ui";
import { AdminPage } from "./shared";

export function WardsPage() {
  const wards = useAllPages<Ward>("/wards");
  const [wardToEdit, setWardToEdit] = useState<Ward | "new">();
  return (
    <AdminPage
      title="Wards"
      subtitle="Each ward's beds, and the devices that stay with them."
      actions={
        <Button kind="primary" onClick={() => setWardToEdit("new")}>
          Add ward
        </Button>
      }
    >
      <AsyncContent state={wards}>
        {(rows) => (
          <Table
            label="Wards"
            rows={rows}
            getRowKey={(ward) => ward.id}
            emptyState={<EmptyState title="No wards yet">Add one, and then admit patients to it.</EmptyState>}
            columns={[
              { title: "Name", renderCell: (ward) => <a href={encodePath`#/wards/${ward.id}`}>{ward.name}</a> },
              { title: "Id", renderCell: (ward) => ward.id, hideOnPhone: true },
              { title: "Beds", kind: "number", renderCell: (ward) => ward.beds?.length ?? "Any" },
              { title: "Fixed devices", kind: "number", renderCell: (ward) => <FixedDeviceCount ward={ward} /> },
              {
                title: "Actions",
                kind: "actions",
                renderCell: (ward) => (
                  <Button small aria-label={`Edit ${ward.name}`} onClick={() => setWardToEdit(ward)}>
                    Edit
                  </Button>
                ),
              },
            ]}
          />
        )}
      </AsyncContent>
      {wardToEdit && (
        <WardDialog
          ward={wardToEdit === "new" ? undefined : wardToEdit}
          onSaved={wards.reload}
          onClose={() => setWardToEdit(undefined)}
        />
      )}
    </AdminPage>
  );
}

function FixedDeviceCount({ ward }: { ward: Ward }) {
  return (
    <>
      {ward.unconfirmed && <Badge tone="caution">Unconfirmed</Badge>} {ward.fixed_devices?.length ?? 0}
    </>
  );
}

const splitAndTrim = (text: string, separator: RegExp) =>
  text
    .split(separator)
    .map((part) => part.trim())
    .filter(Boolean);

function WardDialog({ ward, onSaved, onClose }: { ward?: Ward; onSaved(): void; onClose(): void }) {
  const [bedText, setBedText] = useState(ward?.beds?.join("\n") ?? "");
  const beds = splitAndTrim(bedText, /\n/);
  const fixedDevices = ward?.fixed_devices ?? [];
  // A bed removed from the list keeps its device field, so that saving never detaches its devices silently.
  const bedsWithDeviceField = [...new Set([...beds, ...fixedDevices.map((fixture) => fixture.bed)])];

  async function saveWard(formValues: FormValues, editor: ResourceEditor) {
    const fixed_devices = bedsWithDeviceField.flatMap((bed) =>
      splitAndTrim(formValues.getText(`bed ${bed}`), /[\s,]/).map((device) => ({ bed, device })),
    );
    const layout = { name: formValues.getText("name"), beds, fixed_devices };
    await (ward
      ? editor.save(encodePath`/wards/${ward.id}`, layout)
      : api.post("/wards", { id: formValues.getText("id"), ...layout }));
    onSaved();
  }
  return (
    <FormDialog
      title={ward ? `Edit ${ward.name}` : "Add ward"}
      submitLabel="Save"
      wide
      original={ward}
      onSubmit={saveWard}
      onClose={onClose}
    >
      {ward?.unconfirmed && (
        <Notice tone="caution">
          These fixed devices come from a backup, so this ward's beds link none of them. Check where each one is now.
          Saving confirms them.
        </Notice>
      )}
      <div class="fields">
        <Field label="Name" name="name" defaultValue={ward?.name} required />
        {!ward && <Field label="Id" name="id" hint="Such as icu. It cannot be changed." maxLength={64} required />}
      </div>
      <TextArea
        label="Beds"
        hint="One to a line, in the board's order. With none, the ward takes any label."
        rows={5}
        value={bedText}
        onInput={(event) => setBedText(event.currentTarget.value)}
      />
      {bedsWithDeviceField.length > 0 && (
        <fieldset>
          <legend>Fixed devices</legend>
          <p class="muted">A fixed device's readings belong to whoever is in its bed. Put commas between ids.</p>
          <div class="fields">
            {bedsWithDeviceField.map((bed) => (
              <Field
                key={bed}
                label={`Bed ${bed}`}
                name={`bed ${bed}`}
                defaultValue={fixedDevices
                  .flatMap((fixture) => (fixture.bed === bed ? [fixture.device] : []))
                  .join(", ")}
              />
            ))}
          </div>
        </fieldset>
      )}
    </FormDialog>
  );
}
