// The labels, units and formatting of measures. A component that shows a temperature must call
// useObservable(temperatureUnit), so that it re-renders when the preference changes.
import { findMeasure, parseChannel } from "./catalog";
import { temperatureUnit } from "./preferences";

interface MeasureStyle {
  label: string;
  abbreviation: string;
  unit: string;
  decimals: number;
  colour: string;
  /** The CSS custom property, from tokens.css, that holds the measure's colour. */
  colourToken: string;
}

const UNIT_SYMBOLS = new Map([
  ["Cel", "°C"],
  ["cm[H2O]", "cmH₂O"],
  ["1", ""],
]);

/** Returns how a measure or a channel is displayed. A name that the catalogue lacks is displayed as it is. */
export function getMeasureStyle(measureName: string): MeasureStyle {
  const name = measureName.replaceAll("_", " ");
  const {
    label = name,
    abbreviation = name,
    unit = "",
    decimals = 2,
    colour = "text",
  } = findMeasure(measureName) ?? {};
  const symbol = UNIT_SYMBOLS.get(unit) ?? unit.replace(/[[\]]/g, "");
  return { label, abbreviation, unit: symbol, decimals, colour, colourToken: `--${colour}` };
}

/** Reports whether the user chooses the unit in which a measure is displayed. */
export const hasUnitPreference = (measureName: string): boolean => parseChannel(measureName).base === "temperature";

const isShownInFahrenheit = (measureName: string) => hasUnitPreference(measureName) && temperatureUnit.value === "F";

/** Returns the unit in which a measure is displayed, which for temperature is a user preference. */
export const getDisplayUnit = (measureName: string): string =>
  isShownInFahrenheit(measureName) ? "°F" : getMeasureStyle(measureName).unit;

/** Converts value from the API's unit to the display unit. */
export const toDisplayUnit = (measureName: string, value: number): number =>
  isShownInFahrenheit(measureName) ? value * 1.8 + 32 : value;

/** Converts value from the display unit to the API's unit. */
export const fromDisplayUnit = (measureName: string, value: number): number =>
  isShownInFahrenheit(measureName) ? (value - 32) / 1.8 : value;

/**
 * Formats an API value in the display unit, without the unit's name. It rounds half away from zero, as the server does
 * for limits and scores: toFixed alone would show 39.05 as 39.0.
 */
export function formatValue(measureName: string, value: number | null | undefined): string {
  if (value == null) return "–";
  const { decimals } = getMeasureStyle(measureName);
  const converted = toDisplayUnit(measureName, value);
  const scale = 10 ** decimals;
  return ((Math.sign(converted) * Math.round(Math.abs(converted) * scale)) / scale).toFixed(decimals);
}
