// A patient's age, and the age bands of alert limits, in words.
import { DAY, getServerTime } from "./clock";
import type { Schemas } from "./types";

export type AgeBand = Schemas["AlertsLimitBasis"]["age_band"];

export const AGE_BAND_LABELS: Record<AgeBand, string> = {
  under_1: "Under 1",
  "1_to_4": "1 to 4",
  "5_to_12": "5 to 12",
  "13_to_15": "13 to 15",
  adult: "Adults",
};

export const AGE_BANDS = Object.keys(AGE_BAND_LABELS) as AgeBand[];

const LIMIT_LABELS: Record<AgeBand, string> = {
  under_1: "Limits for under 1",
  "1_to_4": "Limits for 1 to 4",
  "5_to_12": "Limits for 5 to 12",
  "13_to_15": "Limits for 13 to 15",
  adult: "Adult limits",
};

/** Says which limits apply to a patient, as in "Limits for under 1 · Own limits". */
export const describeLimitBasis = ({ age_band, pregnancy, own }: Schemas["AlertsLimitBasis"]): string =>
  [!(pregnancy && age_band === "adult") && LIMIT_LABELS[age_band], pregnancy && "Pregnancy limits", own && "Own limits"]
    .filter(Boolean)
    .join(" · ");

/** Returns the whole days and months from birthDate (YYYY-MM-DD) to today's date in the browser's time zone. */
function calculateAge(birthDate: string): { days: number; months: number } {
  const now = new Date(getServerTime());
  const born = new Date(birthDate);
  const today = Date.UTC(now.getFullYear(), now.getMonth(), now.getDate());
  const calendarMonths = (now.getFullYear() - born.getUTCFullYear()) * 12 + now.getMonth() - born.getUTCMonth();
  return {
    days: Math.max(0, (today - born.getTime()) / DAY),
    months: Math.max(0, calendarMonths - Number(now.getDate() < born.getUTCDate())),
  };
}

export const getAgeInYears = (birthDate: string): number => Math.floor(calculateAge(birthDate).months / 12);

/** Formats an age in days under 2 months ("12 d"), in months under 2 years ("14 mo"), and then in years ("76 y"). */
export function formatPatientAge(birthDate: string): string {
  const { days, months } = calculateAge(birthDate);
  if (months < 2) return `${days} d`;
  return months < 24 ? `${months} mo` : `${Math.floor(months / 12)} y`;
}
