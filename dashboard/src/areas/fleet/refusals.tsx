import { useState } from "preact/hooks";
import { api, encodePath, type ListPage, withQuery } from "@/lib/api";
import { toMillis } from "@/lib/clock";
import { formatCount, formatDateTime, toSentence } from "@/lib/format";
import { useLoad, usePagedList } from "@/lib/load";
import { getMeasureStyle } from "@/lib/measures";
import { hasPermission } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import {
  AsyncContent,
  Button,
  Card,
  Checkbox,
  Dialog,
  EmptyState,
  Field,
  Form,
  type FormValues,
  Notice,
  Pager,
  showToast,
  Table,
} from "@/ui";
import { type DeviceModel, ProfileFields, readProfile } from "./profile";
import { type Device, FleetDialogButton, POLL_INTERVAL_MS } from "./shared";

export type RefusalCounts = Schemas["RejectsTally"];

type Refusal = Schemas["RefusalView"];

export function RefusalsCard({
  device,
  refusalCounts,
  onChange,
}: {
  device: Device;
  refusalCounts: RefusalCounts;
  onChange(): void;
}) {
  const refusals = usePagedList<Refusal>(encodePath`/devices/${device.id}/refusals`, 10, POLL_INTERVAL_MS);
  const onReplayed = () => {
    refusals.reload();
    onChange();
  };
  const actions = refusalCounts.count > 0 && (
    <>
      <span class="muted">{refusalCounts.count.toLocaleString("en-GB")} kept</span>
      <FleetDialogButton label="Replay" small>
        {(close) => <ReplayDialog device={device} close={close} onReplayed={onReplayed} />}
      </FleetDialogButton>
    </>
  );
  // The dialogs' state is kept outside the table, because newer refusals can push a row off the current page.
  const [refusalToPreview, setRefusalToPreview] = useState<Refusal>();
  const [message, setMessage] = useState<RefusedMessage>();
  const renderActions = (refusal: Refusal) => (
    <>
      {hasPermission("readPatients") && (
        <Button small onClick={async () => setMessage(await fetchRefusedMessage(device, refusal))}>
          Show
        </Button>
      )}
      {hasPermission("manageFleet") && (
        <Button small onClick={() => setRefusalToPreview(refusal)}>
          Try a profile
        </Button>
      )}
    </>
  );

  return (
    <Card title="Refused messages" actions={actions}>
      {refusalCounts.dropped > 0 && (
        <Notice tone="caution">
          Dropped, oldest first, to stay within this device's quota: {refusalCounts.dropped.toLocaleString("en-GB")}.
        </Notice>
      )}
      <AsyncContent state={refusals}>
        {(rows) => (
          <Table
            label="Refused messages"
            rows={rows}
            getRowKey={(refusal) => refusal.id}
            emptyState={<EmptyState title="No refused messages" />}
            columns={[
              { title: "Arrived", renderCell: (refusal) => formatDateTime(refusal.received) },
              {
                title: "Topic",
                hideOnPhone: true,
                renderCell: (refusal) => <span class="fleet-code">{refusal.topic ?? "HTTPS"}</span>,
              },
              { title: "Why", renderCell: (refusal) => refusal.causes.map(toSentence).join(" ") },
              { title: "Actions", kind: "actions", renderCell: renderActions },
            ]}
          />
        )}
      </AsyncContent>
      <Pager list={refusals} />
      {refusalToPreview && (
        <ProfilePreviewDialog device={device} refusal={refusalToPreview} close={() => setRefusalToPreview(undefined)} />
      )}
      {message && (
        <Dialog title="Refused message" wide onClose={() => setMessage(undefined)}>
          <div class="stack">
            <p>{toSentence(message.reason)}</p>
            <pre class="fleet-code">
              {message.payload.length > 4000 ? `${message.payload.slice(0, 4000)}…` : message.payload}
            </pre>
          </div>
        </Dialog>
      )}
    </Card>
  );
}

type RefusedMessage = Schemas["RejectView"];

/** Fetches a refused message's payload. Call it only on the user's request, because each read is audited. */
async function fetchRefusedMessage(device: Device, { id, received }: Refusal): Promise<RefusedMessage> {
  const period = { from: received, to: new Date(toMillis(received) + 1).toISOString() };
  const { items } = await api.get<ListPage<RefusedMessage>>(
    withQuery(encodePath`/devices/${device.id}/rejects`, period),
  );
  const message = items.find((item) => item.id === id);
  if (!message) throw new Error("That message is gone, or is not yours to see.");
  return message;
}

const ClockCorrectionField = () => (
  <Field label="Clock correction, seconds" name="shift" type="number" hint="Added to each time that the device gave." />
);

type PreviewResult = Schemas["Preview"];

function ProfilePreviewDialog({ device, refusal, close }: { device: Device; refusal: Refusal; close(): void }) {
  const model = useLoad(device.model ?? "", async () =>
    device.model ? api.get<DeviceModel>(encodePath`/models/${device.model}`) : { id: "" },
  );
  const [preview, setPreview] = useState<PreviewResult>();
  const runPreview = async (formValues: FormValues) => {
    setPreview(undefined);
    const previewRequest = { profile: readProfile(formValues), shift_seconds: formValues.getNumber("shift") };
    setPreview(
      await api.post<PreviewResult>(encodePath`/devices/${device.id}/rejects/${refusal.id}/preview`, previewRequest),
    );
  };
  const describeReading = (reading: PreviewResult["readings"][number]) =>
    reading.measures
      .map(
        (measureName) =>
          `${measureName}${reading.values ? ` ${reading.values[measureName] ?? "none"}` : ""}${reading.doubtful.includes(measureName) ? " (doubtful)" : ""}`,
      )
      .join(", ");
  return (
    <Dialog title="Try a profile" wide onClose={close}>
      <AsyncContent state={model}>
        {({ profile }: DeviceModel) => (
          <Form submitLabel="Preview" onSubmit={runPreview} onCancel={close}>
            <p class="muted">Nothing is saved. Once it works, give the profile to the device's model, and replay.</p>
            <ProfileFields profile={profile} />
            <ClockCorrectionField />
            {preview && (
              <Notice
                tone={
                  preview.causes || preview.readings.some((reading) => reading.doubtful.length > 0) ? "caution" : "good"
                }
              >
                <p>
                  It gives {formatCount(preview.count, "reading")} for {preview.device}.{" "}
                  {(preview.reasons ?? preview.causes)?.map(toSentence).join(" ")}
                </p>
                {preview.readings.slice(0, 5).map((reading, i) => (
                  <div key={i}>{`${formatDateTime(reading.time)}: ${describeReading(reading)}`}</div>
                ))}
              </Notice>
            )}
          </Form>
        )}
      </AsyncContent>
    </Dialog>
  );
}

type ReplayReport = Schemas["RejectsReport"];

type TimeRange = Schemas["RejectsTimeRange"];

const formatTimeRange = ({ earliest, latest }: TimeRange) =>
  earliest === latest ? formatDateTime(earliest) : `${formatDateTime(earliest)} to ${formatDateTime(latest)}`;

function DryRunNotice({ report }: { report: ReplayReport }) {
  const doubtfulMeasures = Object.entries(report.doubts).map(
    ([name, valueCount]) => `${getMeasureStyle(name).label} (${valueCount})`,
  );
  return (
    <Notice tone={report.replayed > 0 && doubtfulMeasures.length === 0 ? "good" : "caution"}>
      <p>
        {formatCount(report.replayed, "message")} would give {formatCount(report.readings, "reading")}. Still refused:{" "}
        {report.refused}.
        {report.held > 0 &&
          ` Held: ${report.held}, whose times fall to another patient than the one linked when they arrived. If the times are right, an admin can store them.`}
      </p>
      {report.measured && report.arrived && (
        <p>
          The readings would be dated {formatTimeRange(report.measured)}. They arrived {formatTimeRange(report.arrived)}
          .
        </p>
      )}
      {doubtfulMeasures.length > 0 && (
        <p>
          Doubtful values: {doubtfulMeasures.join(", ")}.{" "}
          {report.doubtful > 0
            ? `Kept for another replay: ${formatCount(report.doubtful, "message")}. Check the units in the model's profile.`
            : "Once stored, they can never be shown or scored."}
        </p>
      )}
    </Notice>
  );
}

/** Replays a device's refused messages. A replay is irreversible, so it requires a dry run with the same settings. */
function ReplayDialog({ device, close, onReplayed }: { device: Device; close(): void; onReplayed(): void }) {
  const [dryRunReport, setDryRunReport] = useState<ReplayReport>();
  const hasPassedDryRun = Boolean(dryRunReport?.replayed);
  const runReplay = async (formValues: FormValues) => {
    const settings = {
      shift_seconds: formValues.getNumber("shift"),
      across_links: formValues.has("across"),
      store_doubtful: formValues.has("doubtful"),
      dry_run: !hasPassedDryRun,
    };
    const report = await api.post<ReplayReport>(encodePath`/devices/${device.id}/rejects/replay`, settings);
    if (!hasPassedDryRun) return setDryRunReport(report);
    showToast(`Replayed ${formatCount(report.replayed, "message")}.`);
    close();
    onReplayed();
  };
  return (
    <Dialog title="Replay refused messages" onClose={close}>
      <div onInput={() => setDryRunReport(undefined)}>
        <Form submitLabel={hasPassedDryRun ? "Store the readings" : "Check"} onSubmit={runReplay} onCancel={close}>
          <p>Each is read again under the model's present profile. What is still refused is kept.</p>
          <ClockCorrectionField />
          {hasPermission("changePatients") && (
            <Checkbox label="Also store readings that fall to an earlier patient" name="across" />
          )}
          <Checkbox label="Also store messages with doubtful values" name="doubtful" />
          {dryRunReport && <DryRunNotice report={dryRunReport} />}
        </Form>
      </div>
    </Dialog>
  );
}
