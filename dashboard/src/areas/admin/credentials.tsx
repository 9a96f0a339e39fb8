// The admin pages for API tokens and paired displays. Both are named credentials that can be revoked.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { api, encodePath } from "@/lib/api";
import { DAY, getServerTime, SECOND, toMillis } from "@/lib/clock";
import { formatDate, formatTime } from "@/lib/format";
import { useAllPages, useWards } from "@/lib/load";
import type { Schemas } from "@/lib/types";
import {
  AsyncContent,
  Badge,
  Button,
  type Column,
  EmptyState,
  Field,
  FormDialog,
  type FormValues,
  Select,
  Table,
} from "@/ui";
import {
  AdminPage,
  formatRole,
  formatScopeWards,
  type OneTimeSecret,
  readScope,
  ScopeFields,
  SecretDialog,
} from "./shared";

export type Credential = Schemas["CredentialView"];

interface CredentialsPageProps {
  kind: "token" | "display";
  title: string;
  subtitle: string;
  /** The labels of the buttons that create and revoke a credential. */
  buttonLabels: { add: string; revoke: string };
  columns: Column<Credential>[];
  createCredential(formValues: FormValues): Promise<OneTimeSecret>;
  /** The form fields, other than the name, that createCredential reads. */
  children: ComponentChildren;
}

function CredentialsPage({
  kind,
  title,
  subtitle,
  buttonLabels,
  columns,
  createCredential,
  children,
}: CredentialsPageProps) {
  // The display list is polled, because a display is added when its pairing code is entered in another browser.
  const credentials = useAllPages<Credential>(`/${kind}s`, kind === "display" ? 3 * SECOND : undefined);
  const [isAdding, setIsAdding] = useState(false);
  const [nameToRevoke, setNameToRevoke] = useState<string>();
  const [secret, setSecret] = useState<OneTimeSecret>();
  return (
    <AdminPage
      title={title}
      subtitle={subtitle}
      actions={
        <Button kind="primary" onClick={() => setIsAdding(true)}>
          {buttonLabels.add}
        </Button>
      }
    >
      <AsyncContent state={credentials}>
        {(rows) => (
          <Table
            label={title}
            rows={rows}
            getRowKey={(credential) => credential.name + credential.created}
            emptyState={<EmptyState title={`No ${kind}s yet`} />}
            columns={[
              {
                title: "Name",
                renderCell: (credential) => (
                  <a href={encodePath`#/admin/audit?actor=${kind}:${credential.name}`}>{credential.name}</a>
                ),
              },
              ...columns,
              {
                title: "Actions",
                kind: "actions",
                renderCell: (credential) => (
                  <Button
                    small
                    aria-label={`${buttonLabels.revoke} ${credential.name}`}
                    onClick={() => setNameToRevoke(credential.name)}
                  >
                    {buttonLabels.revoke}
                  </Button>
                ),
              },
            ]}
          />
        )}
      </AsyncContent>
      {isAdding && (
        <FormDialog
          title={buttonLabels.add}
          submitLabel="Create"
          onSubmit={(formValues) => createCredential(formValues).then(setSecret).then(credentials.reload)}
          onClose={() => setIsAdding(false)}
        >
          <Field label="Name" name="name" hint="What the audit log will call it. No spaces." maxLength={64} required />
          {children}
        </FormDialog>
      )}
      {nameToRevoke && (
        <RevokeDialog
          kind={kind}
          name={nameToRevoke}
          actionLabel={buttonLabels.revoke}
          onDone={credentials.reload}
          onClose={() => setNameToRevoke(undefined)}
        />
      )}
      {secret && !isAdding && <SecretDialog {...secret} onClose={() => setSecret(undefined)} />}
    </AdminPage>
  );
}

interface RevokeDialogProps {
  kind: CredentialsPageProps["kind"];
  name: string;
  actionLabel: string;
  onDone(): void;
  onClose(): void;
}

export function RevokeDialog({ kind, name, actionLabel, onDone, onClose }: RevokeDialogProps) {
  const revokeCredential = () => api.delete(encodePath`/${kind}s/${name}`).then(onDone);
  return (
    <FormDialog
      title={`${actionLabel} ${name}?`}
      submitLabel={actionLabel}
      danger
      onSubmit={revokeCredential}
      onClose={onClose}
    >
      <p>It stops working at once, and cannot be brought back.</p>
    </FormDialog>
  );
}

function renderExpiry({ expires }: Credential) {
  if (!expires) return "Never";
  return toMillis(expires) > getServerTime() ? formatDate(expires) : <Badge tone="caution">Expired</Badge>;
}

export function TokensPage() {
  async function createToken(formValues: FormValues) {
    const expires = new Date(getServerTime() + Number(formValues.getText("days")) * DAY);
    const issuedToken = await api.post<Schemas["IssuedToken"]>("/tokens", {
      name: formValues.getText("name"),
      ...readScope(formValues),
      expires,
    });
    return {
      title: "The new token",
      value: issuedToken.token,
      instructions: "Copy it now. It is not stored, and cannot be shown again.",
    };
  }
  return (
    <CredentialsPage
      kind="token"
      title="Tokens"
      subtitle="How programs sign in."
      buttonLabels={{ add: "Add token", revoke: "Revoke" }}
      createCredential={createToken}
      columns={[
        { title: "Role", renderCell: (credential) => formatRole(credential.role) },
        { title: "Wards", renderCell: formatScopeWards, hideOnPhone: true },
        { title: "Created", renderCell: (credential) => formatDate(credential.created), hideOnPhone: true },
        {
          title: "Made by",
          renderCell: (credential) => credential.created_by?.replace(/^user:/, ""),
          hideOnPhone: true,
        },
        { title: "Expires", renderCell: renderExpiry },
      ]}
    >
      <ScopeFields
        roles={["integration", "clinician", "engineer", "display", "admin"]}
        initialScope={{ role: "integration" }}
      />
      <Field label="Days until it expires" name="days" type="number" min={1} max={3650} defaultValue="365" required />
    </CredentialsPage>
  );
}

export function DisplaysPage() {
  const wards = useWards();
  async function createPairingCode(formValues: FormValues) {
    const request = { name: formValues.getText("name"), ward: formValues.getText("ward") };
    const { code, expires } = await api.post<Schemas["PairingCode"]>("/displays", request);
    const instructions = `On the screen, open ${location.origin}, choose “Pair a wall screen” and type this by ${formatTime(expires)}.`;
    return { title: "Pairing code", value: code, instructions };
  }
  return (
    <CredentialsPage
      kind="display"
      title="Displays"
      subtitle="Wall screens, each showing one ward with names hidden."
      buttonLabels={{ add: "Pair a screen", revoke: "Unpair" }}
      createCredential={createPairingCode}
      columns={[
        { title: "Ward", renderCell: formatScopeWards },
        { title: "Paired", renderCell: (credential) => formatDate(credential.created) },
      ]}
    >
      <AsyncContent state={wards}>
        {(allWards) => (
          <Select label="Ward" name="ward" options={allWards.map((ward) => [ward.id, ward.name])} required />
        )}
      </AsyncContent>
    </CredentialsPage>
  );
}
