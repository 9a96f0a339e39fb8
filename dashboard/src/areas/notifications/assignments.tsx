// The page on which a charge nurse gives beds to nurses for a shift.
import { useState } from "preact/hooks";
import { api, encodePath } from "@/lib/api";
import { getServerTime, HOUR, SECOND, toMillis } from "@/lib/clock";
import type { Coverage } from "@/lib/coverage";
import { formatDuration, formatPatientName, formatTime } from "@/lib/format";
import { useLoad } from "@/lib/load";
import { navigateTo, type PageProps } from "@/lib/router";
import { useSession } from "@/lib/session";
import type { BoardSnapshot, Schemas, Tile } from "@/lib/types";
import { AsyncContent, Badge, Button, Card, Field, Form, FormDialog, Page, Select, showToast, Table } from "@/ui";

type Assignments = Schemas["NotificationsAssignments"];
export type StaffMember = Schemas["StaffMember"];

/** With more staff than this, the list of names gets a search field. */
const MAX_UNFILTERED_STAFF = 30;

/** Returns the first time after now at which a clock shows timeOfDay, which is "HH:MM". */
function findNextTimeOfDay(timeOfDay: string): number {
  const [hours = 0, minutes = 0] = timeOfDay.split(":").map(Number);
  const date = new Date(getServerTime());
  date.setHours(hours, minutes, 0, 0);
  if (date.getTime() <= getServerTime()) date.setDate(date.getDate() + 1);
  return date.getTime();
}

/** Suggests the end of the shift in progress or, within an hour of that, 12 hours after it. */
function suggestShiftEnd(until?: string): string {
  const candidates = until ? [toMillis(until), toMillis(until) + 12 * HOUR] : [];
  const wholeHour = Math.round(getServerTime() / HOUR) * HOUR;
  return formatTime(candidates.find((time) => time > getServerTime() + HOUR) ?? wholeHour + 12 * HOUR);
}

/** Gives each nurse a run of adjacent beds with an equal share of the patients. An empty bed goes with its neighbours. */
function shareBeds(tiles: Tile[], nurseIds: string[]): Record<string, string> {
  const isCounted = (tile: Tile) => tile.patient || tiles.every((other) => !other.patient);
  const countedTotal = tiles.filter(isCounted).length;
  let countedSoFar = 0;
  return Object.fromEntries(
    tiles.map((tile) => {
      if (isCounted(tile)) countedSoFar++;
      return [tile.bed, nurseIds[Math.floor((Math.max(0, countedSoFar - 1) * nurseIds.length) / countedTotal)] ?? ""];
    }),
  );
}

/** Pairs each nurse with a neighbour. With an odd number, the last one's buddy is the one before. */
const pairBuddies = (nurseIds: string[]): Record<string, string> =>
  Object.fromEntries(nurseIds.map((id, index) => [id, nurseIds[index ^ 1] ?? nurseIds[index - 1] ?? ""]));

export function AssignmentsPage({ params }: PageProps) {
  const wardUrl = encodePath`/wards/${params.id ?? ""}`;
  const loaded = useLoad(wardUrl, (signal) =>
    Promise.all([
      api.get<BoardSnapshot>(`${wardUrl}/board`, signal),
      api.get<Assignments>(`${wardUrl}/assignments`, signal),
      api.getAllPages<StaffMember>(`${wardUrl}/staff`, signal),
    ]),
  );
  const [isStopping, setIsStopping] = useState(false);
  return (
    <Page
      title="Nurses"
      subtitle={loaded.data?.[0].ward.name}
      actions={loaded.data?.[1].until && <Button onClick={() => setIsStopping(true)}>Stop using assignments</Button>}
    >
      <AsyncContent state={loaded}>
        {([board, assignments, staff]) => (
          <AssignmentsForm
            wardUrl={wardUrl}
            tiles={board.beds.filter(
              (tile, index) => tile.bed && board.beds.findIndex(({ bed }) => bed === tile.bed) === index,
            )}
            original={assignments}
            staff={staff.toSorted((a, b) => a.name.localeCompare(b.name))}
          />
        )}
      </AsyncContent>
      {isStopping && (
        <FormDialog
          title="Stop using assignments"
          submitLabel="Stop"
          danger
          onSubmit={() => api.delete(`${wardUrl}/assignments`)}
          onDone={() => navigateTo(wardUrl)}
          onClose={() => setIsStopping(false)}
        >
          <p>
            The nurses' phones get no more alerts from this ward, and its board stops warning of beds with no nurse.
          </p>
        </FormDialog>
      )}
    </Page>
  );
}

interface AssignmentsFormProps {
  wardUrl: string;
  tiles: Tile[];
  original: Assignments;
  staff: StaffMember[];
}

function AssignmentsForm({ wardUrl, tiles, original, staff }: AssignmentsFormProps) {
  const { user = "" } = useSession();
  const findName = (id = "") => staff.find((member) => member.id === id)?.name;
  const [nurseIds, setNurseIds] = useState(() =>
    [...new Set([...Object.values(original.beds ?? {}), ...Object.entries(original.buddies ?? {}).flat()])].filter(
      findName,
    ),
  );
  const [beds, setBeds] = useState(original.beds ?? {});
  const [buddies, setBuddies] = useState(original.buddies ?? {});
  const [charge, setCharge] = useState(findName(original.charge ?? user) ? (original.charge ?? user) : "");
  const [endTime, setEndTime] = useState(() => suggestShiftEnd(original.until));
  const [selectedId, setSelectedId] = useState(nurseIds[0]);
  const coverage = useLoad(wardUrl, (signal) => api.post<Coverage>(`${wardUrl}/presence`, {}, signal), 5 * SECOND);

  // A nurse who is taken off the shift stays in beds and buddies, so that a second click undoes it.
  const isOnShift = (id?: string) => nurseIds.includes(id ?? "");
  const assignedBeds = tiles.filter(({ bed }) => isOnShift(beds[bed]));
  const unassignedCount = tiles.filter((tile) => tile.patient && !isOnShift(beds[tile.bed])).length;
  function toggleNurse(id: string) {
    const remainingIds = nurseIds.filter((other) => other !== id);
    setNurseIds(isOnShift(id) ? remainingIds : [...nurseIds, id]);
    setSelectedId(isOnShift(id) ? remainingIds[0] : id);
  }
  function shareEvenly() {
    setBeds(shareBeds(tiles, nurseIds));
    setBuddies(pairBuddies(nurseIds));
  }
  const buildShift = () => ({
    beds: Object.fromEntries(assignedBeds.map(({ bed }) => [bed, beds[bed]])),
    buddies: Object.fromEntries(Object.entries(buddies).filter((pair) => pair.every(isOnShift))),
    charge,
    until: new Date(findNextTimeOfDay(endTime)).toISOString(),
  });

  function renderStatus(id: string) {
    const nurse = coverage.data?.nurses[id];
    const toggleBreak = () =>
      api.post(`${wardUrl}/breaks`, { nurse: id, on_break: !nurse?.on_break }).then(coverage.reload);
    return (
      nurse && (
        <div class="row">
          <Badge tone={nurse.live ? "good" : "caution"}>{nurse.live ? "Phone is live" : "Phone is not live"}</Badge>
          <Button small onClick={toggleBreak}>
            {nurse.on_break ? "End break" : "Start break"}
          </Button>
        </div>
      )
    );
  }
  const renderBuddySelect = (id: string) => (
    <select
      aria-label={`Buddy of ${findName(id)}`}
      value={isOnShift(buddies[id]) ? buddies[id] : ""}
      onChange={(event) => setBuddies({ ...buddies, [id]: event.currentTarget.value })}
    >
      <option value="">No buddy</option>
      {nurseIds
        .filter((other) => other !== id)
        .map((other) => (
          <option key={other} value={other}>
            {findName(other)}
          </option>
        ))}
    </select>
  );

  return (
    <Form
      submitLabel="Save assignments"
      original={original}
      onSubmit={(_, editor) => editor.save(`${wardUrl}/assignments`, buildShift())}
      onDone={() => {
        showToast("The assignments are saved.");
        navigateTo(wardUrl);
      }}
      onCancel={() => navigateTo(wardUrl)}
    >
      <Card title="Who is on this shift">
        <div class="stack">
          <StaffToggles staff={staff} selectedIds={nurseIds} onToggle={toggleNurse} />
          <div class="fields">
            <Select
              label="In charge"
              value={charge}
              options={[["", "No one"], ...staff.map(({ id, name }): [string, string] => [id, name])]}
              onChange={(event) => setCharge(event.currentTarget.value)}
            />
            <Field
              label="The shift ends at"
              type="time"
              required
              value={endTime}
              hint={endTime && `That is in ${formatDuration(findNextTimeOfDay(endTime) - getServerTime())}.`}
              onInput={(event) => setEndTime(event.currentTarget.value)}
            />
          </div>
        </div>
      </Card>
      <Card
        title="Beds"
        actions={
          <>
            {unassignedCount > 0 && <Badge tone="caution">{`Patients with no nurse: ${unassignedCount}`}</Badge>}
            <Button disabled={nurseIds.length === 0} onClick={shareEvenly}>
              Share evenly
            </Button>
          </>
        }
      >
        <div class="stack">
          <Table
            label="Nurses on this shift"
            rows={nurseIds}
            getRowKey={(id) => id}
            emptyState={
              <p class="muted">Choose the nurses above, then share the beds evenly or give them out one by one.</p>
            }
            columns={[
              {
                title: "Give beds to",
                renderCell: (id) => (
                  <label class="checkbox">
                    <input
                      type="radio"
                      name="selected"
                      checked={id === selectedId}
                      onChange={() => setSelectedId(id)}
                    />
                    {findName(id)}
                  </label>
                ),
              },
              {
                title: "Patients",
                renderCell: (id) => tiles.filter((tile) => tile.patient && beds[tile.bed] === id).length,
              },
              { title: "Buddy", renderCell: (id) => <div class="field">{renderBuddySelect(id)}</div> },
              { title: "Now", hideOnPhone: true, renderCell: renderStatus },
            ]}
          />
          <div class="assignments-beds">
            {tiles.map(({ bed, patient }) => (
              <button
                key={bed}
                type="button"
                aria-pressed={Boolean(selectedId) && beds[bed] === selectedId}
                data-assigned={isOnShift(beds[bed])}
                disabled={!selectedId}
                onClick={() => setBeds({ ...beds, [bed]: beds[bed] === selectedId ? "" : (selectedId ?? "") })}
              >
                <b>{`Bed ${bed}`}</b>
                <small>{patient ? formatPatientName(patient) : "Empty"}</small>
                <span>{isOnShift(beds[bed]) ? findName(beds[bed]) : "No nurse"}</span>
              </button>
            ))}
          </div>
        </div>
      </Card>
    </Form>
  );
}

function StaffToggles(props: { staff: StaffMember[]; selectedIds: string[]; onToggle(id: string): void }) {
  const [query, setQuery] = useState("");
  const isSelected = (id: string) => props.selectedIds.includes(id);
  const shownStaff = props.staff.filter(
    ({ id, name }) => isSelected(id) || name.toLowerCase().includes(query.toLowerCase()),
  );
  return (
    <>
      {props.staff.length > MAX_UNFILTERED_STAFF && (
        <Field
          label="Find a nurse"
          type="search"
          value={query}
          onInput={(event) => setQuery(event.currentTarget.value)}
        />
      )}
      <div class="assignments-staff">
        {shownStaff.map(({ id, name }) => (
          <button key={id} type="button" aria-pressed={isSelected(id)} onClick={() => props.onToggle(id)}>
            {name}
          </button>
        ))}
      </div>
    </>
  );
}
