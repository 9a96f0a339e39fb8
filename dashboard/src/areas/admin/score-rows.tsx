// The part of the score editor that edits rows, their scales and their bands.
import { useState } from "preact/hooks";
import { listMeasures } from "@/lib/catalog";
import { FINDING_STYLES, getCategoryLabel, getParameterLabel } from "@/lib/findings";
import { getMeasureStyle } from "@/lib/measures";
import { type ScoreBand, type ScoreRow, type ScoreScale, VARIANT_LABELS } from "@/lib/score-table";
import { Button, Card, Checkbox, Select } from "@/ui";
import { AgeRangeFields, NumberField, RISK_OPTIONS, useListEditor } from "./score-fields";

/** The measures that another parameter's row scores. */
const ALTERNATIVE_MEASURES = /^(heart_rate|arterial_(systolic|diastolic|mean)|fio2|oxygen_flow)$/;

function createScale(parameter: string, variant?: ScoreScale["variant"]): ScoreScale {
  const categories = !variant && FINDING_STYLES[parameter]?.categories;
  if (categories) return { bands: Object.keys(categories).map((category) => ({ category, points: 0 })) };
  const decimals = FINDING_STYLES[parameter] ? Number(variant === "oxygen_flow") : getMeasureStyle(parameter).decimals;
  return { variant, decimals, bands: [{ points: 0 }] };
}

export function RowsEditor({ rows, onChange }: { rows: ScoreRow[]; onChange(rows: ScoreRow[]): void }) {
  const list = useListEditor(rows, onChange);
  const measures = listMeasures();
  const unusedParameters = [...new Set([...measures.map(({ name }) => name), ...Object.keys(FINDING_STYLES)])].filter(
    (name) => !ALTERNATIVE_MEASURES.test(name) && !rows.some(({ parameter }) => parameter === name),
  );
  const [selection, setSelection] = useState("");
  const parameter = unusedParameters.includes(selection) ? selection : unusedParameters[0];
  return (
    <>
      {list.entries.map(({ key, item, update, remove }) => (
        <RowEditor key={key} row={item} onChange={update} onRemove={remove} />
      ))}
      {parameter && (
        <div class="toolbar">
          <Select
            label="Parameter"
            value={parameter}
            options={unusedParameters.map((name) => [name, getParameterLabel(name)])}
            onChange={(event) => setSelection(event.currentTarget.value)}
          />
          <Button icon="plus" onClick={() => list.add({ parameter, scales: [createScale(parameter)] })}>
            Add row
          </Button>
        </div>
      )}
    </>
  );
}

function RowEditor(props: { row: ScoreRow; onChange(fields: Partial<ScoreRow>): void; onRemove(): void }) {
  const { row, onChange } = props;
  const list = useListEditor(row.scales, (scales) => onChange({ scales }));
  const variants = (Object.keys(VARIANT_LABELS) as (keyof typeof VARIANT_LABELS)[]).filter(
    (variant) => row.parameter === (variant.startsWith("spo2") ? "spo2" : "oxygen"),
  );
  const removeButton = (
    <Button small onClick={props.onRemove}>
      Remove row
    </Button>
  );
  return (
    <Card title={getParameterLabel(row.parameter)} actions={removeButton}>
      <p class="muted">
        {FINDING_STYLES[row.parameter]?.categories
          ? "A trigger sets the least risk, whatever the total."
          : `Values are in ${row.parameter === "capillary_refill" ? "seconds" : getMeasureStyle(row.parameter).unit}. Leave the outer end of the lowest and the highest band empty.`}
      </p>
      {list.entries.map(({ key, item, update, remove }) => (
        <ScaleEditor
          key={key}
          parameter={row.parameter}
          scale={item}
          onChange={update}
          onRemove={row.scales.length > 1 ? remove : undefined}
        />
      ))}
      <div class="row">
        <Button small icon="plus" onClick={() => list.add(createScale(row.parameter))}>
          Add scale for other ages
        </Button>
        {variants.map((variant) => (
          <Button key={variant} small icon="plus" onClick={() => list.add(createScale(row.parameter, variant))}>
            {VARIANT_LABELS[variant]}
          </Button>
        ))}
        <Checkbox
          label="Optional: never missing or due"
          checked={row.optional}
          onChange={(event) => onChange({ optional: event.currentTarget.checked || undefined })}
        />
      </div>
    </Card>
  );
}

function ScaleEditor(props: {
  parameter: string;
  scale: ScoreScale;
  onChange(fields: Partial<ScoreScale>): void;
  onRemove?(): void;
}) {
  const { parameter, scale, onChange } = props;
  const list = useListEditor(scale.bands, (bands) => onChange({ bands }));
  const isNumeric = !scale.bands[0]?.category;
  return (
    <div class="admin-score-scale">
      {scale.variant && <h3>{VARIANT_LABELS[scale.variant]}</h3>}
      <div class="admin-score-line">
        <AgeRangeFields range={scale} onChange={onChange} />
        {isNumeric && (
          <NumberField label="Decimals" value={scale.decimals ?? 0} onChange={(decimals) => onChange({ decimals })} />
        )}
        {props.onRemove && <Button onClick={props.onRemove}>Remove scale</Button>}
      </div>
      <div class="admin-score-bands">
        {list.entries.map(({ key, item, update, remove }, index) => (
          <fieldset key={key} class="admin-score-line" aria-label={`Band ${index + 1}`}>
            <BandFields parameter={parameter} band={item} onChange={update} />
            {isNumeric && <Button kind="quiet" icon="close" aria-label="Remove band" onClick={remove} />}
          </fieldset>
        ))}
      </div>
      {isNumeric && (
        <div class="row">
          <Button small icon="plus" onClick={() => list.add({ points: 0 })}>
            Add band
          </Button>
        </div>
      )}
    </div>
  );
}

function BandFields(props: { parameter: string; band: ScoreBand; onChange(fields: Partial<ScoreBand>): void }) {
  const { band, onChange } = props;
  return (
    <>
      {band.category ? (
        <strong>{getCategoryLabel(props.parameter, band.category)}</strong>
      ) : (
        <>
          <NumberField label="Lowest" isDecimal value={band.min} onChange={(min) => onChange({ min })} />
          <NumberField label="Highest" isDecimal value={band.max} onChange={(max) => onChange({ max })} />
        </>
      )}
      <NumberField label="Points" required value={band.points} onChange={(points) => onChange({ points })} />
      <Select
        label="Trigger"
        value={band.trigger ?? ""}
        options={[["", "None"], ...RISK_OPTIONS]}
        onChange={(event) => onChange({ trigger: (event.currentTarget.value || undefined) as ScoreBand["trigger"] })}
      />
    </>
  );
}
