// Hooks that fit a board to the window and keep the screen awake.
import { useEffect, useState } from "preact/hooks";
import { USER_ACTIVATION_EVENTS } from "@/lib/sound";

/** A tile's size in em, as in tile.css. minScale is the smallest legible size of one em, in pixels. */
const TILE_SIZE = { width: 26, height: 14, minScale: 8 };
/** The combined height of the top bar and the board's header. */
const HEADER_HEIGHT_PX = 110;
/** A ward with fewer beds than this is laid out as if it had this many. */
const MIN_GRID_CELLS = 6;

/** Returns the grid with the largest tiles that shows bedCount beds, or undefined if the board must scroll. */
function computeGrid(bedCount: number): { columns: number; rows: number } | undefined {
  const cellCount = Math.max(bedCount, MIN_GRID_CELLS);
  const grids = Array.from({ length: cellCount }, (_, i) => {
    const columns = i + 1;
    const rows = Math.ceil(cellCount / (i + 1));
    return {
      columns,
      rows,
      scale: Math.min(
        innerWidth / columns / TILE_SIZE.width,
        (innerHeight - HEADER_HEIGHT_PX) / rows / TILE_SIZE.height,
      ),
    };
  });
  return grids.sort((a, b) => b.scale - a.scale).find(({ scale }) => scale >= TILE_SIZE.minScale);
}

/** Returns the board's grid. It depends only on the window size and bedCount, so new data never moves a tile. */
export function useBoardGrid(bedCount: number): ReturnType<typeof computeGrid> {
  const [, handleResize] = useState<Event | undefined>(undefined);
  useEffect(() => {
    addEventListener("resize", handleResize);
    return () => removeEventListener("resize", handleResize);
  }, []);
  return innerWidth > 640 ? computeGrid(bedCount) : undefined;
}

/**
 * Holds a screen wake lock, and returns true while it has none. Browsers release the lock in a hidden tab, and may deny
 * it on low battery or before user activation, so each click or key press requests it again.
 */
export function useWakeLock(): boolean {
  const [maySleep, setMaySleep] = useState(!navigator.wakeLock);
  useEffect(() => {
    const abortController = new AbortController();
    const { signal } = abortController;
    let lock: WakeLockSentinel | undefined;
    const isHeld = () => lock?.released === false;

    async function requestLock() {
      if (!navigator.wakeLock || document.hidden || isHeld()) return;
      const grantedLock = await navigator.wakeLock.request("screen").catch(() => undefined);
      if (signal.aborted || isHeld()) return grantedLock?.release();
      lock = grantedLock;
      lock?.addEventListener("release", () => setMaySleep(!isHeld()), { signal });
      setMaySleep(!isHeld());
    }
    requestLock();
    for (const type of [...USER_ACTIVATION_EVENTS, "visibilitychange"])
      addEventListener(type, requestLock, { capture: true, signal });
    return () => {
      abortController.abort();
      lock?.release();
    };
  }, []);
  return maySleep;
}
