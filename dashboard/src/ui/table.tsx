import type { ComponentChildren } from "preact";
import type { PagedLoadState } from "@/lib/load";
import { Button } from "./controls";

export interface Column<T> {
  title: string;
  renderCell(row: T): ComponentChildren;
  /** Both kinds are right-aligned. The title of an "actions" column is visible only to screen readers. */
  kind?: "number" | "actions";
  /** Hides the column on narrow screens. */
  hideOnPhone?: boolean;
}

interface TableProps<T> {
  label: string;
  columns: Column<T>[];
  rows: T[];
  getRowKey(row: T, index: number): string | number;
  /** Rendered instead of the table when rows is empty. */
  emptyState: ComponentChildren;
}

export function Table<T>({ label, columns, rows, getRowKey, emptyState }: TableProps<T>) {
  if (rows.length === 0) return <>{emptyState}</>;
  const getColumnClass = (column: Column<T>) =>
    [column.kind, column.hideOnPhone && "hide-on-phone"].filter(Boolean).join(" ");
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: a wide table must scroll from the keyboard
    <div class="table" tabIndex={0}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column.title} scope="col" class={getColumnClass(column)}>
                <span class={column.kind === "actions" ? "visually-hidden" : undefined}>{column.title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={getRowKey(row, index)}>
              {columns.map((column) => (
                <td key={column.title} class={getColumnClass(column)}>
                  {column.renderCell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export function Pager({ list }: { list: PagedLoadState<unknown> }) {
  if (!list.goToNextPage && !list.goToPreviousPage) return null;
  return (
    <div class="pager">
      <Button small disabled={!list.goToPreviousPage} onClick={list.goToPreviousPage}>
        Previous
      </Button>
      <span class="muted">Page {list.pageNumber}</span>
      <Button small disabled={!list.goToNextPage} onClick={list.goToNextPage}>
        Next
      </Button>
    </div>
  );
}
