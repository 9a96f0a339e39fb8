// Types, components and helpers shared by the fleet pages.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { api, encodePath, saveFile } from "@/lib/api";
import { DAY, getServerTime, type Timestamp, toMillis } from "@/lib/clock";
import { formatDate } from "@/lib/format";
import { useAllPages, useWards } from "@/lib/load";
import { hasPermission } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import { AsyncContent, Badge, Button, Field, type FormValues, Select, Tabs } from "@/ui";
import type { DeviceModel } from "./profile";

export type ReportingIntervals = NonNullable<Device["intervals"]>;

export type Device = Schemas["DeviceView"];

export const DEVICE_STATE_BADGES = {
  sending: { label: "Sending", tone: "good" },
  connected: { label: "Connected, no fresh data", tone: "caution" },
  offline: { label: "Offline", tone: "neutral" },
  revoked: { label: "Revoked", tone: "danger" },
} as const;

export const EXPIRY_WARNING_DAYS = 30;
export const POLL_INTERVAL_MS = 5000;

export function DeviceStateBadge({ device }: { device: Device }) {
  if (device.state === "connected" && device.doubtful) return <Badge tone="caution">Only doubtful values</Badge>;
  return <Badge tone={DEVICE_STATE_BADGES[device.state].tone}>{DEVICE_STATE_BADGES[device.state].label}</Badge>;
}

export const DeviceLink = ({ id }: { id: string }) => <a href={encodePath`#/devices/${id}`}>{id}</a>;

export function ExpiryDate({ time }: { time: Timestamp }) {
  const remainingMs = toMillis(time) - getServerTime();
  if (remainingMs > EXPIRY_WARNING_DAYS * DAY) return <>{formatDate(time)}</>;
  return (
    <Badge
      tone={remainingMs > 0 ? "caution" : "danger"}
    >{`${remainingMs > 0 ? "Expires" : "Expired"} ${formatDate(time)}`}</Badge>
  );
}

export function FleetTabs() {
  const tabs = [
    { label: "Fleet", path: "/devices" },
    ...(hasPermission("manageFleet") ? [{ label: "Import", path: "/devices/all/import" }] : []),
    { label: "Models", path: "/devices/all/models" },
    { label: "Settings", path: "/devices/all/settings" },
  ];
  return <Tabs label="Devices" tabs={tabs} />;
}

interface FleetDialogButtonProps {
  label: string;
  kind?: "primary" | "danger";
  small?: boolean;
  children(close: () => void): ComponentChildren;
}

/** A button that opens the dialog rendered by children. It is hidden without the manageFleet permission. */
export function FleetDialogButton({ label, kind, small, children }: FleetDialogButtonProps) {
  const [isOpen, setIsOpen] = useState(false);
  if (!hasPermission("manageFleet")) return null;
  return (
    <>
      <Button kind={kind} small={small} onClick={() => setIsOpen(true)}>
        {label}
      </Button>
      {isOpen && <div class="fleet-dialog">{children(() => setIsOpen(false))}</div>}
    </>
  );
}

export function DeviceDetailFields({ device }: { device?: Device }) {
  const models = useAllPages<DeviceModel>("/models");
  const wards = useWards();
  // currentValue is always an option, even if it is not in knownOptions, so that saving never clears it.
  const buildOptions = (knownOptions: [string, string][], currentValue = ""): [string, string][] => [
    ["", "None"],
    ...(currentValue && !knownOptions.some(([id]) => id === currentValue)
      ? [[currentValue, currentValue] as [string, string]]
      : []),
    ...knownOptions,
  ];
  const renderSelect = (label: string, name: "model" | "ward", knownOptions: [string, string][] = []) => (
    <Select
      label={label}
      name={name}
      defaultValue={device?.[name]}
      options={buildOptions(knownOptions, device?.[name])}
    />
  );
  return (
    <>
      <Field label="Label" name="label" defaultValue={device?.label} hint="A name or an asset tag." />
      <div class="fields">
        <AsyncContent state={models}>
          {(items) =>
            renderSelect(
              "Model",
              "model",
              items.map((model) => [model.id, model.id]),
            )
          }
        </AsyncContent>
        <AsyncContent state={wards}>
          {(items) =>
            renderSelect(
              "Home ward",
              "ward",
              items.map((ward) => [ward.id, ward.name || ward.id]),
            )
          }
        </AsyncContent>
      </div>
      <Field
        label="Gateway"
        name="gateway"
        defaultValue={device?.gateway}
        hint="The id of a device that may publish for it."
      />
    </>
  );
}

/** Reads DeviceDetailFields. It omits a field whose options have not loaded, so that its value is unchanged. */
export const readDeviceDetails = (formValues: FormValues) =>
  Object.fromEntries(
    ["label", "model", "ward", "gateway"]
      .filter((name) => formValues.has(name))
      .map((name) => [name, formValues.getText(name)]),
  );

export async function downloadCaBundle() {
  saveFile("ca.crt", new Blob([(await api.get<Schemas["CaBundle"]>("/ca")).bundle]));
}
