import { useState } from "preact/hooks";
import { api } from "@/lib/api";
import { useObservable } from "@/lib/observable";
import { temperatureUnit, themePreference } from "@/lib/preferences";
import { redirectTo } from "@/lib/router";
import { boardWardId, changeSession, phoneUserId, type Session, useSession } from "@/lib/session";
import { Button, DescriptionList, Dialog, Field, FormDialog, type FormValues, SegmentedControl, showToast } from "@/ui";

export function AccountButton() {
  const session = useSession();
  const [openDialog, setOpenDialog] = useState<"account" | "password">();
  const closeDialog = () => setOpenDialog(undefined);
  return (
    <div class="row account">
      {session.needs_password && (
        <Button small kind="primary" icon="lock" onClick={() => setOpenDialog("password")}>
          Set a password
        </Button>
      )}
      <Button kind="quiet" icon="user" aria-haspopup="dialog" onClick={() => setOpenDialog("account")}>
        <span class="account-name">{session.name}</span>
      </Button>
      {openDialog === "account" && (
        <Dialog title={session.name} onClose={closeDialog}>
          <DescriptionList
            items={{ "User name": session.user, Role: session.role, Wards: session.wards?.join(", ") }}
          />
          <PreferenceSettings />
          {!session.expires && <p class="muted">An admin can unpair this screen, under Admin, Displays.</p>}
          <div class="form-actions">
            {session.user && !session.sso && <Button onClick={() => setOpenDialog("password")}>Change password</Button>}
            {session.expires && <Button onClick={signOut}>Sign out</Button>}
          </div>
        </Dialog>
      )}
      {openDialog === "password" && <PasswordDialog onClose={closeDialog} />}
    </div>
  );
}

async function signOut() {
  const wardId = boardWardId.value;
  const userId = phoneUserId.value;
  // A deliberate sign-out must not trigger the alarm of a stopped board or phone.
  boardWardId.set(undefined);
  phoneUserId.set(undefined);
  await changeSession((signal) => api.delete("/session", signal).then(() => null)).catch((error) => {
    boardWardId.set(wardId);
    phoneUserId.set(userId);
    throw error;
  });
  redirectTo("/");
}

function PreferenceSettings() {
  return (
    <>
      <div class="setting">
        Appearance
        <SegmentedControl
          label="Appearance"
          value={useObservable(themePreference)}
          options={[
            ["system", "System"],
            ["light", "Light"],
            ["dark", "Dark"],
          ]}
          onChange={(value) => themePreference.set(value)}
        />
      </div>
      <div class="setting">
        Temperature
        <SegmentedControl
          label="Temperature"
          value={useObservable(temperatureUnit)}
          options={[
            ["C", "°C"],
            ["F", "°F"],
          ]}
          onChange={(value) => temperatureUnit.set(value)}
        />
      </div>
    </>
  );
}

function PasswordDialog({ onClose }: { onClose(): void }) {
  const isFirstPassword = useSession().needs_password;
  async function changePassword(formValues: FormValues) {
    const passwords = { current: formValues.get("current") ?? "", password: readNewPassword(formValues) };
    await changeSession((signal) => api.put<Session>("/session/password", passwords, signal));
    showToast("Your password is set.");
  }
  return (
    <FormDialog
      title={isFirstPassword ? "Set a password" : "Change password"}
      submitLabel="Save"
      onSubmit={changePassword}
      onClose={onClose}
    >
      {!isFirstPassword && (
        <Field label="Current password" name="current" type="password" autocomplete="current-password" />
      )}
      <NewPasswordFields />
    </FormDialog>
  );
}

export function NewPasswordFields() {
  const passwordAttributes = { type: "password", autocomplete: "new-password", required: true } as const;
  return (
    <>
      <Field
        label="New password"
        name="password"
        hint="At least 12 characters. A few words work well."
        {...passwordAttributes}
      />
      <Field label="New password again" name="again" {...passwordAttributes} />
    </>
  );
}

/** Returns the password entered in NewPasswordFields, and throws if the two fields differ. */
export function readNewPassword(formValues: FormValues): string {
  if (formValues.get("password") !== formValues.get("again")) throw new Error("The two passwords differ.");
  return String(formValues.get("password"));
}
