// The display style of each waveform signal, and the choice of signals where only a few fit.

export interface SignalStyle {
  label: string;
  colourToken: string;
  /** Signals of one group show the same physiology, so a short list has at most one of each. */
  group: string;
  /** The sweep speed, as a fraction of the ECG's. */
  speedFactor: number;
}

const createEcgStyle = (label: string): SignalStyle => ({
  label,
  colourToken: "--heart",
  group: "ecg",
  speedFactor: 1,
});

/** The known signals, in order of preference and of display. */
const SIGNAL_STYLES = new Map<string, SignalStyle>([
  ...["II", "I", "III", "aVR", "aVL", "aVF", "V", "V1", "V2", "V3", "V4", "V5", "V6"].map(
    (lead): [string, SignalStyle] => [`ecg_${lead.toLowerCase()}`, createEcgStyle(lead)],
  ),
  ["abp", { label: "ABP", colourToken: "--arterial", group: "abp", speedFactor: 1 }],
  ["pleth", { label: "Pleth", colourToken: "--oxygen", group: "pleth", speedFactor: 1 }],
  ["co2", { label: "CO₂", colourToken: "--respiration", group: "breathing", speedFactor: 0.25 }],
  ["resp", { label: "Resp", colourToken: "--respiration", group: "breathing", speedFactor: 0.25 }],
  ["cvp", { label: "CVP", colourToken: "--venous", group: "cvp", speedFactor: 1 }],
]);
const SIGNAL_ORDER = [...SIGNAL_STYLES.keys()];

export const isEcg = (name: string): boolean => /^ecg(_|$)/.test(name);

export function getSignalStyle(name: string): SignalStyle {
  const knownStyle = SIGNAL_STYLES.get(name);
  if (knownStyle) return knownStyle;
  if (isEcg(name)) return createEcgStyle(name.replace("ecg_", "").toUpperCase());
  return { label: name, colourToken: "--text", group: name, speedFactor: 1 };
}

/** Identifies one signal of one device. */
export interface SignalSource {
  device: string;
  name: string;
  /** The samples are on hold, because they may be another patient's. */
  isHeld?: boolean;
}

export const formatSignalKey = ({ device, name }: SignalSource): string => `${name} ${device}`;

/** Returns the label of signal, with its device if another of signals has the same name. */
export function formatSignalLabel(signal: SignalSource, signals: SignalSource[]): string {
  const { label } = getSignalStyle(signal.name);
  if (signal.isHeld) return `${label} (may be another patient's)`;
  const isAmbiguous = signals.some(({ name, device }) => name === signal.name && device !== signal.device);
  return isAmbiguous ? `${label} (${signal.device})` : label;
}

function getSignalRank(name: string): number {
  if (SIGNAL_STYLES.has(name)) return SIGNAL_ORDER.indexOf(name);
  return isEcg(name) ? SIGNAL_ORDER.indexOf("abp") - 0.5 : SIGNAL_ORDER.length;
}

/** Returns a copy of signals in display order. */
export const sortSignals = <T extends SignalSource>(signals: T[]): T[] =>
  signals.toSorted(
    (a, b) => getSignalRank(a.name) - getSignalRank(b.name) || formatSignalKey(a).localeCompare(formatSignalKey(b)),
  );

/**
 * Returns up to count of candidates, which are in order of preference, in display order. It takes a second signal of a
 * group only if there are too few groups.
 */
export function selectSignals<T extends SignalSource>(candidates: T[], count: number): T[] {
  const groups = candidates.map(({ name }) => getSignalStyle(name).group);
  const firstOfGroups = candidates.filter((_, i) => groups.indexOf(groups[i] ?? "") === i);
  return sortSignals([...new Set([...firstOfGroups, ...candidates])].slice(0, count));
}
