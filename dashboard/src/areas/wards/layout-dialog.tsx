import { useState } from "preact/hooks";
import { encodePath } from "@/lib/api";
import { findPanel, listMeasures, listPanels } from "@/lib/catalog";
import { useAllPages } from "@/lib/load";
import { getMeasureStyle } from "@/lib/measures";
import type { Schemas } from "@/lib/types";
import { Button, FormDialog, Select } from "@/ui";

const MAX_TILE_MEASURES = 12;

const getEntryLabel = (name: string) => findPanel(name)?.label ?? getMeasureStyle(name).label;

interface LayoutProps {
  ward: string;
  layout: string[];
}

/** Opens the dialog in which a ward chooses its tiles' measures. */
export function LayoutButton(props: LayoutProps) {
  const [isOpen, setIsOpen] = useState(false);
  return (
    <>
      <Button kind="quiet" aria-haspopup="dialog" onClick={() => setIsOpen(true)}>
        Layout
      </Button>
      {isOpen && <LayoutDialog {...props} onClose={() => setIsOpen(false)} />}
    </>
  );
}

function LayoutDialog({ ward, layout, onClose }: LayoutProps & { onClose(): void }) {
  const presets = useAllPages<Schemas["WardLayoutPreset"]>("/layouts").data ?? [];
  const [names, setNames] = useState(layout);
  const unusedNames = [...listPanels(), ...listMeasures()]
    .map(({ name }) => name)
    .filter((name) => !names.includes(name));
  const moveEntry = (from: number, to: number) =>
    setNames(names.toSpliced(from, 1).toSpliced(to, 0, ...names.slice(from, from + 1)));
  return (
    <FormDialog
      title="Measures on the tiles"
      submitLabel="Save"
      original={{ measures: layout }}
      onClose={onClose}
      onSubmit={(_, editor) => editor.save(encodePath`/wards/${ward}/layout`, { measures: names })}
    >
      <p class="muted">The first two are shown large. A value that is alerting is always shown.</p>
      <fieldset class="choice" aria-label="Ready-made layouts">
        {presets.map(({ id, name, measures }) => (
          <button
            key={id}
            type="button"
            aria-pressed={measures.join() === names.join()}
            onClick={() => setNames(measures)}
          >
            {name}
          </button>
        ))}
      </fieldset>
      <ol class="layout-entries">
        {names.map((name, index) => {
          const label = getEntryLabel(name);
          return (
            <li key={name}>
              <span>{label}</span>
              <Button
                small
                aria-label={`Move ${label} up`}
                disabled={index === 0}
                onClick={() => moveEntry(index, index - 1)}
              >
                Up
              </Button>
              <Button
                small
                aria-label={`Move ${label} down`}
                disabled={index === names.length - 1}
                onClick={() => moveEntry(index, index + 1)}
              >
                Down
              </Button>
              <Button
                small
                aria-label={`Remove ${label}`}
                disabled={names.length === 1}
                onClick={() => setNames(names.toSpliced(index, 1))}
              >
                Remove
              </Button>
            </li>
          );
        })}
      </ol>
      <Select
        label="Add a measure"
        value=""
        disabled={names.length >= MAX_TILE_MEASURES}
        options={[["", "Choose…"], ...unusedNames.map((name): [string, string] => [name, getEntryLabel(name)])]}
        onChange={({ currentTarget: { value } }) => value && setNames([...names, value])}
      />
    </FormDialog>
  );
}
