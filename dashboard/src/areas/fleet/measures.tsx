import { useState } from "preact/hooks";
import { api, encodePath } from "@/lib/api";
import { listMeasures, loadCatalog, type MeasureDefinition, measureCatalog } from "@/lib/catalog";
import type { ResourceEditor } from "@/lib/edit";
import { useObservable } from "@/lib/observable";
import { hasPermission } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import { Button, Card, Field, FormDialog, type FormValues, Select, Table } from "@/ui";
import { describeInterval } from "./intervals";

type SiteMeasure = Schemas["VitalsMeasure"];

const COLOUR_OPTIONS: [string, string][] = [
  ["", "The default"],
  ["heart", "Green"],
  ["oxygen", "Blue"],
  ["pressure", "Purple"],
  ["arterial", "Magenta"],
  ["venous", "Indigo"],
  ["gas", "Teal"],
  ["temperature", "Brown"],
  ["respiration", "Slate"],
  ["text", "As the text"],
];

const LIMIT_FIELDS = [
  { priority: "high", side: "below", label: "High alert at or below" },
  { priority: "medium", side: "below", label: "Medium alert at or below" },
  { priority: "medium", side: "above", label: "Medium alert at or above" },
  { priority: "high", side: "above", label: "High alert at or above" },
] as const;

function readSettings(formValues: FormValues) {
  const readThresholds = (priority: string) => ({
    below: formValues.getNumber(`${priority} below`),
    above: formValues.getNumber(`${priority} above`),
  });
  return {
    ...Object.fromEntries(
      ["unit", "label", "abbreviation", "colour", "loinc"].map((name) => [name, formValues.getText(name) || undefined]),
    ),
    ...Object.fromEntries(
      ["min", "max", "decimals", "interval", "step", "mdc"].map((name) => [name, formValues.getNumber(name)]),
    ),
    limits: { medium: readThresholds("medium"), high: readThresholds("high") },
    hl7_codes: formValues
      .getText("hl7_codes")
      .split(",")
      .map((code) => code.trim())
      .filter(Boolean),
  };
}

/** Defines a measure or, if measure is given, edits it. */
function MeasureDialog({ measure, onClose }: { measure?: SiteMeasure; onClose(): void }) {
  async function saveMeasure(formValues: FormValues, editor: ResourceEditor) {
    const settings = readSettings(formValues);
    if (measure) await editor.save(encodePath`/measures/${measure.name}`, settings);
    else await api.post("/measures", { name: formValues.getText("name"), ...settings });
    await loadCatalog();
  }
  const isExisting = Boolean(measure);
  return (
    <FormDialog
      title={measure ? `Edit ${measure.name}` : "Define a measure"}
      submitLabel="Save"
      wide
      onClose={onClose}
      original={measure}
      onSubmit={saveMeasure}
    >
      <div class="fields">
        <Field
          label="Name"
          name="name"
          required
          readOnly={isExisting}
          defaultValue={measure?.name}
          hint="As devices send it, such as lactate."
        />
        <Field
          label="Unit"
          name="unit"
          required
          readOnly={isExisting}
          defaultValue={measure?.unit}
          hint="It cannot be changed later."
        />
        <Field label="Lowest possible" name="min" type="number" step="any" required defaultValue={measure?.min} />
        <Field label="Highest possible" name="max" type="number" step="any" required defaultValue={measure?.max} />
      </div>
      <h3>On screens</h3>
      <div class="fields">
        <Field label="Label" name="label" maxLength={40} defaultValue={measure?.label} />
        <Field label="Abbreviation" name="abbreviation" maxLength={10} defaultValue={measure?.abbreviation} />
        <Field label="Decimal places" name="decimals" type="number" min={0} max={4} defaultValue={measure?.decimals} />
        <Select label="Colour" name="colour" options={COLOUR_OPTIONS} defaultValue={measure?.colour} />
      </div>
      <h3>Alerts</h3>
      <p class="muted">These limits hold on every ward that has none of its own.</p>
      <div class="fields">
        {LIMIT_FIELDS.map(({ priority, side, label }) => (
          <Field
            key={label}
            label={label}
            name={`${priority} ${side}`}
            type="number"
            step="any"
            defaultValue={measure?.limits?.[priority]?.[side]}
          />
        ))}
        <Field
          label="Worsening step"
          name="step"
          type="number"
          step="any"
          min={0}
          defaultValue={measure?.step}
          hint="An acknowledged alert sounds again when the value is this much worse."
        />
        <Field
          label="Seconds between values"
          name="interval"
          type="number"
          min={1}
          max={86400}
          defaultValue={measure?.interval}
          hint="Leave it empty for a spot check, which never goes stale."
        />
      </div>
      <h3>Codes in HL7 and FHIR</h3>
      <div class="fields">
        <Field label="LOINC code" name="loinc" defaultValue={measure?.loinc} />
        <Field label="MDC code" name="mdc" type="number" min={1} defaultValue={measure?.mdc} />
        <Field
          label="Other HL7 codes"
          name="hl7_codes"
          defaultValue={measure?.hl7_codes?.join(", ")}
          hint="OBX-3 identifiers, separated by commas."
        />
      </div>
    </FormDialog>
  );
}

const formatCodes = ({ loinc = [], mdc, hl7_codes = [] }: MeasureDefinition) =>
  [...loinc, ...(mdc ? [mdc] : []), ...hl7_codes].join(", ");

/** Lists the catalogue, and lets an engineer define and edit the site's own measures. */
export function MeasuresCard() {
  useObservable(measureCatalog);
  const [dialog, setDialog] = useState<{ measure?: SiteMeasure } | undefined>(undefined);
  const canEdit = hasPermission("manageFleet");
  const openEditor = async (name: string) => setDialog({ measure: await api.get(encodePath`/measures/${name}`) });
  return (
    <Card
      title="Measures"
      actions={
        canEdit && (
          <Button small onClick={() => setDialog({})}>
            Define a measure
          </Button>
        )
      }
    >
      <Table
        label="Measures"
        rows={listMeasures()}
        getRowKey={(measure) => measure.name}
        emptyState={null}
        columns={[
          { title: "Name", renderCell: (measure) => measure.name },
          { title: "Label", hideOnPhone: true, renderCell: (measure) => measure.label },
          { title: "Possible range", renderCell: (measure) => `${measure.min} to ${measure.max} ${measure.unit}` },
          {
            title: "Usual interval",
            hideOnPhone: true,
            renderCell: (measure) => (measure.interval ? describeInterval(measure.interval) : "Spot check"),
          },
          { title: "Codes", hideOnPhone: true, renderCell: formatCodes },
          {
            title: "Actions",
            kind: "actions",
            renderCell: ({ name, own }) =>
              own &&
              canEdit && (
                <Button small onClick={() => openEditor(name)}>
                  Edit
                </Button>
              ),
          },
        ]}
      />
      {dialog && <MeasureDialog measure={dialog.measure} onClose={() => setDialog(undefined)} />}
    </Card>
  );
}
