import { api, encodePath } from "@/lib/api";
import { navigateTo } from "@/lib/router";
import { hasPermission, refreshSession } from "@/lib/session";
import type { Ward } from "@/lib/types";
import { Card, EmptyState, Form, type FormValues, LinkButton, Page, TextArea } from "@/ui";

/** Replaces the board of a ward that the session cannot access, and offers emergency access to clinicians. */
export function RestrictedWardPage({ ward }: { ward: Ward }) {
  async function requestEmergencyAccess(formValues: FormValues) {
    await api.post(encodePath`/wards/${ward.id}/emergency-access`, { reason: formValues.getText("reason") });
    await refreshSession();
  }
  return (
    <Page title={ward.name} narrow>
      {hasPermission("breakGlass") ? (
        <Card title="This is not one of your wards">
          <p class="muted">
            In an emergency you can open it for an hour. Your name, your reason and every patient you see are flagged in
            the audit log.
          </p>
          <Form submitLabel="Open for an hour" onSubmit={requestEmergencyAccess} onCancel={() => navigateTo("/wards")}>
            <TextArea label="Reason" name="reason" maxLength={500} required />
          </Form>
        </Card>
      ) : (
        <EmptyState
          title="This screen may not show this ward"
          action={<LinkButton href="#/">Go to the start</LinkButton>}
        />
      )}
    </Page>
  );
}
