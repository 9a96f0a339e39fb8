// Decides which values a tile shows, and how they are arranged.
import { isSounding } from "@/lib/alerts";
import {
  CARDIAC_RATES,
  findMeasure,
  findPanel,
  type PressurePanel,
  parseChannel,
  sortMeasureNames,
} from "@/lib/catalog";
import { SECOND, type Timestamp, toMillis } from "@/lib/clock";
import { formatValue, getMeasureStyle } from "@/lib/measures";
import { getActiveBreaches, isCurrent } from "@/lib/tile";
import type { LatestValue, Tile } from "@/lib/types";

/** Pressures this close in time count as one reading, because some cuffs send each separately. */
const PRESSURE_READING_SPAN_MS = 10 * SECOND;

/** One position on a tile, which shows a measure or a pressure panel. */
export interface TileCell {
  /** The name of the measure or panel. */
  key: string;
  /** The measure whose age, colour and sparkline are shown. */
  name: string;
  label: string;
  /** The measures whose values the cell shows. Their breaches highlight it. */
  measures: string[];
  /** A panel's systolic and diastolic pressure, and its mean. */
  text?: string;
  meanText?: string;
  isPanel?: boolean;
}

/**
 * Returns the cells of the ward's layout. They are followed by each other measure that has an open breach or a device's
 * alarm, and by each further channel or arterial line that has a current value for a measure of the layout.
 */
export function listTileCells(tile: Tile, layout: string[]): TileCell[] {
  const cells = layout.map((key) => createLayoutCell(tile, key, layout));
  const layoutMeasures = cells.flatMap((cell) => cell.measures);
  const isForLayoutMeasure = (name: string) =>
    layoutMeasures.some((measure) => measure === parseChannel(name).base || measure === findMeasure(name)?.cuff);
  const otherSensors = Object.keys(tile.values).filter(
    (name) => isCurrent(tile.values[name]) && isForLayoutMeasure(name),
  );
  const alarming = getActiveBreaches(tile, Object.keys(tile.values)).map(({ measure }) => measure);
  const breaching = tile.alerts.filter(({ condition }) => condition === "breach").map(({ measure }) => measure);
  const isShown = (name: string) => cells.some((cell) => cell.measures.includes(name));
  for (const name of sortMeasureNames([...otherSensors, ...alarming, ...breaching])) {
    const panel = findMeasure(name)?.panel;
    if (panel && !cells.some((cell) => cell.key === panel.name) && !isShown(name))
      cells.push(createPanelCell(tile, panel));
    if (!isShown(name)) cells.push(createMeasureCell(name));
  }
  return cells;
}

function createLayoutCell(tile: Tile, key: string, layout: string[]): TileCell {
  const panel = findPanel(key);
  if (panel) return createPanelCell(tile, findSubstitutePanel(tile, panel, layout) ?? panel);
  const isOnlyRate = CARDIAC_RATES.includes(key) && !CARDIAC_RATES.every((rate) => layout.includes(rate));
  return { ...createMeasureCell(isOnlyRate ? selectRateMeasure(tile) : key), key };
}

const createMeasureCell = (name: string): TileCell => ({
  key: `value ${name}`,
  name,
  label: getMeasureStyle(name).abbreviation,
  measures: [name],
});

/** Returns the arterial panel, if panel is the cuff's and the patient has only an arterial line. */
function findSubstitutePanel({ values }: Tile, panel: PressurePanel, layout: string[]): PressurePanel | undefined {
  if (panel.measures.some((name) => values[name])) return undefined;
  const arterial = sortMeasureNames(Object.keys(values))
    .map(findMeasure)
    .find((measure) => measure?.cuff && panel.measures.includes(measure.cuff))?.panel;
  return arterial && !layout.includes(arterial.name) ? arterial : undefined;
}

/** Shows a panel's newest reading. It never pairs values from different readings, and shows a lone mean by itself. */
function createPanelCell({ values }: Tile, panel: PressurePanel): TileCell {
  const getTime = (name: string) => toMillis(values[name]?.time ?? 0);
  const newestTime = Math.max(...panel.measures.map(getTime));
  const measures = panel.measures.filter((name) => newestTime - getTime(name) < PRESSURE_READING_SPAN_MS);
  const [systolic, diastolic, mean] = panel.measures.map((name) => {
    const value = measures.includes(name) ? values[name]?.value : null;
    return value == null ? undefined : { name, text: formatValue(name, value) };
  });
  const cell = { key: panel.name, label: panel.abbreviation, measures, isPanel: true };
  const first = systolic ?? diastolic;
  if (first)
    return {
      ...cell,
      name: first.name,
      text: `${systolic?.text ?? "–"}/${diastolic?.text ?? "–"}`,
      meanText: mean?.text,
    };
  if (mean) return { ...cell, name: mean.name, label: getMeasureStyle(mean.name).abbreviation };
  return { ...cell, name: panel.measures.find((name) => getTime(name) === newestTime) ?? panel.name };
}

/**
 * Chooses between "heart_rate" and "pulse". It prefers the one with an unacknowledged breach, then the one that NEWS2
 * scored. Otherwise it returns "pulse" only if the pulse is current and the heart rate is not, or, since a manual pulse
 * never goes stale, if a manual pulse is at least as new as the heart rate.
 */
function selectRateMeasure(tile: Tile): string {
  const { heart_rate, pulse } = tile.values;
  if (!pulse) return "heart_rate";
  if (!heart_rate) return "pulse";
  const breaches = getActiveBreaches(tile, CARDIAC_RATES);
  const breach = breaches.find(isSounding) ?? breaches.find((alert) => !alert.acknowledged);
  if (breach) return breach.measure;
  const part = tile.score?.parts.find(({ parameter }) => parameter === "pulse");
  const scoredMeasure =
    part && (part.measure ?? CARDIAC_RATES.find((name) => isManualAt(tile.values[name], part.time)));
  if (scoredMeasure) return scoredMeasure;
  const isPulseNewer = toMillis(pulse.time) >= toMillis(heart_rate.time);
  const isPulsePreferred = pulse.by_hand ? isPulseNewer : !isCurrent(heart_rate);
  return isCurrent(pulse) && isPulsePreferred ? "pulse" : "heart_rate";
}

const isManualAt = (value?: LatestValue, time?: Timestamp) => value?.by_hand && value.time === time;

/** The number of cells in a tile's first row, which are shown large. */
export const LARGE_CELL_COUNT = 2;
/** The number of grid columns, as in tile.css. */
const COLUMN_COUNT = 120;
/** The widths of a row and of its cells at full scale, and the height of the first row in ordinary rows. */
const ROW_WIDTH = 25;
const getCellWidth = (cell: TileCell) => (cell.isPanel ? 11 : 7);
const LARGE_ROW_HEIGHT = 1.4;

function splitIntoRows(cells: TileCell[], rowWidth: number): TileCell[][] {
  const rows: TileCell[][] = [];
  let freeWidth = 0;
  for (const cell of cells) {
    if (getCellWidth(cell) > freeWidth) {
      rows.push([]);
      freeWidth = rowWidth;
    }
    rows.at(-1)?.push(cell);
    freeWidth -= getCellWidth(cell);
  }
  return rows;
}

/** Returns the grid columns that each cell of a row spans, in proportion to widths. */
function computeSpans(widths: number[]): number[] {
  const getEdge = (count: number) => widths.slice(0, count).reduce((sum, width) => sum + width, 0);
  const getColumn = (count: number) => Math.round((COLUMN_COUNT * getEdge(count)) / getEdge(widths.length));
  return widths.map((_, index) => getColumn(index + 1) - getColumn(index));
}

/**
 * Arranges cells in the fewest rows. It returns each cell's span, the number of rows below the first, and the factor by
 * which values shrink so that those rows fit.
 */
export function arrangeCells(cells: TileCell[]): { spans: number[]; rowCount: number; scale: number } {
  const largeSpans = computeSpans(cells.slice(0, LARGE_CELL_COUNT).map(() => 1));
  for (let rowCount = 1; ; rowCount++) {
    const scale = (LARGE_ROW_HEIGHT + 1) / (LARGE_ROW_HEIGHT + rowCount);
    for (let rowWidth = ROW_WIDTH; rowWidth <= ROW_WIDTH / scale; rowWidth++) {
      const rows = splitIntoRows(cells.slice(LARGE_CELL_COUNT), rowWidth);
      if (rows.length <= rowCount)
        return {
          spans: [...largeSpans, ...rows.flatMap((row) => computeSpans(row.map(getCellWidth)))],
          rowCount,
          scale,
        };
    }
  }
}

/** Reports whether the cell at index is the first of its row. */
export const isRowStart = (spans: number[], index: number): boolean =>
  spans.slice(0, index).reduce((sum, span) => sum + span, 0) % COLUMN_COUNT === 0;
