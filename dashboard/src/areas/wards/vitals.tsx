import { CARDIAC_RATES, loadUnknownMeasures, parseChannel } from "@/lib/catalog";
import { getServerTime, SECOND, toMillis } from "@/lib/clock";
import { formatAge } from "@/lib/format";
import { formatValue, getDisplayUnit, getMeasureStyle, hasUnitPreference } from "@/lib/measures";
import { getActiveBreaches, isCurrent, isStale } from "@/lib/tile";
import type { Tile } from "@/lib/types";
import { Sparkline } from "./sparkline";
import { arrangeCells, isRowStart, LARGE_CELL_COUNT, listTileCells, type TileCell } from "./tile-cells";

/** On a live board, a value younger than this shows the age "now", so that ages do not change constantly. */
const RECENT_THRESHOLD_MS = 10 * SECOND;

/** Shows the values of layout, the ward's measures, followed by any other value that needs to be seen. */
export function VitalSigns({ tile, layout, isLive }: { tile: Tile; layout: string[]; isLive: boolean }) {
  loadUnknownMeasures(Object.keys(tile.values));
  const cells = listTileCells(tile, layout);
  const { spans, rowCount, scale } = arrangeCells(cells);
  return (
    <dl class="vitals tabular-figures" style={{ "--small-rows": rowCount, "--scale": scale.toFixed(2) }}>
      {cells.map((cell, index) => (
        <VitalSign
          key={cell.key}
          tile={tile}
          cell={cell}
          isLive={isLive}
          span={spans[index]}
          isLarge={index < LARGE_CELL_COUNT}
          isFirstInRow={isRowStart(spans, index)}
        />
      ))}
    </dl>
  );
}

interface VitalSignProps {
  tile: Tile;
  cell: TileCell;
  isLive: boolean;
  span?: number;
  isLarge: boolean;
  isFirstInRow: boolean;
}

function VitalSign({ tile, cell, isLive, span, isLarge, isFirstInRow }: VitalSignProps) {
  const { name } = cell;
  const { colour, colourToken } = getMeasureStyle(name);
  const value = tile.values[name];
  const [breach] = getActiveBreaches(tile, cell.measures);
  const isValueCurrent = isLive && isCurrent(value);
  const isValueStale = value && isStale(value);
  return (
    <div
      class={`vital vital-${CARDIAC_RATES.includes(name) ? "rate" : colour}`}
      style={{ "--colour": `var(${colourToken})`, "--span": span }}
      data-measure={name}
      data-large={isLarge}
      data-panel={cell.isPanel}
      data-first={isFirstInRow}
      data-current={isValueCurrent}
      data-stale={isValueStale}
    >
      <dt>
        {/* A unit that can vary is always shown. On a small tile it replaces the label of the first channel. */}
        <span class={hasUnitPreference(name) && parseChannel(name).channel === 1 ? "tile-wide-only" : undefined}>
          {cell.label}
        </span>
        {hasUnitPreference(name) && ` ${getDisplayUnit(name)}`}
      </dt>
      <dd class="vital-age">
        {value &&
          (isLive && getServerTime() - toMillis(value.time) < RECENT_THRESHOLD_MS ? "now" : formatAge(value.time))}
        {isValueStale && <span class="visually-hidden"> stale</span>}
      </dd>
      <dd class="vital-value">
        <b class={isValueCurrent && breach ? `tone-${breach.priority}` : undefined}>
          {cell.text ?? (value?.doubtful ? "?" : formatValue(name, value?.value))}
        </b>
        {cell.meanText && <span class="vital-mean">({cell.meanText})</span>}
        {value?.by_hand ? <small>by hand</small> : value && !cell.meanText && <Sparkline name={name} value={value} />}
      </dd>
    </div>
  );
}
