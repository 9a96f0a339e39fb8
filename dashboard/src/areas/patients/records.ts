// The API's patient types, and helpers for device links.

import { type Timestamp, toMillis } from "@/lib/clock";
import type { PatientIdentity, Schemas } from "@/lib/types";

export type BedLocation = Pick<Patient, "ward" | "bed">;

/** The schema has optional names because requests share its fields. A response always includes them. */
export type Patient = Schemas["PatientView"] & PatientIdentity;

export type DeviceLink = Schemas["WardLink"];

export type ObservationRound = Schemas["RoundsRound"];

export type Limits = AlertPolicy["limits"];

export type AlertPolicy = Schemas["AlertsPolicy"];

export type Trend = Schemas["HistoryTrend"];

/** A time range, in milliseconds since the Unix epoch. */
export interface TimeSpan {
  from: number;
  to: number;
}

export const isManualSource = (device: string): boolean => device.startsWith("by-hand:");

export const formatSourceName = (device: string): string => (isManualSource(device) ? "By hand" : device);

export const isCoveredByLink = (link: DeviceLink, device: string, timeMs: number): boolean =>
  link.device === device && toMillis(link.from) <= timeMs && (!link.to || timeMs < toMillis(link.to));

export const toTimestamp = (time: number): Timestamp => new Date(time).toISOString();
