// Components and helpers shared by the admin pages.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { useWards } from "@/lib/load";
import type { Role } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import { AsyncContent, Button, Checkbox, Dialog, type FormValues, Page, Select, showToast, Tabs } from "@/ui";

const ADMIN_TABS = ["Users", "Wards", "Scores", "Escalation", "Channels", "Displays", "Tokens", "Audit"].map(
  (label) => ({
    label,
    path: `/admin/${label.toLowerCase()}`,
  }),
);

export function AdminPage(props: {
  title: string;
  subtitle: string;
  actions?: ComponentChildren;
  children: ComponentChildren;
}) {
  return (
    <Page title={props.title} subtitle={props.subtitle} actions={props.actions}>
      <Tabs label="Admin" tabs={ADMIN_TABS} />
      {props.children}
    </Page>
  );
}

export type AccessScope = Pick<Schemas["AccessAccount"], "role" | "wards">;

const ROLE_DESCRIPTIONS: Record<Role, string> = {
  admin: "Everything, on every ward.",
  clinician: "The patients on their wards.",
  engineer: "Devices, and no patients.",
  display: "One ward's board, with names hidden.",
  integration: "Reads and admits patients: on the wards ticked, or on all if none is.",
};

export const formatRole = (role: Role): string => role.charAt(0).toUpperCase() + role.slice(1);

export function formatScopeWards({ role, wards }: AccessScope): string {
  if (wards?.length) return wards.join(", ");
  return role === "admin" || role === "integration" ? "All" : "None";
}

/** Form fields for a role and, if that role is limited to wards, its wards. readScope reads their values. */
export function ScopeFields({ roles, initialScope }: { roles: Role[]; initialScope: AccessScope }) {
  const [role, setRole] = useState(initialScope.role);
  const wards = useWards();
  return (
    <>
      <Select
        label="Role"
        name="role"
        hint={ROLE_DESCRIPTIONS[role]}
        value={role}
        options={roles.map((option) => [option, formatRole(option)])}
        onChange={(event) => setRole(event.currentTarget.value as Role)}
      />
      {role !== "admin" && role !== "engineer" && (
        <fieldset class="admin-wards">
          <legend>Wards</legend>
          <AsyncContent state={wards}>
            {(allWards) => {
              // A scope may name a ward that does not exist yet. It gets a checkbox too, so that saving keeps it.
              const unknownWardIds = (initialScope.wards ?? []).filter(
                (id) => !allWards.some((ward) => ward.id === id),
              );
              return [...allWards, ...unknownWardIds.map((id) => ({ id, name: id }))].map(({ id, name }) => (
                <Checkbox
                  key={id}
                  label={name}
                  name="wards"
                  value={id}
                  defaultChecked={initialScope.wards?.includes(id)}
                />
              ));
            }}
          </AsyncContent>
          {!wards.data && <input type="hidden" name="wards-awaited" />}
        </fieldset>
      )}
    </>
  );
}

export function readScope(formValues: FormValues): AccessScope {
  // Submitting before the wards load would send an empty list, which grants an integration every ward.
  if (formValues.has("wards-awaited")) throw new Error("Wait for the list of wards.");
  return { role: formValues.getText("role") as Role, wards: formValues.getAll("wards").map(String) };
}

export interface OneTimeSecret {
  title: string;
  value: string;
  instructions: string;
}

/** Shows a token, pairing code or sign-in link that the server returns only once. */
export function SecretDialog({ title, value, instructions, onClose }: OneTimeSecret & { onClose(): void }) {
  async function copySecret() {
    await navigator.clipboard.writeText(value);
    showToast("Copied.");
  }
  return (
    <Dialog title={title} onClose={onClose}>
      <div class="form">
        <p>{instructions}</p>
        <code class="admin-secret">{value}</code>
        <div class="form-actions">
          <Button onClick={copySecret}>Copy</Button>
          <Button kind="primary" onClick={onClose}>
            Done
          </Button>
        </div>
      </div>
    </Dialog>
  );
}
