// Banners for the system faults that heartbeats report while the board is still live.
import { SECOND } from "@/lib/clock";
import { formatDuration, formatTimeOrDateTime } from "@/lib/format";
import { useObservable } from "@/lib/observable";
import { boardWardId } from "@/lib/session";
import type { Heartbeat } from "@/lib/types";
import { Notice } from "@/ui";
import { CoverageBanners } from "./coverage";

export function SystemBanners({ heartbeat }: { heartbeat?: Heartbeat }) {
  const ward = useObservable(boardWardId) ?? "";
  const stepSeconds = heartbeat?.clock_step_seconds ?? 0;
  return (
    <>
      <CoverageBanners ward={ward} isPagingFailing={heartbeat?.paging_failing} />
      {heartbeat?.clock_moved && (
        <Notice tone="caution">
          <b>The server's clock moved</b> {stepSeconds < 0 ? "back" : "forward"} by{" "}
          {formatDuration(Math.abs(stepSeconds) * SECOND)} at {formatTimeOrDateTime(heartbeat.clock_moved)}. Times on
          record may be wrong. Check the start of any device link made recently.
        </Notice>
      )}
    </>
  );
}
