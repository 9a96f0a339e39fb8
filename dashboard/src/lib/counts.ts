import type { Priority } from "./types";

/** Formats a count or a rate with thousands separators, and at most one decimal. */
export const formatNumber = (value: number): string => value.toLocaleString("en-GB", { maximumFractionDigits: 1 });

export const PRIORITY_LABELS: Record<Priority, string> = { high: "High", medium: "Medium", low: "Low" };

/** Pages omit a daily rate that rests on less time than this, since a few minutes extrapolate to an absurd figure. */
export const MIN_BED_DAYS_FOR_RATE = 0.05;
