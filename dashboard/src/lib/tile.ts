// Tile queries and updates shared by the board and the patient page.
import { compareByUrgency } from "./alerts";
import { getServerTime, toMillis } from "./clock";
import type { Alert, LatestValue, Tile } from "./types";

export const formatBedName = ({ bed }: { bed?: string }): string => (bed ? `Bed ${bed}` : "No bed");

export const getActiveAbsence = ({ away }: Tile) => (away && toMillis(away.until) > getServerTime() ? away : undefined);

export const isStale = (value: LatestValue): boolean =>
  Boolean(value.stale_at && toMillis(value.stale_at) <= getServerTime());

export const isCurrent = (value?: LatestValue): boolean =>
  value !== undefined && value.value !== null && !isStale(value);

const isAboutValue = ({ condition, kind }: Alert): boolean =>
  condition === "breach" || (condition === "device_alarm" && kind === "physiological");

/** Returns the tile's unrecovered breaches and physiological device alarms for measureNames, most urgent first. */
export const getActiveBreaches = ({ alerts }: Tile, measureNames: string[]): Alert[] =>
  alerts.filter((alert) => isAboutValue(alert) && !alert.recovered && measureNames.includes(alert.measure));

/** Returns a copy of tile with alert added, replaced or, if it has ended, removed. */
export function applyAlertEvent<T extends Pick<Tile, "alerts">>(tile: T, alert: Alert): T {
  const otherAlerts = tile.alerts.filter(({ id }) => id !== alert.id);
  return { ...tile, alerts: alert.ended ? otherAlerts : [...otherAlerts, alert].sort(compareByUrgency) };
}

/** Returns a copy of tile with latest merged in. Events omit an unchanged sparkline, so the previous one is kept. */
export function applyLatestValues(tile: Tile, latest: Record<string, LatestValue>): Tile {
  const values = { ...tile.values };
  for (const [name, value] of Object.entries(latest)) values[name] = { spark: values[name]?.spark, ...value };
  return { ...tile, values };
}
