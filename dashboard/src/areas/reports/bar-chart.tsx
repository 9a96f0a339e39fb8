import { formatNumber } from "@/lib/counts";

export interface ChartColumn {
  /** What the column counts, in full, as in "14:00". */
  label: string;
  /** The text under the column, if it has any. */
  axisLabel?: string;
  count: number;
}

/** A column chart of counts. A screen reader reads it as a list. */
export function ColumnChart({ label, columns }: { label: string; columns: ChartColumn[] }) {
  const maxCount = Math.max(1, ...columns.map((column) => column.count));
  return (
    <div class="reports-chart">
      <span class="reports-chart-scale muted tabular-figures" aria-hidden="true">
        {formatNumber(maxCount)}
      </span>
      <ol aria-label={label}>
        {columns.map((column) => (
          <li key={column.label} title={`${column.label}: ${formatNumber(column.count)}`}>
            <span class="reports-chart-column" style={{ height: `${(100 * column.count) / maxCount}%` }} />
            <span class="reports-chart-label muted" aria-hidden="true">
              {column.axisLabel}
            </span>
            <span class="visually-hidden">{`${column.label}: ${formatNumber(column.count)}`}</span>
          </li>
        ))}
      </ol>
    </div>
  );
}

/** A count in a table, beside a bar whose length is its share of maxCount. */
export function CountBar({ count, maxCount }: { count: number; maxCount: number }) {
  return (
    <span class="reports-count tabular-figures">
      <span>{formatNumber(count)}</span>
      <span class="reports-count-track">
        <span style={{ width: `${(100 * count) / Math.max(1, maxCount)}%` }} />
      </span>
    </span>
  );
}
