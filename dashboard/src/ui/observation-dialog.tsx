// The dialog in which a nurse records a round of observations.
import { getAgeInYears } from "@/lib/age";
import { api, encodePath } from "@/lib/api";
import { FINDING_STYLES, FURTHER_FINDINGS } from "@/lib/findings";
import { formatPatientName } from "@/lib/format";
import { fromDisplayUnit, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import type { PatientIdentity, Score } from "@/lib/types";
import { FormDialog } from "./dialog";
import { Field, type FormValues, Select } from "./form";
import { PatientIdentifiers } from "./patient-identifiers";
import { showToast } from "./status";

const MANUAL_MEASURES = ["respiratory_rate", "spo2", "pulse", "systolic", "diastolic", "temperature"];
const OXYGEN_OPTIONS = { no: "On air", yes: "On oxygen" };

/** Returns the parameters that a round asks for. Until the score is known, a child's round asks for every finding. */
function listRoundParameters({ birth_date }: PatientIdentity, score?: Score): string[] {
  if (score) return score.parameters;
  return birth_date && getAgeInYears(birth_date) < 16 ? Object.keys(FINDING_STYLES) : [];
}

function readOxygenFindings(formValues: FormValues, hasOxygenDetails: boolean) {
  const choice = formValues.getText("oxygen");
  return {
    oxygen: choice ? choice !== "no" : undefined,
    high_flow: choice && hasOxygenDetails ? choice === "high_flow" : undefined,
    oxygen_percent: formValues.getNumber("oxygen percent"),
    oxygen_flow: formValues.getNumber("oxygen flow"),
  };
}

/** A group of radio buttons with no default selection, so that an observation is never recorded by default. */
function RadioGroup({ legend, name, options }: { legend: string; name: string; options: Record<string, string> }) {
  return (
    <fieldset>
      <legend>{legend}</legend>
      <div class="radios">
        {Object.entries(options).map(([value, label]) => (
          <label key={value}>
            <input type="radio" name={name} value={value} />
            {label}
          </label>
        ))}
      </div>
    </fieldset>
  );
}

function FindingRadioGroup({ name }: { name: string }) {
  const style = FINDING_STYLES[name];
  return style?.categories ? <RadioGroup legend={style.label} name={name} options={style.categories} /> : null;
}

const NUMBER_INPUT_PROPS = { type: "number", inputMode: "decimal", step: "any" } as const;

export function ObservationDialog({
  patient,
  score,
  onDone,
  onClose,
}: {
  patient: PatientIdentity;
  /** The score on the patient's tile, whose table decides what the round asks for. */
  score?: Score;
  onDone?(): void;
  onClose(): void;
}) {
  const parameters = listRoundParameters(patient, score);
  const measureNames = [...new Set([...MANUAL_MEASURES, ...parameters.filter((name) => !FINDING_STYLES[name])])];
  const hasOxygenDetails = parameters.includes("oxygen") && score?.table !== "news2";
  async function recordObservations(formValues: FormValues) {
    const readYesNo = (name: string) => (formValues.getText(name) ? formValues.getText(name) === "yes" : undefined);
    const enteredMeasures = measureNames.filter((name) => formValues.getText(name));
    await api.post(encodePath`/patients/${patient.id}/observations`, {
      consciousness: formValues.getText("consciousness") || undefined,
      ...readOxygenFindings(formValues, hasOxygenDetails),
      ...Object.fromEntries(FURTHER_FINDINGS.map((name) => [name, formValues.getText(name) || undefined])),
      capillary_refill: formValues.getNumber("capillary_refill"),
      pregnant: readYesNo("pregnant"),
      values: Object.fromEntries(
        enteredMeasures.map((name) => [name, fromDisplayUnit(name, Number(formValues.getText(name)))]),
      ),
    });
    showToast(`Observations recorded for ${formatPatientName(patient)}.`);
    onDone?.();
  }
  return (
    <FormDialog title="Enter observations" submitLabel="Record" wide onSubmit={recordObservations} onClose={onClose}>
      <PatientIdentifiers patient={patient} />
      <FindingRadioGroup name="consciousness" />
      <RadioGroup
        legend="Air or oxygen"
        name="oxygen"
        options={hasOxygenDetails ? { ...OXYGEN_OPTIONS, high_flow: "High flow, CPAP or BiPAP" } : OXYGEN_OPTIONS}
      />
      {(hasOxygenDetails || parameters.includes("capillary_refill")) && (
        <div class="observation-fields">
          {hasOxygenDetails && (
            <Field name="oxygen percent" label="Oxygen (%)" min={22} max={100} {...NUMBER_INPUT_PROPS} />
          )}
          {hasOxygenDetails && <Field name="oxygen flow" label="Oxygen (L/min)" min={0.01} {...NUMBER_INPUT_PROPS} />}
          {parameters.includes("capillary_refill") && (
            <Field name="capillary_refill" label="Capillary refill (s)" min={0} {...NUMBER_INPUT_PROPS} />
          )}
        </div>
      )}
      {FURTHER_FINDINGS.filter((name) => parameters.includes(name)).map((name) => (
        <FindingRadioGroup key={name} name={name} />
      ))}
      <fieldset>
        <legend>
          Taken by hand <span class="muted">(leave out what a device measures)</span>
        </legend>
        <div class="observation-fields">
          {measureNames.map((name) => (
            <Field
              key={name}
              name={name}
              label={`${getMeasureStyle(name).label} (${getDisplayUnit(name)})`}
              type="number"
              inputMode="decimal"
              step={getMeasureStyle(name).decimals ? "any" : 1}
            />
          ))}
        </div>
      </fieldset>
      <details>
        <summary>Pregnancy</summary>
        <Select
          label="NEWS2 does not apply in pregnancy"
          name="pregnant"
          options={[
            ["", "No change"],
            ["yes", "Pregnant"],
            ["no", "Not pregnant"],
          ]}
        />
      </details>
    </FormDialog>
  );
}
