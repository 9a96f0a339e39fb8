import { useState } from "preact/hooks";
import { api, encodePath } from "@/lib/api";
import type { ResourceEditor } from "@/lib/edit";
import { useAllPages } from "@/lib/load";
import { useSession } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import {
  AsyncContent,
  Badge,
  Button,
  Checkbox,
  EmptyState,
  Field,
  FormDialog,
  type FormValues,
  Notice,
  showToast,
  Table,
} from "@/ui";
import { OrphanedTokenNotices } from "./orphaned-tokens";
import {
  AdminPage,
  formatRole,
  formatScopeWards,
  type OneTimeSecret,
  readScope,
  ScopeFields,
  SecretDialog,
} from "./shared";

type User = Schemas["UserView"];

const MAX_VISIBLE_USERS = 200;

export function UsersPage() {
  const users = useAllPages<User>("/users");
  const [filter, setFilter] = useState("");
  const [userToEdit, setUserToEdit] = useState<User | "new">();
  const [userToReset, setUserToReset] = useState<User>();
  const [secret, setSecret] = useState<OneTimeSecret>();

  async function showSignInLink(user: string) {
    const link = await api.post<Schemas["SignInLink"]>("/sign-in-links", { user });
    const instructions = `Give this to ${user} alone. It signs them in once, within an hour, and they then choose a password.`;
    setSecret({ title: "Sign-in link", value: location.origin + link.path, instructions });
  }
  async function saveUser(formValues: FormValues, editor: ResourceEditor) {
    const account = {
      name: formValues.getText("name"),
      ...readScope(formValues),
      disabled: formValues.has("disabled"),
    };
    if (userToEdit === "new") {
      const { id } = await api.post<User>("/users", { id: formValues.getText("id"), ...account });
      users.reload();
      await showSignInLink(id);
    } else if (userToEdit) {
      await editor.save(encodePath`/users/${userToEdit.id}`, account);
      users.reload();
    }
  }
  const renderPasswordButton = (user: User) =>
    user.has_password ? (
      <Button small aria-label={`Reset password of ${user.id}`} onClick={() => setUserToReset(user)}>
        Reset password
      </Button>
    ) : (
      <Button small aria-label={`Sign-in link for ${user.id}`} onClick={() => showSignInLink(user.id)}>
        Sign-in link
      </Button>
    );

  const matchesFilter = (user: User) =>
    `${user.id} ${user.name} ${user.role} ${user.wards ?? ""}`.toLowerCase().includes(filter.toLowerCase());
  const matchingUsers = users.data?.filter(matchesFilter) ?? [];
  return (
    <AdminPage
      title="Users"
      subtitle="Who can sign in, and which wards they see."
      actions={
        <Button kind="primary" onClick={() => setUserToEdit("new")}>
          Add user
        </Button>
      }
    >
      <OrphanedTokenNotices users={users.data ?? []} />
      <div class="toolbar">
        <Field label="Find" type="search" value={filter} onInput={(event) => setFilter(event.currentTarget.value)} />
      </div>
      <AsyncContent state={users}>
        {() => (
          <Table<User>
            label="Users"
            rows={matchingUsers.slice(0, MAX_VISIBLE_USERS)}
            getRowKey={(user) => user.id}
            emptyState={<EmptyState title="No user matches" />}
            columns={[
              { title: "Name", renderCell: (user) => <UserNameCell user={user} /> },
              { title: "Role", renderCell: (user) => formatRole(user.role) },
              { title: "Wards", renderCell: formatScopeWards, hideOnPhone: true },
              {
                title: "Actions",
                kind: "actions",
                renderCell: (user) => (
                  <div class="admin-actions">
                    {!user.sso && !user.disabled && renderPasswordButton(user)}
                    <Button small aria-label={`Edit ${user.id}`} onClick={() => setUserToEdit(user)}>
                      Edit
                    </Button>
                  </div>
                ),
              },
            ]}
          />
        )}
      </AsyncContent>
      {matchingUsers.length > MAX_VISIBLE_USERS && (
        <p class="muted">{matchingUsers.length - MAX_VISIBLE_USERS} more are not shown. Narrow the search.</p>
      )}
      {userToEdit && (
        <UserDialog
          user={userToEdit === "new" ? undefined : userToEdit}
          onSubmit={saveUser}
          onClose={() => setUserToEdit(undefined)}
        />
      )}
      {userToReset && <ResetPasswordDialog user={userToReset} onClose={() => setUserToReset(undefined)} />}
      {secret && !userToEdit && <SecretDialog {...secret} onClose={() => setSecret(undefined)} />}
    </AdminPage>
  );
}

function UserNameCell({ user }: { user: User }) {
  return (
    <>
      <div class="row">
        {user.name}
        {user.disabled && <Badge tone="caution">Disabled</Badge>}
        {user.sso && <Badge>Single sign-on</Badge>}
      </div>
      <a class="admin-aside" href={encodePath`#/admin/audit?actor=user:${user.id}`} title="What did this user do?">
        {user.id}
      </a>
    </>
  );
}

function UserDialog({
  user,
  ...dialogProps
}: {
  user?: User;
  onSubmit(formValues: FormValues, editor: ResourceEditor): unknown;
  onClose(): void;
}) {
  const isOwnAccount = useSession().user === user?.id;
  return (
    <FormDialog
      title={user ? `Edit ${user.id}` : "Add user"}
      submitLabel={user ? "Save" : "Add"}
      original={user}
      {...dialogProps}
    >
      {user?.sso && <Notice>Their groups set their name, role and wards again each time they sign in.</Notice>}
      {user && isOwnAccount && <Notice tone="caution">This is your own account. A change holds at once.</Notice>}
      {!user && <Field label="User name" name="id" autocapitalize="none" maxLength={128} required />}
      <Field label="Full name" name="name" defaultValue={user?.name} maxLength={200} required />
      <ScopeFields roles={["clinician", "engineer", "admin"]} initialScope={user ?? { role: "clinician" }} />
      {user && <Checkbox label="Disabled: signed out, and kept out" name="disabled" defaultChecked={user.disabled} />}
    </FormDialog>
  );
}

function ResetPasswordDialog({ user, onClose }: { user: User; onClose(): void }) {
  async function resetPassword(formValues: FormValues) {
    await api.put(encodePath`/users/${user.id}/password`, { password: formValues.get("password") });
    showToast("The password is changed, and their sessions have ended.");
  }
  return (
    <FormDialog
      title={`Reset the password of ${user.id}`}
      submitLabel="Reset"
      onSubmit={resetPassword}
      onClose={onClose}
    >
      <Field
        label="New password"
        hint="At least 12 characters. Ask them to change it once they are in."
        name="password"
        type="password"
        autocomplete="new-password"
        minLength={12}
        required
      />
    </FormDialog>
  );
}
