import { getServerTime, SECOND, toMillis } from "./clock";
import { formatCountdown, formatDuration, formatTimeOrDateTime } from "./format";
import { formatValue, getDisplayUnit } from "./measures";
import type { Alert, Priority } from "./types";

/** The alert priorities, most urgent first. */
export const PRIORITIES: Priority[] = ["high", "medium", "low"];

export const compareByUrgency = (a: Alert, b: Alert): number =>
  PRIORITIES.indexOf(a.priority) - PRIORITIES.indexOf(b.priority) || toMillis(a.from) - toMillis(b.from);

export const isPaused = (alert: Alert): boolean =>
  Boolean(alert.paused_until && toMillis(alert.paused_until) > getServerTime());

export const isSounding = (alert: Alert): boolean => !alert.acknowledged && !isPaused(alert);

/** Formats an alert's value or limit. A score is a whole number, and has no measure. */
const formatAlertNumber = ({ condition, measure }: Alert, value: number): string =>
  condition === "score" ? String(value) : formatValue(measure, value);

/** Formats an alert's value, with its comparator if it is only a bound. */
const formatAlertValue = (alert: Alert, value: number): string =>
  (alert.comparator ?? "") + formatAlertNumber(alert, value);

/**
 * Returns an alert's message. The triggering value is appended only for a past breach, or if isValueUnavailable,
 * because it could otherwise be mistaken for the current value.
 */
export function formatAlertTitle(alert: Alert, isValueUnavailable = false): string {
  if (alert.condition === "device_alarm") {
    const title = alert.recovered ? `${alert.message}, ended` : alert.message;
    return alert.patient ? title : `No patient linked: ${title}`;
  }
  return alert.value !== undefined && (isValueUnavailable || alert.recovered || alert.condition === "late_breach")
    ? `${alert.message}, was ${formatAlertValue(alert, alert.value)}`
    : alert.message;
}

/** Says who acknowledged, accepted or paused an alert, or returns undefined if no one has. */
export function describeAlertResponse(alert: Alert): string | undefined {
  if (alert.acknowledged)
    return `Acknowledged by ${alert.acknowledged_by} at ${formatTimeOrDateTime(alert.acknowledged)}`;
  if (alert.accepted) return `Accepted by ${alert.accepted_by} at ${formatTimeOrDateTime(alert.accepted)}`;
  if (alert.paused_until && isPaused(alert))
    return `Paused by ${alert.paused_by}, ${formatCountdown(alert.paused_until)} left`;
  return undefined;
}

/** Returns an alert's period, value, limit, device and escalation as one line of text. */
export function describeAlertDetails(alert: Alert): string {
  const { from, to, value, limit, measure } = alert;
  const isDeviceAlarm = alert.condition === "device_alarm";
  return [
    to ? `${formatTimeOrDateTime(from)} to ${formatTimeOrDateTime(to)}` : `Since ${formatTimeOrDateTime(from)}`,
    value !== undefined &&
      `${alert.condition === "score" ? "reached" : "raised on"} ${formatAlertValue(alert, value)} ${getDisplayUnit(measure)}`,
    limit !== undefined && `limit ${formatAlertNumber(alert, limit)}`,
    isDeviceAlarm ? `alarm of device ${alert.device}` : alert.kind === "technical" && alert.device,
    alert.silenced && "silenced at the bedside",
    alert.lag_seconds && `${formatDuration(alert.lag_seconds * SECOND)} slow`,
    alert.time_uncertain && "time uncertain",
    alert.recovered && !isDeviceAlarm && `back in range at ${formatTimeOrDateTime(alert.recovered)}`,
    alert.escalated && `escalated at ${formatTimeOrDateTime(alert.escalated)}`,
  ]
    .filter(Boolean)
    .join(" · ");
}
