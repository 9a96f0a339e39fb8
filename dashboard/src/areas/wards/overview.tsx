import { useState } from "preact/hooks";
import { encodePath } from "@/lib/api";
import { MINUTE, SECOND } from "@/lib/clock";
import { formatCount } from "@/lib/format";
import { useAllPages, useDebouncedValue, useGet, useWards } from "@/lib/load";
import { isElevated } from "@/lib/score";
import { canAccessWard, hasPermission } from "@/lib/session";
import { formatBedName, getActiveAbsence } from "@/lib/tile";
import type { Alert, BoardSnapshot, Ward } from "@/lib/types";
import {
  AlertList,
  AsyncContent,
  Card,
  EmptyState,
  ErrorNotice,
  Field,
  Icon,
  LinkButton,
  Page,
  PriorityMark,
} from "@/ui";
import { SiteCoverageBanners } from "./coverage";
import { AlertCounts, formatCensus } from "./header";
import { describeOrphanDevice } from "./orphans";

/** Caps the cards and alerts shown: a site may have thousands of wards, and each card requests a board. */
const MAX_VISIBLE = { wards: 24, alerts: 100 };

export function WardOverviewPage() {
  const wards = useWards();
  const alerts = useAllPages<Alert>("/alerts", 15 * SECOND); // each request is audited
  // After a failed refresh the previous alerts are hidden, so that they are not mistaken for current ones.
  const openAlerts = alerts.error ? undefined : alerts.data;

  function renderAlertLocation(alert: Alert) {
    const name = wards.data?.find(({ id }) => id === alert.ward)?.name ?? alert.ward;
    // An alert with no patient is labelled by its device, because its last bed may now have another patient.
    const location = alert.patient ? formatBedName(alert) : describeOrphanDevice(alert);
    if (!alert.ward) return <span class="overview-place">{`No home ward · ${location}`}</span>;
    return <a class="overview-place" href={encodePath`#/wards/${alert.ward}`}>{`${name} · ${location}`}</a>;
  }

  return (
    <Page title="Wards" subtitle="Refreshed every 15 s, with no sound. Open a ward to watch it.">
      <SiteCoverageBanners />
      <ErrorNotice error={alerts.error} />
      <AsyncContent state={wards}>
        {(allWards) => (allWards.length ? <WardCards wards={allWards} alerts={openAlerts} /> : <NoWardsState />)}
      </AsyncContent>
      {openAlerts && openAlerts.length > 0 && (
        <Card title="Open alerts">
          <AlertList
            alerts={openAlerts.slice(0, MAX_VISIBLE.alerts)}
            renderLocation={renderAlertLocation}
            onChange={alerts.reload}
          />
          {openAlerts.length > MAX_VISIBLE.alerts && (
            <p class="muted">
              These are the {MAX_VISIBLE.alerts} most urgent of {formatCount(openAlerts.length, "alert")}. Each ward's
              board has all its own.
            </p>
          )}
        </Card>
      )}
    </Page>
  );
}

function NoWardsState() {
  const addWardButton = hasPermission("administer") && (
    <LinkButton kind="primary" icon="plus" href="#/admin/wards">
      Add a ward
    </LinkButton>
  );
  return (
    <EmptyState title="There are no wards yet" action={addWardButton}>
      Each ward gets a live board, with a tile for every bed.
    </EmptyState>
  );
}

function WardCards({ wards, alerts }: { wards: Ward[]; alerts?: Alert[] }) {
  const [searchText, setSearchText] = useState("");
  const searchQuery = useDebouncedValue(searchText.trim().toLowerCase());
  const listedWards = [
    ...wards.filter(({ id }) => canAccessWard(id)),
    ...wards.filter(({ id }) => !canAccessWard(id) && hasPermission("breakGlass")),
  ];
  const matchingWards = listedWards.filter(({ id, name }) => `${id} ${name}`.toLowerCase().includes(searchQuery));
  return (
    <>
      {listedWards.length > MAX_VISIBLE.wards && (
        <div class="toolbar">
          <Field
            label="Find a ward"
            type="search"
            hint={`Showing ${Math.min(matchingWards.length, MAX_VISIBLE.wards)} of ${formatCount(listedWards.length, "ward")}.`}
            onInput={(event) => setSearchText(event.currentTarget.value)}
          />
        </div>
      )}
      <div class="overview">
        {matchingWards.slice(0, MAX_VISIBLE.wards).map((ward) =>
          canAccessWard(ward.id) ? (
            <AccessibleWardCard key={ward.id} ward={ward} alerts={alerts?.filter((alert) => alert.ward === ward.id)} />
          ) : (
            <a key={ward.id} class="card overview-ward" href={encodePath`#/wards/${ward.id}`}>
              <h2>{ward.name}</h2>
              <span class="row muted">
                <Icon name="lock" /> Emergency access only
              </span>
            </a>
          ),
        )}
      </div>
    </>
  );
}

function AccessibleWardCard({ ward, alerts }: { ward: Ward; alerts?: Alert[] }) {
  const board = useGet<BoardSnapshot>(encodePath`/wards/${ward.id}/board`, MINUTE);
  const beds = board.error ? undefined : board.data?.beds;
  const elevatedScoreCount = beds?.filter(({ score }) => isElevated(score)).length;
  return (
    <a class="card overview-ward" href={encodePath`#/wards/${ward.id}`}>
      <div class="card-head">
        <h2>{ward.name}</h2>
        {alerts && <AlertCounts alerts={alerts} />}
      </div>
      <div class="overview-beds" aria-hidden="true">
        {beds?.map((tile) => {
          // Alerts are polled more often than the board, so an alert's own bed takes precedence.
          const mostUrgentAlert = alerts?.find((alert) =>
            alert.bed ? alert.bed === tile.bed : alert.patient === tile.patient?.id,
          );
          return (
            <span
              key={tile.key}
              class={mostUrgentAlert && `tone-${mostUrgentAlert.priority}`}
              data-vacant={!tile.patient}
            >
              {tile.bed || "–"}
              {mostUrgentAlert && <PriorityMark priority={mostUrgentAlert.priority} />}
              {getActiveAbsence(tile) && <small>Away</small>}
            </span>
          );
        })}
      </div>
      <span class="muted">
        {beds ? formatCensus(beds) : board.error?.message}
        {elevatedScoreCount ? ` · ${elevatedScoreCount} at medium risk or higher` : ""}
      </span>
    </a>
  );
}
