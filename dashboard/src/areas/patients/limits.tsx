import { useRef, useState } from "preact/hooks";
import { AGE_BAND_LABELS, AGE_BANDS, type AgeBand, describeLimitBasis } from "@/lib/age";
import { encodePath } from "@/lib/api";
import { listMeasures } from "@/lib/catalog";
import type { ResourceEditor } from "@/lib/edit";
import { formatDateTime } from "@/lib/format";
import { useGet } from "@/lib/load";
import { formatValue, fromDisplayUnit, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import { useObservable } from "@/lib/observable";
import { temperatureUnit } from "@/lib/preferences";
import { hasPermission } from "@/lib/session";
import { AsyncContent, Card, Checkbox, Field, Form, type FormValues, SegmentedControl, showToast, Table } from "@/ui";
import { LimitReplay } from "./limit-replay";
import type { AlertPolicy, Limits } from "./records";
import { ScoreTableSelect } from "./score";
import { TemperatureUnitControl, WardScopedPage } from "./shared";

/** The four limits of a measure, in ascending order of value. */
export const LIMIT_BOUNDS = [
  { priority: "high", side: "below", title: "High alert ≤" },
  { priority: "medium", side: "below", title: "Medium ≤" },
  { priority: "medium", side: "above", title: "Medium ≥" },
  { priority: "high", side: "above", title: "High alert ≥" },
] as const;

type LimitBound = (typeof LIMIT_BOUNDS)[number];

export const getLimit = (limits: Limits, measureName: string, bound: LimitBound) =>
  limits[measureName]?.[bound.priority]?.[bound.side];

const formatLimit = (name: string, limit?: number) => (limit === undefined ? "" : formatValue(name, limit));

/** The limits that one table of the form edits: those of an age band, or "all" for those of every age or of a stay. */
type LimitScope = AgeBand | "all";

const SCOPE_OPTIONS: [LimitScope, string][] = [
  ["all", "All ages"],
  ...AGE_BANDS.map((band): [LimitScope, string] => [band, AGE_BAND_LABELS[band]]),
];

const getOwnLimits = (policy: AlertPolicy, scope: LimitScope): Limits =>
  scope === "all" ? policy.limits : (policy.age_limits?.[scope] ?? {});

const getInheritedLimits = (policy: AlertPolicy, scope: LimitScope): Limits =>
  scope === "all" ? policy.inherited : (policy.age_inherited?.[scope] ?? {});

const formatInputName = (scope: LimitScope, measureName: string, bound: LimitBound) =>
  `${scope} ${measureName} ${bound.title}`;

/** Reads the limits of scope. An input that is not in the form keeps its limit in policy. */
function readLimits(formValues: FormValues, measureNames: string[], policy: AlertPolicy, scope: LimitScope): Limits {
  const previousLimits = getOwnLimits(policy, scope);
  const limits: Limits = {};
  // The loaded catalogue lacks any measure that was defined after it.
  for (const name of new Set([...measureNames, ...Object.keys(previousLimits)])) {
    for (const bound of LIMIT_BOUNDS) {
      const inputName = formatInputName(scope, name, bound);
      const previousLimit = getLimit(previousLimits, name, bound);
      const text = formValues.has(inputName) ? formValues.getText(inputName) : formatLimit(name, previousLimit);
      if (!text) continue;
      // An unedited limit keeps its stored value, because converting to the display unit and back would round it.
      const limit = text === formatLimit(name, previousLimit) ? previousLimit : fromDisplayUnit(name, Number(text));
      limits[name] = { ...limits[name], [bound.priority]: { ...limits[name]?.[bound.priority], [bound.side]: limit } };
    }
  }
  return limits;
}

const REMINDER_FIELDS = [
  { name: "high_minutes", priority: "high", defaultMinutes: 3, max: 60 },
  { name: "medium_minutes", priority: "medium", defaultMinutes: 30, max: 240 },
] as const;

function readWardOptions(formValues: FormValues, measureNames: string[], policy: AlertPolicy) {
  const limitsByBand = AGE_BANDS.map((band) => [band, readLimits(formValues, measureNames, policy, band)] as const);
  const enteredReminders = REMINDER_FIELDS.filter(({ name }) => formValues.getText(name));
  return {
    age_limits: Object.fromEntries(limitsByBand.filter(([, limits]) => Object.keys(limits).length > 0)),
    reminders: Object.fromEntries(enteredReminders.map(({ name }) => [name, Number(formValues.getText(name))])),
    medium_delay_seconds: Number(formValues.getText("medium_delay_seconds")) || undefined,
    score_alerts_off: !formValues.has("score_alerts"),
  };
}

function WardAlertOptions({ policy }: { policy: AlertPolicy }) {
  return (
    <>
      <div class="row">
        <Field
          name="medium_delay_seconds"
          label="Delay before a medium alert, in seconds"
          hint="For continuous values. A high alert is never delayed."
          type="number"
          min={5}
          max={60}
          placeholder="15"
          defaultValue={policy.medium_delay_seconds?.toString()}
          readOnly={!hasPermission("care")}
        />
        {REMINDER_FIELDS.map(({ name, priority, defaultMinutes, max }) => (
          <Field
            key={name}
            name={name}
            label={`Reminder for a ${priority} alert, in minutes`}
            hint="After it is acknowledged, while the breach lasts."
            type="number"
            min={1}
            max={max}
            placeholder={String(defaultMinutes)}
            defaultValue={policy.reminders?.[name]?.toString()}
            readOnly={!hasPermission("care")}
          />
        ))}
      </div>
      <Checkbox
        name="score_alerts"
        label="Alert when a score reaches medium or high risk"
        defaultChecked={!policy.score_alerts_off}
        disabled={!hasPermission("care")}
      />
    </>
  );
}

interface LimitsTableProps {
  policy: AlertPolicy;
  measureNames: string[];
}

function LimitsTable({ policy, measureNames, scope }: LimitsTableProps & { scope: LimitScope }) {
  const renderLimitInput = (name: string, bound: LimitBound) => (
    <span class="field patients-limit">
      <input
        type="number"
        step="any"
        name={formatInputName(scope, name, bound)}
        aria-label={`${getMeasureStyle(name).label}, ${bound.priority} alert at or ${bound.side}`}
        placeholder={formatLimit(name, getLimit(getInheritedLimits(policy, scope), name, bound)) || "–"}
        defaultValue={formatLimit(name, getLimit(getOwnLimits(policy, scope), name, bound))}
        readOnly={!hasPermission("care")}
      />
    </span>
  );
  return (
    <Table
      label="Limits"
      rows={measureNames}
      getRowKey={(name) => `${name} ${getDisplayUnit(name)}`} // the unit is in the key, so that changing it clears the input
      emptyState={null}
      columns={[
        {
          title: "Measure",
          renderCell: (name) => (
            <>
              {getMeasureStyle(name).label} <span class="muted">{getDisplayUnit(name)}</span>
            </>
          ),
        },
        ...LIMIT_BOUNDS.map((bound) => ({
          title: bound.title,
          renderCell: (name: string) => renderLimitInput(name, bound),
        })),
      ]}
    />
  );
}

/** A ward's table for each scope. One that has been shown stays mounted, so that a single save covers every edit. */
function WardLimitsTables(props: LimitsTableProps) {
  const [shownScopes, setShownScopes] = useState<LimitScope[]>(["all"]);
  const currentScope = shownScopes.at(-1) ?? "all";
  const bandsWithLimits = AGE_BANDS.filter((band) => props.policy.age_limits?.[band]);
  return (
    <>
      <SegmentedControl
        label="Age band"
        value={currentScope}
        options={SCOPE_OPTIONS}
        onChange={(scope) => setShownScopes([...shownScopes.filter((other) => other !== scope), scope])}
      />
      <p class="muted">
        {currentScope === "all"
          ? "A limit here holds at every age, unless an age band has its own. An empty box takes the default for the patient's age; the adult one is shown in grey."
          : "A limit here holds only in this age band. An empty box takes the limit shown in grey."}{" "}
        {bandsWithLimits.length > 0 &&
          `These bands have limits of their own: ${bandsWithLimits.map((band) => AGE_BAND_LABELS[band]).join(", ")}.`}
      </p>
      {shownScopes.map((scope) => (
        <div key={scope} hidden={scope !== currentScope}>
          <LimitsTable {...props} scope={scope} />
        </div>
      ))}
    </>
  );
}

export function LimitsForm({
  policy,
  url,
  isForStay,
  onDone,
}: {
  policy: AlertPolicy;
  url: string;
  isForStay?: boolean;
  onDone(): void;
}) {
  useObservable(temperatureUnit);
  const measureNames = listMeasures().map(({ name }) => name);
  // Changing formKey remounts the form with a newer policy. It is kept while the form has unsaved edits.
  const draft = useRef({ formKey: policy.at, isEdited: false }).current;
  if (!draft.isEdited) draft.formKey = policy.at;
  function markEdited() {
    draft.isEdited = true;
  }
  function readRequestBody(formValues: FormValues) {
    const options = isForStay
      ? { spo2_scale_2: formValues.has("scale") }
      : readWardOptions(formValues, measureNames, policy);
    return {
      limits: readLimits(formValues, measureNames, policy, "all"),
      score_table: formValues.getText("score_table") || undefined,
      ...options,
    };
  }
  async function saveLimits(formValues: FormValues, editor: ResourceEditor) {
    await editor.save(url, readRequestBody(formValues));
    draft.isEdited = false;
    showToast("The limits are in force.");
    onDone();
  }
  const fields = (
    <>
      {isForStay ? (
        <LimitsTable policy={policy} measureNames={measureNames} scope="all" />
      ) : (
        <WardLimitsTables policy={policy} measureNames={measureNames} />
      )}
      <ScoreTableSelect tableId={policy.score_table} isForStay={isForStay} />
      {!isForStay && <WardAlertOptions policy={policy} />}
    </>
  );
  return (
    <Card title={isForStay ? "Limits for this stay" : "Limits for the ward"} actions={<TemperatureUnitControl />}>
      <p class="muted">
        A value at or past a limit alerts.
        {policy.basis &&
          ` An empty box takes the ward's limit, shown in grey (${describeLimitBasis({ ...policy.basis, own: false })}).`}
        {policy.at && ` Last set by ${policy.by} on ${formatDateTime(policy.at)}.`}
      </p>
      {hasPermission("care") ? (
        <Form
          key={draft.formKey}
          submitLabel="Save limits"
          original={policy}
          onInput={markEdited}
          onSubmit={saveLimits}
        >
          {isForStay && (
            <Checkbox
              name="scale"
              defaultChecked={policy.spo2_scale_2}
              label="Use SpO₂ scale 2: a clinician has set a target of 88 to 92%"
            />
          )}
          {fields}
          {!isForStay && <LimitReplay limitsUrl={url} readProposal={readRequestBody} />}
        </Form>
      ) : (
        fields
      )}
    </Card>
  );
}

function WardLimitsForm({ ward }: { ward: string }) {
  const url = encodePath`/wards/${ward}/limits`;
  const policy = useGet<AlertPolicy>(url);
  return (
    <AsyncContent state={policy}>
      {(data) => <LimitsForm policy={data} url={url} onDone={policy.reload} />}
    </AsyncContent>
  );
}

export function WardLimitsPage() {
  return <WardScopedPage title="Ward limits" view={WardLimitsForm} />;
}
