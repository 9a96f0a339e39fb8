import { useState } from "preact/hooks";
import { api, encodePath } from "@/lib/api";
import { SECOND } from "@/lib/clock";
import type { NotifierStatus } from "@/lib/coverage";
import { createResource, type ResourceEditor } from "@/lib/edit";
import { useAllPages, useGet } from "@/lib/load";
import type { Schemas } from "@/lib/types";
import {
  AsyncContent,
  Badge,
  Button,
  Checkbox,
  EmptyState,
  ErrorNotice,
  Field,
  FormDialog,
  type FormValues,
  Select,
  showToast,
  Table,
  TextArea,
} from "@/ui";
import { AdminPage } from "../admin/shared";

export type Channel = Schemas["ChannelView"];
type ChannelType = Channel["type"];

const CHANNEL_TYPES: Record<ChannelType, { label: string; exampleUrl: string; secretLabel?: string }> = {
  webhook: { label: "Webhook", exampleUrl: "https://pager.example/wardwire", secretLabel: "Signing secret" },
  smtp: { label: "Mail", exampleUrl: "smtp://mail.example:587", secretLabel: "Password" },
  ntfy: { label: "ntfy", exampleUrl: "https://ntfy.example/icu", secretLabel: "Access token" },
  hl7: { label: "HL7 alarms (PCD-04)", exampleUrl: "mllps://middleware.example:2575" },
};

/** The webhook that the server's --escalate-url flag defines. It can be tested, but not edited. */
const FLAG_CHANNEL: Channel = { id: "escalate-url", type: "webhook", url: "--escalate-url", has_secret: true };

const getChannelUrl = (id: string) => encodePath`/channels/${id}`;

export function ChannelsPage() {
  const channels = useAllPages<Channel>("/channels");
  const status = useGet<NotifierStatus>("/notifier", 5 * SECOND);
  const [editing, setEditing] = useState<{ channel?: Channel } | undefined>(undefined);
  const [channelToDelete, setChannelToDelete] = useState<Channel | undefined>(undefined);

  async function sendTestMessage({ id }: Channel) {
    const result = await api.post<Schemas["NotifierapiChannelTestResult"]>(`${getChannelUrl(id)}/test`);
    status.reload();
    if (result.state === "delivered") showToast(`${id} took the test message.`);
    else showToast(`${id} did not take the test message: ${result.error}`, "danger");
  }
  function renderHealth({ id }: Channel) {
    const failure = status.data?.failing_channels.find(({ channel }) => channel === id);
    if (!failure) return status.data && !status.error && <span class="muted">No failures</span>;
    return (
      <>
        <Badge tone="danger">Failing</Badge> <small>{failure.error}</small>
      </>
    );
  }
  const renderActions = (channel: Channel) => (
    <div class="row">
      <Button small onClick={() => sendTestMessage(channel)}>
        Test
      </Button>
      <Button small disabled={channel === FLAG_CHANNEL} onClick={() => setEditing({ channel })}>
        Edit
      </Button>
      <Button small disabled={channel === FLAG_CHANNEL} onClick={() => setChannelToDelete(channel)}>
        Delete
      </Button>
    </div>
  );

  return (
    <AdminPage
      title="Channels"
      subtitle="Where alerts can be sent. A channel is used once a ward's escalation chain names it."
      actions={
        <Button kind="primary" icon="plus" onClick={() => setEditing({})}>
          Add a channel
        </Button>
      }
    >
      <ErrorNotice error={status.error} />
      <AsyncContent state={channels}>
        {(rows) => (
          <Table
            label="Channels"
            rows={status.data?.escalate_url ? [...rows, FLAG_CHANNEL] : rows}
            getRowKey={(channel) => channel.id}
            emptyState={<EmptyState title="No channels yet">Boards and phones work without one.</EmptyState>}
            columns={[
              { title: "Id", renderCell: (channel) => channel.id },
              { title: "Type", renderCell: (channel) => CHANNEL_TYPES[channel.type].label },
              { title: "Address", hideOnPhone: true, renderCell: (channel) => channel.url },
              { title: "State", renderCell: renderHealth },
              { title: "Actions", kind: "actions", renderCell: renderActions },
            ]}
          />
        )}
      </AsyncContent>
      {editing && (
        <ChannelDialog channel={editing.channel} onDone={channels.reload} onClose={() => setEditing(undefined)} />
      )}
      {channelToDelete && (
        <FormDialog
          title={`Delete ${channelToDelete.id}?`}
          submitLabel="Delete"
          danger
          onSubmit={() => api.delete(getChannelUrl(channelToDelete.id))}
          onDone={channels.reload}
          onClose={() => setChannelToDelete(undefined)}
        />
      )}
    </AdminPage>
  );
}

const generateSigningSecret = () => `whsec_${btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(32))))}`;

function ChannelDialog({ channel, onDone, onClose }: { channel?: Channel; onDone(): void; onClose(): void }) {
  const [type, setType] = useState(channel?.type ?? "webhook");
  const { exampleUrl, secretLabel } = CHANNEL_TYPES[type];
  const isNewWebhook = type === "webhook" && !channel;
  const [generatedSecret] = useState(generateSigningSecret);

  function saveChannel(values: FormValues, editor: ResourceEditor) {
    const textFields = ["url", "ca", "username", "from", "receiver"].map((name) => [name, values.getText(name)]);
    const to = values
      .getText("to")
      .split(/\s*[,;]\s*/)
      .filter(Boolean);
    const body = {
      type,
      to,
      unencrypted: values.has("unencrypted"),
      secret: values.get("secret") ?? "",
      ...Object.fromEntries(textFields),
    };
    return channel
      ? editor.save(getChannelUrl(channel.id), body)
      : createResource(getChannelUrl(values.getText("id")), body, "There is already a channel with that id.");
  }
  return (
    <FormDialog
      title={channel ? `Edit ${channel.id}` : "Add a channel"}
      submitLabel="Save"
      original={channel}
      onSubmit={saveChannel}
      onDone={onDone}
      onClose={onClose}
    >
      {!channel && (
        <div class="fields">
          <Field label="Id" name="id" required placeholder="pager" />
          <Select
            label="Type"
            value={type}
            options={Object.entries(CHANNEL_TYPES).map(([value, { label }]) => [value, label])}
            onChange={(event) => setType(event.currentTarget.value as ChannelType)}
          />
        </div>
      )}
      <Field label="Address" name="url" required placeholder={exampleUrl} defaultValue={channel?.url} />
      {type === "smtp" && (
        <>
          <Field label="From" name="from" required defaultValue={channel?.from} />
          <Field
            label="To"
            name="to"
            required
            hint="Put commas between addresses."
            defaultValue={channel?.to?.join(", ")}
          />
          <Field label="User name" name="username" defaultValue={channel?.username} />
        </>
      )}
      {type === "hl7" && (
        <Field label="Receiver" name="receiver" placeholder="APP@FACILITY" defaultValue={channel?.receiver} />
      )}
      {type === "hl7" && (
        <Checkbox
          label="Allow mllp:// without TLS, because the network protects it"
          name="unencrypted"
          defaultChecked={channel?.unencrypted}
        />
      )}
      {secretLabel && isNewWebhook && (
        <Field
          key="generated"
          label={secretLabel}
          name="secret"
          required
          defaultValue={generatedSecret}
          hint="Give this to the receiver now. It is not shown again."
        />
      )}
      {secretLabel && !isNewWebhook && (
        <Field
          key="typed"
          label={secretLabel}
          name="secret"
          type="password"
          autocomplete="new-password"
          hint={channel?.has_secret && "Leave it empty to keep it. A new address needs it again."}
        />
      )}
      <details open={Boolean(channel?.ca)}>
        <summary>A private certificate authority</summary>
        <TextArea label="CA certificates, as PEM" name="ca" defaultValue={channel?.ca} />
      </details>
    </FormDialog>
  );
}
