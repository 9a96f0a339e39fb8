import { type ConcurrentChange, subtractItems, toCanonicalJson } from "@/lib/edit";
import { formatValue, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import { Notice } from "./status";

function formatFieldValue(value: unknown): string {
  if (Array.isArray(value)) return value.map(formatFieldValue).join("; ");
  if (!toCanonicalJson(value)) return "not set";
  if (typeof value !== "object" || !value) return String(value);
  return Object.entries(value)
    .map(([name, field]) => `${name} ${formatFieldValue(field)}`)
    .join(", ");
}

function formatFieldPath([field = "", ...rest]: string[]): string {
  const isByMeasure = field === "limits" || field === "intervals";
  const parts = rest.map((name, index) => (isByMeasure && index === 0 ? getMeasureStyle(name).label : name));
  return [field.charAt(0).toUpperCase() + field.slice(1).replaceAll("_", " "), ...parts].join(", ");
}

function describeChange({ path: [field, name = ""], before, after }: ConcurrentChange): string {
  if (Array.isArray(before) || Array.isArray(after)) {
    const lists = { added: subtractItems(after, before), removed: subtractItems(before, after) };
    const parts = Object.entries(lists).filter(([, items]) => items.length);
    return parts.map(([verb, items]) => `${verb} ${formatFieldValue(items)}`).join(", and ") || "reordered";
  }
  function formatChangedValue(value: unknown): string {
    if (typeof before === "boolean" || typeof after === "boolean") return value ? "yes" : "no";
    if (typeof value === "number" && field === "limits") return `${formatValue(name, value)} ${getDisplayUnit(name)}`;
    if (typeof value === "number" && field === "intervals") return `${value} s`;
    return formatFieldValue(value);
  }
  return `was ${formatChangedValue(before)}, now ${formatChangedValue(after)}`;
}

/** Lists what someone else changed while a form was open. */
export function StaleSaveNotice({ changes }: { changes: ConcurrentChange[] }) {
  return (
    <Notice tone="danger">
      <strong>Not saved: someone else changed this while you were editing.</strong>
      <ul>
        {changes.map((change) => (
          <li key={change.path.join()}>
            {formatFieldPath(change.path)}: {describeChange(change)}.
            {change.isOverridden && <strong> Your value will replace theirs.</strong>}
          </li>
        ))}
      </ul>
      Save again to apply your own edits on top of these changes.
    </Notice>
  );
}
