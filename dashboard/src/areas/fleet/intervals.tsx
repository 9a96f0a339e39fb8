import { findMeasure, listMeasures, type MeasureDefinition } from "@/lib/catalog";
import type { ResourceEditor } from "@/lib/edit";
import { getMeasureStyle } from "@/lib/measures";
import { Card, DescriptionList, Field, FormDialog, type FormValues } from "@/ui";
import { FleetDialogButton, type ReportingIntervals } from "./shared";

// A cuff measures all three pressures together, so the interval of the first applies to all of them.
function findCuffPanel(name: string) {
  return listMeasures().some(({ cuff }) => cuff === name) ? findMeasure(name)?.panel : undefined;
}
const getIntervalLabel = (name: string) => findCuffPanel(name)?.label ?? getMeasureStyle(name).label;
const hasOwnInterval = ({ name }: MeasureDefinition) => (findCuffPanel(name)?.measures[0] ?? name) === name;
const INTERVAL_FIELD_PREFIX = "every ";

export const describeInterval = (seconds: number): string => (seconds % 60 ? `${seconds} s` : `${seconds / 60} min`);

export const describeIntervals = (intervals: ReportingIntervals = {}): string =>
  Object.entries(intervals)
    .map(([name, seconds]) => `${getIntervalLabel(name)} ${describeInterval(seconds)}`)
    .join(", ");

export function IntervalFields({ intervals }: { intervals?: ReportingIntervals }) {
  return (
    <div class="fields">
      {listMeasures()
        .filter(hasOwnInterval)
        .map(({ name }) => (
          <Field
            key={name}
            label={`${getIntervalLabel(name)}, seconds`}
            name={INTERVAL_FIELD_PREFIX + name}
            type="number"
            min={1}
            max={86400}
            defaultValue={intervals?.[name]}
          />
        ))}
    </div>
  );
}

export const readIntervals = (formValues: FormValues): ReportingIntervals =>
  Object.fromEntries(
    [...formValues]
      .filter(([name, value]) => name.startsWith(INTERVAL_FIELD_PREFIX) && value)
      .map(([name, value]) => [name.slice(INTERVAL_FIELD_PREFIX.length), Number(value)]),
  );

interface IntervalsCardProps {
  intervals?: ReportingIntervals;
  /** A sentence that says which intervals apply when none is set here. */
  fallbackDescription: string;
  /** The API path to which the intervals are saved. */
  url: string;
  onSaved(): void;
}

export function IntervalsCard({ intervals = {}, fallbackDescription, url, onSaved }: IntervalsCardProps) {
  const intervalLabels = Object.entries(intervals).map(([name, seconds]) => [
    getIntervalLabel(name),
    `Every ${describeInterval(seconds)}`,
  ]);
  const saveIntervals = (formValues: FormValues, editor: ResourceEditor) =>
    editor.save(url, { intervals: readIntervals(formValues) }).then(onSaved);
  const editButton = (
    <FleetDialogButton label="Set intervals" small>
      {(close) => (
        <FormDialog
          title="Reporting intervals"
          submitLabel="Save"
          wide
          onClose={close}
          original={{ intervals }}
          onSubmit={saveIntervals}
        >
          <p>A value is stale after three intervals. Leave a field empty to set none.</p>
          <IntervalFields intervals={intervals} />
        </FormDialog>
      )}
    </FleetDialogButton>
  );
  return (
    <Card title="Reporting intervals" actions={editButton}>
      {intervalLabels.length ? (
        <DescriptionList items={Object.fromEntries(intervalLabels)} />
      ) : (
        <p class="muted">None is set. {fallbackDescription}</p>
      )}
    </Card>
  );
}
