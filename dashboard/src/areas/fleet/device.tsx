import { api, encodePath } from "@/lib/api";
import { formatCount, formatDateTime, formatDuration, toSentence } from "@/lib/format";
import { useGet } from "@/lib/load";
import { getMeasureStyle } from "@/lib/measures";
import type { PageProps } from "@/lib/router";
import { hasPermission } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import { AsyncContent, Button, Card, DescriptionList, FormDialog, Notice, Page, RelativeTime, showToast } from "@/ui";
import { CertificatesCard, revokeAndReport } from "./certificates";
import { IntervalsCard } from "./intervals";
import { RefusalsCard } from "./refusals";
import {
  type Device,
  DeviceDetailFields,
  DeviceLink,
  DeviceStateBadge,
  FleetDialogButton,
  POLL_INTERVAL_MS,
  readDeviceDetails,
} from "./shared";

export function DevicePage({ params: { id = "" } }: PageProps) {
  const deviceUrl = encodePath`/devices/${id}`;
  const device = useGet<Schemas["DeviceDetail"]>(deviceUrl, POLL_INTERVAL_MS);
  const { data, reload } = device;
  return (
    <Page
      title={`Device ${id}`}
      heading={id}
      subtitle={data?.label}
      actions={data && <DeviceActions device={data} onChange={reload} />}
    >
      <AsyncContent state={device}>
        {(detail) => (
          <>
            {detail.turned_away && (
              <Notice tone="caution">
                Last turned away <RelativeTime time={detail.turned_away} />. {toSentence(detail.reason ?? "")}
              </Notice>
            )}
            {detail.doubtful && (
              <Notice tone="caution">
                Doubtful, and so not shown or scored:{" "}
                {detail.doubtful.map((name) => getMeasureStyle(name).label).join(", ")}. Check the sensor, and the units
                in the model's profile.
              </Notice>
            )}
            <Card title="Status" actions={<DeviceStateBadge device={detail} />}>
              <DescriptionList
                items={{
                  Connection: detail.connections ? formatCount(detail.connections, "open connection") : "Not connected",
                  Data: detail.fresh ? "Fresh" : "Not fresh",
                  "Last seen": detail.last_seen ? <RelativeTime time={detail.last_seen} /> : "Never",
                  Clock: detail.clock_offset_ms !== undefined && describeClockOffset(detail.clock_offset_ms),
                  Battery: detail.battery !== undefined && detail.battery_time && (
                    <>
                      <span>{Math.round(detail.battery)}%</span> · <RelativeTime time={detail.battery_time} />
                    </>
                  ),
                  "Last address": detail.address,
                  Model: detail.model,
                  "Home ward": detail.ward,
                  Gateway: detail.gateway && <DeviceLink id={detail.gateway} />,
                  Revoked: detail.revoked && formatDateTime(detail.revoked),
                }}
              />
            </Card>
            <RefusalsCard device={detail} refusalCounts={detail.refusals} onChange={reload} />
            <CertificatesCard key={detail.revoked} device={detail} onChange={reload} />
            <IntervalsCard
              intervals={detail.intervals}
              fallbackDescription="It follows its model, and then the fleet."
              url={`${deviceUrl}/intervals`}
              onSaved={reload}
            />
          </>
        )}
      </AsyncContent>
    </Page>
  );
}

function describeClockOffset(offsetMs: number): string {
  if (Math.abs(offsetMs) < 2000) return "Right";
  return `${formatDuration(Math.abs(offsetMs))} ${offsetMs > 0 ? "fast" : "slow, or sending a backlog"}`;
}

function DeviceActions({ device, onChange }: { device: Device; onChange(): void }) {
  const deviceUrl = encodePath`/devices/${device.id}`;
  const reinstateDevice = async () => {
    await api.post(`${deviceUrl}/reinstate`);
    showToast("Reinstated. Its old certificates stay revoked.");
    onChange();
  };
  return (
    <>
      <FleetDialogButton label="Edit">
        {(close) => (
          <FormDialog
            title={`Edit ${device.id}`}
            submitLabel="Save"
            onClose={close}
            original={device}
            onSubmit={(formValues, editor) =>
              editor.save(deviceUrl, readDeviceDetails(formValues), "PATCH").then(onChange)
            }
          >
            <DeviceDetailFields device={device} />
          </FormDialog>
        )}
      </FleetDialogButton>
      {device.revoked ? (
        hasPermission("manageFleet") && <Button onClick={reinstateDevice}>Reinstate</Button>
      ) : (
        <FleetDialogButton label="Revoke device" kind="danger">
          {(close) => (
            <FormDialog
              title={`Revoke ${device.id}?`}
              submitLabel="Revoke"
              danger
              onClose={close}
              onSubmit={() => revokeAndReport(`${deviceUrl}/revoke`).then(onChange)}
            >
              <p>
                It is cut off at once, and its readings stop reaching the ward. Its certificates can never be used
                again.
              </p>
            </FormDialog>
          )}
        </FleetDialogButton>
      )}
    </>
  );
}
