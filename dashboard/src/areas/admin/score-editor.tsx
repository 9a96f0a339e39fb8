// The form in which an administrator enters a score table. The server validates it.
import { useState } from "preact/hooks";
import { encodePath } from "@/lib/api";
import { createResource, type ResourceEditor } from "@/lib/edit";
import { navigateTo } from "@/lib/router";
import type { ScoreLevel, ScoreTable } from "@/lib/score-table";
import { Button, Card, Field, Form, type FormValues, Select, showToast } from "@/ui";
import { AgeRangeFields, NumberField, RISK_OPTIONS, useListEditor } from "./score-fields";
import { RowsEditor } from "./score-rows";

export const createEmptyTable = (): ScoreTable => ({
  id: "",
  name: "",
  rows: [],
  levels: [
    { risk: "low", from_total: 0, interval_minutes: 240 },
    { risk: "medium", interval_minutes: 60 },
    { risk: "high", interval_minutes: 30 },
  ],
});

export function ScoreTableEditor({ table, isNew }: { table: ScoreTable; isNew?: boolean }) {
  const [draft, setDraft] = useState(table);
  const updateDraft = (fields: Partial<ScoreTable>) => setDraft((previous) => ({ ...previous, ...fields }));
  async function saveTable(formValues: FormValues, editor: ResourceEditor) {
    const { from_age, under_age, rows, levels } = draft;
    const definition = {
      name: formValues.getText("name"),
      source: formValues.getText("source"),
      pregnancy: formValues.getText("pregnancy") || undefined,
      from_age,
      under_age,
      rows,
      levels,
    };
    const url = encodePath`/score-tables/${isNew ? formValues.getText("id") : table.id}`;
    await (isNew ? createResource(url, definition, "A score with that id exists.") : editor.save(url, definition));
    showToast("The score is saved.");
  }
  return (
    <Form
      submitLabel="Save score"
      original={isNew ? undefined : table}
      onSubmit={saveTable}
      onDone={() => navigateTo("/admin/scores")}
    >
      <Card title="Name and patients">
        <div class="fields">
          <Field label="Name" name="name" hint="As on a tile." defaultValue={table.name} maxLength={12} required />
          {isNew && <Field label="Id" name="id" hint="It cannot be changed." maxLength={64} required />}
          <AgeRangeFields range={draft} onChange={updateDraft} />
          <Select
            label="Pregnancy"
            name="pregnancy"
            defaultValue={table.pregnancy ?? ""}
            options={[
              ["", "Pregnant or not"],
              ["required", "Only in pregnancy"],
              ["excluded", "Not in pregnancy"],
            ]}
          />
        </div>
        <Field
          label="Source"
          name="source"
          hint="The chart's publisher and edition."
          defaultValue={table.source}
          maxLength={200}
        />
      </Card>
      <RowsEditor rows={draft.rows} onChange={(rows) => updateDraft({ rows })} />
      <LevelsEditor levels={draft.levels} onChange={(levels) => updateDraft({ levels })} />
    </Form>
  );
}

function LevelsEditor({ levels, onChange }: { levels: ScoreLevel[]; onChange(levels: ScoreLevel[]): void }) {
  const list = useListEditor(levels, onChange);
  return (
    <Card title="Levels">
      <p class="muted">
        The level is the highest that the total or a trigger reaches. Medium raises a medium alert, and high or
        emergency a high one.
      </p>
      {list.entries.map(({ key, item: level, update, remove }, index) => (
        <fieldset key={key} class="admin-score-line" aria-label={`Level ${index + 1}`}>
          <Select
            label="Risk"
            value={level.risk}
            options={RISK_OPTIONS}
            onChange={(event) => update({ risk: event.currentTarget.value as ScoreLevel["risk"] })}
          />
          <NumberField
            label="From a total of"
            value={level.from_total}
            onChange={(from_total) => update({ from_total })}
          />
          <NumberField
            label="Observe within (min)"
            required
            value={level.interval_minutes}
            onChange={(interval_minutes) => update({ interval_minutes })}
          />
          <Button kind="quiet" icon="close" aria-label="Remove level" onClick={remove} />
        </fieldset>
      ))}
      <div class="row">
        <Button small icon="plus" onClick={() => list.add({ risk: "emergency", interval_minutes: 15 })}>
          Add level
        </Button>
      </div>
    </Card>
  );
}
