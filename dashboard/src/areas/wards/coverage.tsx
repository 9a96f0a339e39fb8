// Shows on a board who has each bed, and warns when an alert may reach no one.
import "./coverage.css";
import { encodePath } from "@/lib/api";
import { getServerTime, MINUTE, SECOND, toMillis } from "@/lib/clock";
import { type Coverage, findBedNurses, type NotifierStatus, type UnattendedWard, useCoverage } from "@/lib/coverage";
import { formatTime, formatTimeOrDateTime } from "@/lib/format";
import { useGet } from "@/lib/load";
import { hasPermission } from "@/lib/session";
import type { Tile } from "@/lib/types";
import { Badge, Icon, LinkButton, Notice } from "@/ui";

const SHIFT_END_WARNING_MS = 15 * MINUTE;

/** Returns the text that a tile shows for its nurse, and whether that is a warning. */
function describeBedNurse(coverage: Coverage, tile: Tile): [text: string, isWarning: boolean] {
  const acceptedAlert = tile.alerts.find((alert) => alert.accepted && !alert.acknowledged);
  const { assigned, responsible } = findBedNurses(coverage, tile.bed);
  if (acceptedAlert) return [`Accepted by ${acceptedAlert.accepted_by}`, false];
  if (!assigned) return ["No nurse", true];
  if (!responsible) return [`No cover for ${assigned.name}`, true];
  if (!responsible.live) return [`Cannot reach ${responsible.name}`, true];
  return [assigned.on_break ? `${responsible.name} for ${assigned.name}` : assigned.name, false];
}

/** Names the nurse of tile's bed. It renders nothing on a ward that does not use assignments. */
export function BedNurse({ ward, tile }: { ward: string; tile: Tile }) {
  const coverage = useCoverage(ward);
  if (!coverage?.until) return null;
  const [text, isWarning] = describeBedNurse(coverage, tile);
  return (
    <span class="coverage-nurse" data-warning={isWarning} title={text}>
      <Icon name={isWarning ? "warning" : "user"} /> {text}
    </span>
  );
}

function describeShiftProblem(coverage: Coverage, beds: Tile[]): string | undefined {
  if (!coverage.until) return undefined;
  const remainingMs = toMillis(coverage.until) - getServerTime();
  const nurses = beds.filter((tile) => tile.patient).map((tile) => findBedNurses(coverage, tile.bed).responsible);
  const unassignedCount = nurses.filter((nurse) => !nurse).length;
  const unreachableCount = nurses.filter((nurse) => nurse && !nurse.live).length;
  if (remainingMs <= 0) return `The shift ended at ${formatTimeOrDateTime(coverage.until)}`;
  if (unassignedCount) return `Beds with no nurse: ${unassignedCount}`;
  if (unreachableCount) return `Beds out of reach: ${unreachableCount}`;
  return remainingMs < SHIFT_END_WARNING_MS ? `The shift ends at ${formatTime(coverage.until)}` : undefined;
}

/** The part of a board's header that names the charge nurse, warns of gaps, and leads to the assignments. */
export function ShiftSummary({ ward, beds = [] }: { ward: string; beds?: Tile[] }) {
  const coverage = useCoverage(ward);
  const chargeNurse = coverage?.nurses[coverage.charge ?? ""];
  const problem = coverage && describeShiftProblem(coverage, beds);
  return (
    <div class="coverage-summary">
      {problem && <Badge tone="caution">{problem}</Badge>}
      {chargeNurse && !problem && <span class="muted board-census">{`In charge: ${chargeNurse.name}`}</span>}
      {hasPermission("care") && (
        <LinkButton kind="quiet" href={encodePath`#/wards/${ward}/assignments`}>
          Nurses
        </LinkButton>
      )}
    </div>
  );
}

function UnattendedWardsNotice({ wards }: { wards: UnattendedWard[] }) {
  if (wards.length === 0) return null;
  const names = wards.map((ward) => ward.name || "devices with no ward").join(", ");
  return (
    <Notice tone="danger">
      <b>{`Alerts are reaching no one on: ${names}.`}</b> No board can sound there, and no phone or channel has them.
      Call the ward.
    </Notice>
  );
}

export function PagingFailureNotice({ channelIds = [] }: { channelIds?: string[] }) {
  return (
    <Notice tone="danger">
      <b>Paging is failing.</b> Escalated alerts may reach no one. Call for help yourself, and tell IT.{" "}
      {channelIds.length > 0 && `Not delivering: ${channelIds.join(", ")}.`}
    </Notice>
  );
}

/** Warns a board or a phone that paging is failing on its ward, or that a high alert elsewhere is reaching no one. */
export function CoverageBanners({ ward, isPagingFailing }: { ward: string; isPagingFailing?: boolean }) {
  const coverage = useCoverage(ward);
  return (
    <>
      {(isPagingFailing || coverage === null) && <PagingFailureNotice channelIds={coverage?.failing_channels} />}
      <UnattendedWardsNotice
        wards={coverage?.unattended_wards.filter((other) => other.high && other.ward !== ward) ?? []}
      />
    </>
  );
}

/** The same warnings for the whole site, for a page that has no event stream. */
export function SiteCoverageBanners() {
  const { data: status, error } = useGet<NotifierStatus>("/notifier", 5 * SECOND);
  const channelIds = status?.failing_channels.map(({ channel }) => channel);
  return (
    <>
      {(error || Boolean(channelIds?.length)) && <PagingFailureNotice channelIds={channelIds} />}
      <UnattendedWardsNotice wards={status?.unattended_wards ?? []} />
    </>
  );
}
