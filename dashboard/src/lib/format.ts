import { formatPatientAge } from "./age";
import { DAY, getServerTime, HOUR, MINUTE, SECOND, type Timestamp, toMillis } from "./clock";

// Formats use en-GB, whose month names and 24-hour clock are unambiguous.
const createTimeFormatter = (options: Intl.DateTimeFormatOptions) => {
  const format = new Intl.DateTimeFormat("en-GB", options);
  return (time: Timestamp | number) => format.format(toMillis(time));
};
const DATE_OPTIONS = { day: "numeric", month: "short", year: "numeric" } as const;

/** Formats a time as "14:05". */
export const formatTime = createTimeFormatter({ timeStyle: "short" });
/** Formats a time as "14:05:09". */
export const formatTimeWithSeconds = createTimeFormatter({ timeStyle: "medium" });
/** Formats a date as "2 Jan". */
export const formatDayMonth = createTimeFormatter({ day: "numeric", month: "short" });
/** Formats a date as "2 Jan 2027". */
export const formatDate = createTimeFormatter(DATE_OPTIONS);
/** Formats a time as "2 Jan 2027, 14:05". */
export const formatDateTime = createTimeFormatter({ ...DATE_OPTIONS, hour: "2-digit", minute: "2-digit" });
/** Formats a date that has no zone, such as a date of birth. */
export const formatBirthDate = createTimeFormatter({ ...DATE_OPTIONS, timeZone: "UTC" });

/** Formats a time as "14:05" if it is today, and with its date otherwise. */
export const formatTimeOrDateTime = (time: Timestamp | number): string =>
  formatDate(time) === formatDate(getServerTime()) ? formatTime(time) : formatDateTime(time);

/** Formats durationMs in one unit, rounded down: "45 s", "12 min", "3 h" or "2 d". */
export function formatDuration(durationMs: number): string {
  if (durationMs < MINUTE) return `${Math.max(0, Math.floor(durationMs / SECOND))} s`;
  if (durationMs < 2 * HOUR) return `${Math.floor(durationMs / MINUTE)} min`;
  if (durationMs < 2 * DAY) return `${Math.floor(durationMs / HOUR)} h`;
  return `${Math.floor(durationMs / DAY)} d`;
}

/** Formats the duration from time to the server's current time, as in "12 min". */
export const formatAge = (time: Timestamp | number): string => formatDuration(getServerTime() - toMillis(time));

/** Formats the time remaining before until as minutes and seconds, as in "1:59". */
export function formatCountdown(until: Timestamp | number): string {
  const seconds = Math.max(0, Math.ceil((toMillis(until) - getServerTime()) / SECOND));
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

/** Formats a name as "OKAFOR, Ada", or as "Unnamed patient" if it is empty. */
export function formatPatientName({
  family_name = "",
  given_name,
}: {
  family_name?: string;
  given_name?: string;
}): string {
  return [family_name.toUpperCase(), given_name].filter(Boolean).join(", ") || "Unnamed patient";
}

/** Formats a birth date and age as "15 Jun 1950 (76 y)", or as "unknown". */
export const formatBirthDateAndAge = ({ birth_date }: { birth_date?: string }): string =>
  birth_date ? `${formatBirthDate(birth_date)} (${formatPatientAge(birth_date)})` : "unknown";

/** Formats a count with a regular noun, as in "1 bed" or "2 beds". */
export const formatCount = (count: number, noun: string): string =>
  `${count.toLocaleString("en-GB")} ${noun}${count === 1 ? "" : "s"}`;

/** Capitalizes text, and appends a full stop unless it ends in punctuation. */
export const toSentence = (text: string): string =>
  text.charAt(0).toUpperCase() + text.slice(1).replace(/[^.?!]$/, "$&.");
