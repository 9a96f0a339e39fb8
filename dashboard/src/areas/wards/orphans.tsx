// Alerts from devices that are linked to no patient, which the board lists above its tiles.
import { describeAlertResponse, formatAlertTitle, isSounding } from "@/lib/alerts";
import { api, encodePath } from "@/lib/api";
import { formatValue, getDisplayUnit } from "@/lib/measures";
import { hasPermission } from "@/lib/session";
import type { Alert } from "@/lib/types";
import { AcknowledgeButton, Button, FormDialog, PriorityMark } from "@/ui";

export const describeOrphanDevice = ({ device, bed }: Alert): string =>
  `Device ${device}${bed ? `, last at bed ${bed}` : ""}`;

/** `ward` is the id of the board's ward, because the alert of a device with no ward sounds on every board. */
export function DismissDeviceDialog({
  ward,
  device = "",
  onClose,
}: {
  ward: string;
  device?: string;
  onClose(): void;
}) {
  const dismissDevice = () => api.post(encodePath`/wards/${ward}/devices/${device}/dismiss`);
  return (
    <FormDialog title={`Dismiss ${device}?`} submitLabel="Dismiss" onSubmit={dismissDevice} onClose={onClose}>
      <p>
        Its alerts will end. It will alert again for a different breach, or once it seems to be on another patient.
        Check first that it is attached to no one.
      </p>
    </FormDialog>
  );
}

export function OrphanAlerts({ alerts, onDismiss }: { alerts: Alert[]; onDismiss(alert: Alert): void }) {
  if (alerts.length === 0) return null;
  const soundingFirst = [...alerts.filter(isSounding), ...alerts.filter((alert) => !isSounding(alert))];
  return (
    <ul class="orphans" aria-label="Devices with no patient">
      {soundingFirst.map((alert) => (
        <li key={alert.id} class={`tone-${alert.priority}`} data-sounding={isSounding(alert)}>
          <PriorityMark priority={alert.priority} />
          <div>
            <strong>{formatAlertTitle(alert)}</strong> {describeOrphanDevice(alert)}
            {alert.value !== undefined &&
              ` · raised on ${alert.comparator ?? ""}${formatValue(alert.measure, alert.value)} ${getDisplayUnit(alert.measure)}`}
            {alert.silenced && " · silenced at the bedside"} <small>{describeAlertResponse(alert)}</small>
          </div>
          {hasPermission("care") && (
            <>
              <Button small onClick={() => onDismiss(alert)}>
                Dismiss device
              </Button>
              <AcknowledgeButton small alert={alert} disabled={Boolean(alert.acknowledged)}>
                Acknowledge
              </AcknowledgeButton>
            </>
          )}
        </li>
      ))}
    </ul>
  );
}
