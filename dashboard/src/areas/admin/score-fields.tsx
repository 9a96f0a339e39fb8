// Controls and hooks shared by the parts of the score editor.
import { useRef, useState } from "preact/hooks";
import type { ScoreScale } from "@/lib/score-table";
import { Field } from "@/ui";

export const RISK_OPTIONS: [string, string][] = [
  ["low", "Low"],
  ["low-medium", "Low-medium"],
  ["medium", "Medium"],
  ["high", "High"],
  ["emergency", "Emergency"],
];

/** Edits a list immutably. Each entry has a key that stays with its item when another is removed. */
export function useListEditor<T>(items: T[], onChange: (items: T[]) => void) {
  const keys = useRef({ byIndex: items.map((_, index) => index), next: items.length }).current;
  return {
    entries: items.map((item, index) => ({
      key: keys.byIndex[index],
      item,
      update: (fields: Partial<T>) => onChange(items.map((other, i) => (i === index ? { ...item, ...fields } : other))),
      remove() {
        keys.byIndex.splice(index, 1);
        onChange(items.filter((_, i) => i !== index));
      },
    })),
    add(item: T) {
      keys.byIndex.push(keys.next++);
      onChange([...items, item]);
    },
  };
}

interface NumberFieldProps {
  label: string;
  /** The initial value. The field then keeps the text as it is typed. */
  value?: number;
  isDecimal?: boolean;
  required?: boolean;
  onChange(value?: number): void;
}

export function NumberField({ label, value, isDecimal, required, onChange }: NumberFieldProps) {
  const [initialText] = useState(value?.toString());
  return (
    <Field
      label={label}
      type="number"
      step={isDecimal ? "any" : 1}
      required={required}
      defaultValue={initialText}
      onInput={({ currentTarget }) => onChange(currentTarget.value === "" ? undefined : Number(currentTarget.value))}
    />
  );
}

type AgeRange = Pick<ScoreScale, "from_age" | "under_age">;

export function AgeRangeFields({ range, onChange }: { range: AgeRange; onChange(fields: AgeRange): void }) {
  return (
    <>
      <NumberField label="From age" value={range.from_age} onChange={(from_age) => onChange({ from_age })} />
      <NumberField label="Under age" value={range.under_age} onChange={(under_age) => onChange({ under_age })} />
    </>
  );
}
