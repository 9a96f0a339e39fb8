// The site's measure catalogue, which the server supplies. No other module has a list of measures.
import { api } from "./api";
import { SECOND } from "./clock";
import { Observable } from "./observable";
import type { Schemas } from "./types";

export type MeasureDefinition = Schemas["MeasureView"];
export type PressurePanel = NonNullable<MeasureDefinition["panel"]>;

const LOAD_TIMEOUT_MS = 3 * SECOND;
const RETRY_DELAY_MS = 5 * SECOND;
const CHANNEL_NAME_PATTERN = /^(.+)_([2-8])$/;

/** The first channel of each measure, by name. It is undefined until the first load has succeeded or failed. */
export const measureCatalog = new Observable<Map<string, MeasureDefinition> | undefined>(undefined);

let retryTimer: number | undefined;

/** Loads the catalogue. After a failure it keeps the previous one, or an empty one, so that a board still opens. */
export async function loadCatalog(): Promise<void> {
  clearTimeout(retryTimer);
  try {
    const measures = await api.getAllPages<MeasureDefinition>(
      "/measures?limit=1000",
      AbortSignal.timeout(LOAD_TIMEOUT_MS),
    );
    if (JSON.stringify(measures) !== JSON.stringify(listMeasures()))
      measureCatalog.set(new Map(measures.map((measure) => [measure.name, measure])));
  } catch (error) {
    measureCatalog.set(measureCatalog.value ?? new Map());
    if ((error as { status?: number }).status !== 401) retryTimer = setTimeout(loadCatalog, RETRY_DELAY_MS);
  }
}

/** Returns the built-in measures, followed by the site's own. */
export const listMeasures = (): MeasureDefinition[] => [...(measureCatalog.value?.values() ?? [])];

/** Returns each pressure panel once. */
export const listPanels = (): PressurePanel[] =>
  listMeasures().flatMap(({ name, panel }) => (panel?.measures[0] === name ? [panel] : []));

/** Splits the name of a channel, such as temperature_2, into its measure and its number. Any other name is channel 1. */
export function parseChannel(name: string): { base: string; channel: number } {
  const [, base, channel] = (!measureCatalog.value?.has(name) && CHANNEL_NAME_PATTERN.exec(name)) || [];
  return base ? { base, channel: Number(channel) } : { base: name, channel: 1 };
}

const formatChannelName = (base: string, channel: number) => (channel === 1 ? base : `${base}_${channel}`);

function toChannel<T extends { name: string; label: string; abbreviation: string }>(first: T, channel: number): T {
  if (channel === 1) return first;
  const name = formatChannelName(first.name, channel);
  return { ...first, name, label: `${first.label} ${channel}`, abbreviation: `${first.abbreviation} ${channel}` };
}

const toPanelChannel = (panel: PressurePanel, channel: number): PressurePanel => ({
  ...toChannel(panel, channel),
  measures: panel.measures.map((name) => formatChannelName(name, channel)),
});

/** Returns the definition of a measure or of one of its channels. */
export function findMeasure(name: string): MeasureDefinition | undefined {
  const { base, channel } = parseChannel(name);
  const measure = measureCatalog.value?.get(base);
  if (!measure || channel === 1) return measure;
  return { ...toChannel(measure, channel), panel: measure.panel && toPanelChannel(measure.panel, channel) };
}

/** Returns the pressure panel with a name such as blood_pressure or arterial_pressure_2. */
export function findPanel(name: string): PressurePanel | undefined {
  if (measureCatalog.value?.has(name)) return undefined;
  const { base, channel } = parseChannel(name);
  const panel = listPanels().find((candidate) => candidate.name === base);
  return panel && toPanelChannel(panel, channel);
}

const requestedNames = new Set<string>();

/** Reloads the catalogue, once for each name, if one of names was defined after it was loaded. */
export function loadUnknownMeasures(names: string[]): void {
  const unknownNames = names.filter((name) => !requestedNames.has(name) && !findMeasure(name));
  for (const name of unknownNames) requestedNames.add(name);
  if (unknownNames.length) loadCatalog();
}

/** Returns the distinct names in the catalogue's order, with each channel after its measure. */
export function sortMeasureNames(names: Iterable<string>): string[] {
  const order = listMeasures().map(({ name }) => name);
  const getRank = (name: string) => order.indexOf(parseChannel(name).base) + 1 || order.length + 1;
  return [...new Set(names)].sort((a, b) => getRank(a) - getRank(b) || a.localeCompare(b));
}

/** The heart rate and the pulse, which share a position on a tile, a chart, and a question. */
export const CARDIAC_RATES = ["heart_rate", "pulse"];
