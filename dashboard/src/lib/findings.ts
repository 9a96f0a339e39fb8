// The findings of an observation round, and the other parameters of a score, in words.
import { getMeasureStyle } from "./measures";

interface FindingStyle {
  label: string;
  /** The label of each category within a form or a table, the normal one first. A number has none. */
  categories?: Record<string, string>;
  /** Each abnormal category as a phrase that stands alone, as on a tile. */
  phrases?: Record<string, string>;
}

const CONCERN_CATEGORIES = { none: "None", low: "Low", medium: "Medium", high: "High", emergency: "Emergency" };

export const FINDING_STYLES: Record<string, FindingStyle> = {
  consciousness: {
    label: "Consciousness",
    categories: {
      alert: "Alert",
      confusion: "New confusion",
      voice: "Voice",
      pain: "Pain",
      unresponsive: "Unresponsive",
    },
    phrases: {
      confusion: "New confusion",
      voice: "Responds to voice",
      pain: "Responds to pain",
      unresponsive: "Unresponsive",
      unspecified: "Not alert",
    },
  },
  oxygen: { label: "Air or oxygen", categories: { air: "Air", oxygen: "Oxygen", high_flow: "High flow" } },
  respiratory_distress: {
    label: "Respiratory distress",
    categories: { none: "None", mild: "Mild", moderate: "Moderate", severe: "Severe" },
    phrases: { none: "No distress", mild: "Mild distress", moderate: "Moderate distress", severe: "Severe distress" },
  },
  capillary_refill: { label: "Capillary refill" },
  sepsis: {
    label: "Sepsis",
    categories: { none: "Not suspected", suspected: "Suspected", shock: "Septic shock" },
    phrases: { none: "Sepsis not suspected", suspected: "Suspected sepsis", shock: "Septic shock" },
  },
  clinician_concern: {
    label: "Clinician's concern",
    categories: CONCERN_CATEGORIES,
    phrases: {
      none: "Clinician not concerned",
      low: "Clinician's concern: low",
      medium: "Clinician's concern: medium",
      high: "Clinician's concern: high",
      emergency: "Clinician's concern: emergency",
    },
  },
  carer_concern: {
    label: "Carer's concern",
    categories: CONCERN_CATEGORIES,
    phrases: {
      none: "Carer not concerned",
      low: "Carer's concern: low",
      medium: "Carer's concern: medium",
      high: "Carer's concern: high",
      emergency: "Carer's concern: emergency",
    },
  },
};

/** The findings that have categories, other than consciousness and oxygen, which every round asks for. */
export const FURTHER_FINDINGS = ["respiratory_distress", "sepsis", "clinician_concern", "carer_concern"] as const;

export const getParameterLabel = (parameter: string): string =>
  FINDING_STYLES[parameter]?.label ?? getMeasureStyle(parameter).label;

export const getCategoryLabel = (parameter: string, category: string): string =>
  FINDING_STYLES[parameter]?.categories?.[category] ?? category;

/** Describes a finding without its row's label, as in "Suspected sepsis". */
export const describeFinding = (parameter: string, category: string): string =>
  FINDING_STYLES[parameter]?.phrases?.[category] ?? getCategoryLabel(parameter, category);

/** Formats the amounts of oxygen that are recorded, as in "40%, 2 L/min", or returns "". */
export const formatOxygenAmount = (amount: { oxygen_percent?: number; oxygen_flow?: number }): string =>
  [amount.oxygen_percent && `${amount.oxygen_percent}%`, amount.oxygen_flow && `${amount.oxygen_flow} L/min`]
    .filter(Boolean)
    .join(", ");
