import type { Tile } from "@/lib/types";

/** The width of a full battery's bar, in the icon's units. */
const FULL_BAR_WIDTH = 13;

/** Shows the lowest battery level among the tile's devices, or nothing if none reports one. */
export function BatteryLevel({ tile }: { tile: Tile }) {
  const [lowest] = Object.entries(tile.batteries ?? {}).sort(([, a], [, b]) => a - b);
  if (!lowest) return null;
  const [device, percent] = lowest;
  const description = `The battery of ${device} is at ${percent}%`;
  return (
    <span class="tile-battery tabular-figures" role="img" aria-label={description} title={description}>
      <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
        <path d="M2 6.5h18v11H2zM22.5 10.5v3" />
        <rect x="4.5" y="9" height="6" width={(FULL_BAR_WIDTH * percent) / 100} fill="currentColor" stroke="none" />
      </svg>
      {percent}%
    </span>
  );
}
