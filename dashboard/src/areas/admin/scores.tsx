// The list of score tables, and the page that shows or edits one.
import "./scores.css";
import { useState } from "preact/hooks";
import { api, encodePath, withQuery } from "@/lib/api";
import { useGet } from "@/lib/load";
import type { PageProps } from "@/lib/router";
import { describePopulation, type ScoreTable, useScoreTables } from "@/lib/score-table";
import { AsyncContent, Badge, Button, Card, FormDialog, LinkButton, Page, ScoreChart, Table } from "@/ui";
import { createEmptyTable, ScoreTableEditor } from "./score-editor";
import { AdminPage } from "./shared";

export function ScoreTablesPage() {
  const tables = useScoreTables();
  const [tableToDelete, setTableToDelete] = useState<ScoreTable>();
  const renderActions = (table: ScoreTable) => (
    <>
      <LinkButton small href={withQuery("#/admin/new-score", { copy: table.id })}>
        Copy
      </LinkButton>{" "}
      {!table.built_in && (
        <Button small aria-label={`Delete ${table.name}`} onClick={() => setTableToDelete(table)}>
          Delete
        </Button>
      )}
    </>
  );
  return (
    <AdminPage
      title="Scores"
      subtitle="Early-warning scores. A ward or a clinician chooses one beside the alert limits."
      actions={
        <LinkButton kind="primary" href="#/admin/new-score">
          Add score
        </LinkButton>
      }
    >
      <AsyncContent state={tables}>
        {(rows) => (
          <Table
            label="Scores"
            rows={rows}
            getRowKey={(table) => table.id}
            emptyState={null}
            columns={[
              {
                title: "Name",
                renderCell: (table) => (
                  <>
                    <a href={encodePath`#/admin/scores/${table.id}`}>{table.name}</a>{" "}
                    {table.built_in && <Badge>Built in</Badge>}
                  </>
                ),
              },
              { title: "Applies to", renderCell: describePopulation },
              { title: "Source", hideOnPhone: true, renderCell: (table) => table.source },
              { title: "Actions", kind: "actions", renderCell: renderActions },
            ]}
          />
        )}
      </AsyncContent>
      {tableToDelete && (
        <FormDialog
          title={`Delete ${tableToDelete.name}?`}
          submitLabel="Delete"
          danger
          onSubmit={() => api.delete(encodePath`/score-tables/${tableToDelete.id}`)}
          onDone={tables.reload}
          onClose={() => setTableToDelete(undefined)}
        >
          <p>A score that a ward or an admitted patient uses cannot be deleted.</p>
        </FormDialog>
      )}
    </AdminPage>
  );
}

export function ScoreTablePage({ params: { id = "" } }: PageProps) {
  const table = useGet<ScoreTable>(encodePath`/score-tables/${id}`);
  return (
    <Page title="Score" heading={table.data?.name} subtitle={<a href="#/admin/scores">All scores</a>}>
      <AsyncContent state={table}>
        {(data) =>
          data.built_in ? (
            <Card title={describePopulation(data)}>
              <ScoreChart table={data} />
            </Card>
          ) : (
            <ScoreTableEditor key={data.id} table={data} />
          )
        }
      </AsyncContent>
    </Page>
  );
}

export function NewScoreTablePage({ query }: PageProps) {
  const tables = useScoreTables();
  return (
    <Page title="Add score" subtitle={<a href="#/admin/scores">All scores</a>}>
      <AsyncContent state={tables}>
        {(rows) => {
          const template = rows.find(({ id }) => id === query.get("copy")) ?? createEmptyTable();
          return <ScoreTableEditor key={template.id} isNew table={{ ...template, id: "", name: "", source: "" }} />;
        }}
      </AsyncContent>
    </Page>
  );
}
